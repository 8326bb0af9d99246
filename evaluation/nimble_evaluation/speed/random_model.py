"""Random-weight Qwen3.5 checkpoints of true shape, for timing a large model with no download."""

import json
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from nimble_core.errors import InputError, ModelError, did_you_mean
from nimble_evaluation.speed.random_tokenizer import write_tokenizer

Shapes = dict[str, tuple[int, ...]]

_SHARD_BYTES = 1 << 30
_WRITERS = 4
_WINDOW = 262_144


@dataclass(frozen=True, slots=True)
class Size:
    """Keys of Qwen3.5's `text_config`. The defaults are the 9B model's."""

    num_hidden_layers: int = 32
    hidden_size: int = 4096
    intermediate_size: int = 12288
    num_attention_heads: int = 16
    num_key_value_heads: int = 4
    head_dim: int = 256
    linear_num_key_heads: int = 16
    linear_num_value_heads: int = 32
    linear_key_head_dim: int = 128
    linear_value_head_dim: int = 128
    linear_conv_kernel_dim: int = 4
    full_attention_interval: int = 4
    vocab_size: int = 248_320
    tie_word_embeddings: bool = False

    def layer_types(self) -> list[str]:
        numbers = range(1, self.num_hidden_layers + 1)
        return ["linear_attention" if number % self.full_attention_interval else "full_attention" for number in numbers]


SIZES = {
    "qwen3.5-0.8b": Size(
        num_hidden_layers=24,
        hidden_size=1024,
        intermediate_size=3584,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_value_heads=16,
        tie_word_embeddings=True,
    ),
    "qwen3.5-4b": Size(hidden_size=2560, intermediate_size=9216, tie_word_embeddings=True),
    "qwen3.5-9b": Size(),
}


def write_random_model(name: str, folder: str | os.PathLike[str], *, device: str = "cpu") -> Path:
    """Write a bfloat16 checkpoint with its tokenizer into a new or empty folder. `device` draws the weights."""
    if name not in SIZES:
        raise ModelError(f"Unknown random model {name!r}. Choose from {', '.join(SIZES)}.{did_you_mean(name, SIZES)}")
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    size = SIZES[name]
    end_of_turn = write_tokenizer(folder, _WINDOW)
    _write_weights(tensor_shapes(size), folder, device)
    # Last, so that an interrupted folder is not taken for a model.
    (folder / "config.json").write_text(json.dumps(model_config(size, end_of_turn), indent=2))
    return folder


def model_config(size: Size, end_of_turn: int) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": size.tie_word_embeddings,
        "text_config": {
            **asdict(size),
            "model_type": "qwen3_5_text",
            "dtype": "bfloat16",
            "eos_token_id": end_of_turn,
            "hidden_act": "silu",
            "layer_types": size.layer_types(),
            "max_position_embeddings": _WINDOW,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e7,
                "partial_rotary_factor": 0.25,
                "mrope_interleaved": True,
                "mrope_section": [11, 11, 10],
            },
        },
    }


def tensor_shapes(size: Size) -> Shapes:
    width, inner = size.hidden_size, size.intermediate_size
    queries, keys = size.num_attention_heads * size.head_dim, size.num_key_value_heads * size.head_dim
    heads = size.linear_num_value_heads
    values = heads * size.linear_value_head_dim
    channels = 2 * size.linear_num_key_heads * size.linear_key_head_dim + values
    every_layer: Shapes = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    mixers: dict[str, Shapes] = {
        "full_attention": {
            "self_attn.q_proj.weight": (2 * queries, width),  # query and gate
            "self_attn.k_proj.weight": (keys, width),
            "self_attn.v_proj.weight": (keys, width),
            "self_attn.o_proj.weight": (width, queries),
            "self_attn.q_norm.weight": (size.head_dim,),
            "self_attn.k_norm.weight": (size.head_dim,),
        },
        "linear_attention": {
            "linear_attn.in_proj_qkv.weight": (channels, width),
            "linear_attn.in_proj_z.weight": (values, width),
            "linear_attn.in_proj_a.weight": (heads, width),
            "linear_attn.in_proj_b.weight": (heads, width),
            "linear_attn.conv1d.weight": (channels, 1, size.linear_conv_kernel_dim),
            "linear_attn.A_log": (heads,),
            "linear_attn.dt_bias": (heads,),
            "linear_attn.norm.weight": (size.linear_value_head_dim,),
            "linear_attn.out_proj.weight": (width, values),
        },
    }
    body: Shapes = {"embed_tokens.weight": (size.vocab_size, width), "norm.weight": (width,)}
    for index, kind in enumerate(size.layer_types()):
        body |= {f"layers.{index}.{name}": shape for name, shape in (every_layer | mixers[kind]).items()}
    head: Shapes = {} if size.tie_word_embeddings else {"lm_head.weight": (size.vocab_size, width)}
    return {f"model.language_model.{name}": shape for name, shape in body.items()} | head


def _write_weights(shapes: Shapes, folder: Path, device: str) -> None:
    shards = list(_split(shapes))
    files = [f"model-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]

    def write(index: int) -> None:
        generator = torch.Generator(device).manual_seed(index)
        tensors = {name: _draw(name, shape, generator).cpu() for name, shape in shards[index].items()}
        save_file(tensors, folder / files[index], metadata={"format": "pt"})

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, range(len(shards))))
    index = {
        "metadata": {"total_size": sum(map(_bytes, shapes.values()))},
        "weight_map": {name: file for file, shard in zip(files, shards, strict=True) for name in shard},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def _split(shapes: Shapes) -> Iterator[Shapes]:
    shard: Shapes = {}
    for name, shape in shapes.items():
        if shard and sum(map(_bytes, [*shard.values(), shape])) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = shape
    yield shard


def _bytes(shape: tuple[int, ...]) -> int:
    return torch.bfloat16.itemsize * math.prod(shape)


def _draw(name: str, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=torch.bfloat16, device=generator.device)
    if name.endswith("A_log"):
        # Memories of about 10 to 1,000 tokens. A state that fades at once would hide a wrong fork.
        return tensor.uniform_(-7.0, -2.0, generator=generator)
    if name.endswith("linear_attn.norm.weight"):
        return tensor.fill_(1.0)
    if len(shape) == 1:
        return tensor.zero_()  # the other norms scale by 1 + w
    bound = math.sqrt(3 / shape[-1])  # keeps a product's variance at its input's
    if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
        # A layer adds less than an embedding to the residual, so rounding errors do not grow with depth.
        bound /= 2 * math.sqrt(shape[0])
    return tensor.uniform_(-bound, bound, generator=generator)
