"""Loads Hugging Face weights, MLX's own (also quantised) and PEFT adapters into an MLX model."""

from typing import Any, cast

import mlx.core as mx
import psutil
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import quantize
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm.tuner.lora import LoRALinear
from mlx_lm.utils import infer_quant_config

from nimble_backends.families import read_config, tuned_family
from nimble_backends.lora import Patch, read_patches
from nimble_backends.memory import check_memory
from nimble_backends.mlx.model import TextModel
from nimble_backends.mlx.runner import MlxRunner
from nimble_backends.tensor_files import EMBEDDING, HEAD, is_text_weight, stored_tensors
from nimble_backends.torch import load as torch_backend
from nimble_core.backend import Backend, BackendOptions
from nimble_core.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from nimble_core.errors import ModelError
from nimble_core.passes import TreeBackend

Arrays = dict[str, mx.array]

# Hugging Face stores these weights of Qwen3.5 less one; MLX's files and layers have them whole.
_OFFSET_NORMS = ("layernorm.weight", ".q_norm.weight", ".k_norm.weight")


def load(checkpoint: Checkpoint, options: BackendOptions) -> Backend:
    config, tied = read_config(checkpoint)
    family = tuned_family(config)
    if family is None or ("quantization_config" in checkpoint.config and not checkpoint.mlx_quantised):
        if options.name == "auto" and not checkpoint.mlx_quantised:
            return torch_backend.load(checkpoint, options)
        raise ModelError(
            f"The mlx backend cannot score {checkpoint.name!r} ({config.model_type}) exactly. It runs Llama, Qwen2, "
            "Qwen3, Qwen3.5 and Gemma 3, unquantised or in MLX's formats. Use the cpu backend."
        )
    precision = options.dtype
    if precision == "auto":
        precision = "bfloat16" if mx.default_device() == mx.gpu else "float32"
    check_memory(checkpoint, precision, psutil.virtual_memory().total, "machine")  # macOS frees memory on demand

    stored = stored_tensors(checkpoint.weights)
    files = {file: cast(Arrays, mx.load(str(file))) for file in {one.file for one in stored.values()}}  # read lazily
    weights = {name: files[one.file].pop(one.name) for name, one in stored.items() if is_text_weight(name)}
    model = TextModel(config, family)
    shapes = {name: one.shape for name, one in stored.items()} | {
        name: array.shape for name, array in cast(Any, tree_flatten(model.parameters())) if _scales(name) in stored
    }
    patches = read_patches(checkpoint.adapter, shapes) if checkpoint.adapter else {}
    if tied and HEAD not in weights:
        if patches.keys().isdisjoint((EMBEDDING, HEAD)):
            del model["lm_head"]
        else:
            weights |= {name.replace("embed_tokens", "lm_head"): weights[name] for name in _parts(weights, EMBEDDING)}
    adapter = cast(Arrays, mx.load(str(checkpoint.adapter / ADAPTER_WEIGHTS))) if checkpoint.adapter else {}
    try:
        _fill(model, weights, patches, adapter, getattr(mx, precision))
    except ValueError as error:
        raise ModelError(f"The weights of {checkpoint.name!r} do not fit its config.json: {_gist(error)}") from error
    return TreeBackend(MlxRunner(model), "mlx", precision, options.cache_bytes)


def _fill(model: TextModel, weights: Arrays, patches: dict[str, Patch], adapter: Arrays, dtype: mx.Dtype) -> None:
    modules = dict(model.named_modules())
    packing = {
        name: infer_quant_config(name, module, weights)
        for name, module in modules.items()
        if f"{name}.scales" in weights
    }
    beside: dict[str, Patch] = {}  # rounding to 4 or 8 bits would lose these, so they stay beside the weights
    for name, patch in patches.items():
        module = name.removesuffix(".weight")
        if module in packing and patch.tensors.keys() == {"a", "b"} and isinstance(modules[module], Linear):
            beside[module] = patch
        elif is_text_weight(name):
            if module in packing:
                packed, scales, *biases = (weights.pop(part) for part in _parts(weights, name))
                offsets = biases[0] if biases else None
                weights[name] = mx.dequantize(packed, scales, offsets, **packing.pop(module), dtype=mx.float32)
            base = mx.array(weights[name], mx.float32)  # a copy, as it may be tied to the embedding
            weights[name] = patch.apply(base, lambda key: adapter[key].astype(mx.float32))
    _to_mlx_layout(weights)
    quantize(model, class_predicate=lambda name, _: packing.get(name, False))
    wanted = dict(tree_flatten(model.parameters()))
    for name in wanted.keys() & weights.keys():
        if mx.issubdtype(weights[name].dtype, mx.floating):
            weights[name] = weights[name].astype(mx.float32 if name.endswith("A_log") else dtype)
        mx.eval(weights[name])  # one at a time, so that no second copy of the model is ever held
    model.load_weights([(name, array) for name, array in weights.items() if name in wanted])

    modules = dict(model.named_modules())
    for name, patch in beside.items():
        down, up = (adapter[patch.tensors[role]].T.astype(dtype) for role in "ab")
        layer = LoRALinear.from_base(modules[name], r=len(up), scale=patch.scale)
        layer.lora_a, layer.lora_b = down, up
        model.update_modules(tree_unflatten([(name, layer)]))
    model.eval()
    mx.eval(model.parameters())


def _to_mlx_layout(weights: Arrays) -> None:
    convolutions = [name for name, array in weights.items() if name.endswith("conv1d.weight") and array.shape[-1] != 1]
    for name in convolutions:
        weights[name] = weights[name].moveaxis(2, 1)
    for name in weights if convolutions else ():
        if name == "norm.weight" or name.endswith(_OFFSET_NORMS):
            weights[name] = weights[name].astype(mx.float32) + 1


def _scales(name: str) -> str:
    return name.removesuffix(".weight") + ".scales"


def _parts(weights: Arrays, name: str) -> list[str]:
    """Name a weight, and its scales and biases if it is quantised."""
    names = (name, _scales(name), name.removesuffix(".weight") + ".biases")
    return [one for one in names if one in weights]


def _gist(error: ValueError) -> str:
    return " ".join(str(error).splitlines()[:2])
