"""Write a safetensors checkpoint as a GGUF file, one tensor at a time."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from nimble_evaluation.speed.peers.protocol import LeftOut

_FAMILIES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}


def _no_vocabulary(writer: gguf.GGUFWriter) -> None:
    writer.add_tokenizer_model("none")


def write_gguf(
    weights: Path, target: Path, dtype: str, add_vocabulary: Callable[[gguf.GGUFWriter], None] = _no_vocabulary
) -> None:
    """Matrices are stored in `dtype`; vectors in float32, which llama.cpp requires."""
    config = AutoConfig.from_pretrained(weights)
    _check_supported(config)
    with ExitStack() as stack:
        shards = [stack.enter_context(safe_open(path, "pt")) for path in sorted(weights.glob("*.safetensors"))]
        shard_of = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118 (not a dict)
        names = _gguf_names(config, list(shard_of))
        writer = gguf.GGUFWriter(target, config.model_type)
        stack.callback(writer.close)
        _describe(writer, config)
        add_vocabulary(writer)

        rope = _rope_divisors(config)
        if rope is not None:
            writer.add_tensor_info("rope_freqs.weight", rope.shape, rope.dtype, rope.nbytes)
        narrow = {}
        for name, gguf_name in names.items():
            shape = shard_of[name].get_slice(name).get_shape()
            narrow[name] = dtype == "bfloat16" and len(shape) == 2
            stored = np.dtype(np.float16 if narrow[name] else np.float32)
            kind = gguf.GGMLQuantizationType.BF16 if narrow[name] else gguf.GGMLQuantizationType.F32
            writer.add_tensor_info(gguf_name, shape, stored, int(np.prod(shape)) * stored.itemsize, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        if rope is not None:
            writer.write_tensor_data(rope)
        for name in names:
            tensor = shard_of[name].get_tensor(name)
            if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
                tensor = _interleave_halves(tensor, _head_size(config))
            # numpy has no bfloat16, so its bits travel as integers.
            tensor = tensor.bfloat16().view(torch.int16) if narrow[name] else tensor.float()
            writer.write_tensor_data(tensor.numpy())


def _check_supported(config: Any) -> None:
    if config.model_type not in _FAMILIES:
        raise LeftOut(f"the benchmark writes GGUF for {', '.join(_FAMILIES)} only, not {config.model_type}")
    rope = config.rope_parameters["rope_type"]
    if rope != "default" and (config.model_type, rope) != ("llama", "llama3"):
        raise LeftOut(f"the benchmark writes no GGUF with {rope} RoPE scaling")
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        raise LeftOut("the benchmark writes no GGUF with sliding windows")


def _gguf_names(config: Any, stored: list[str]) -> dict[str, str]:
    known = gguf.get_tensor_name_map(_FAMILIES[config.model_type], config.num_hidden_layers)
    names = {}
    for name in stored:
        if name.endswith(".inv_freq") or (name == "lm_head.weight" and config.tie_word_embeddings):
            continue
        gguf_name = known.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise LeftOut(f"the tensor {name} has no GGUF name")
        names[name] = gguf_name
    return names


def _describe(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _rope_divisors(config: Any) -> np.ndarray | None:
    """llama.cpp takes RoPE scaling as one divisor for each plain frequency."""
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        return None
    size = _head_size(config)
    plain = rope["rope_theta"] ** (-torch.arange(0, size, 2) / size)
    scaled, _ = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    return (plain / scaled).float().numpy()


def _interleave_halves(tensor: torch.Tensor, head_size: int) -> torch.Tensor:
    """For Llama, transformers rotates row i of a head with row i + size/2, and llama.cpp rotates neighbours."""
    order = torch.arange(len(tensor)).view(-1, 2, head_size // 2).mT.flatten()
    return tensor[order]
