"""Chooses the device, the precision and the path for a checkpoint, and loads it."""

import math

import psutil
import torch
from transformers import AutoConfig

from nimble_backends.tensor_files import HEAD, is_text_weight, stored_tensors
from nimble_backends.torch.cuda_graphs import GraphedForward
from nimble_backends.torch.decoder import Decoder
from nimble_backends.torch.families import tuned_family
from nimble_backends.torch.linear import cpu_has_bfloat16
from nimble_backends.torch.plain import PlainBackend
from nimble_backends.torch.runner import TorchRunner
from nimble_backends.torch.weights import EMBEDDING, Weights
from nimble_core.backend import Backend, BackendOptions
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError, first_line
from nimble_core.passes import TreeBackend

# On a CPU, larger passes only push activations out of its caches.
_PASS_TOKENS = {"cpu": 1024, "cuda": 4096}


def load(checkpoint: Checkpoint, options: BackendOptions) -> Backend:
    device = _device(options.name)
    if device.type == "cuda" and options.gpu_bytes is not None:
        share = options.gpu_bytes / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0), device)
    precision = _best_precision(device) if options.dtype == "auto" else options.dtype
    dtype = getattr(torch, precision)
    try:
        whole = AutoConfig.from_pretrained(checkpoint.weights, trust_remote_code=False)
    except Exception as error:
        raise ModelError(f"Cannot load {checkpoint.name!r}: {first_line(error)}") from error
    config = whole.get_text_config()
    _check_causal(checkpoint, whole.architectures or [], getattr(config, "use_bidirectional_attention", False))
    if "quantization_config" in checkpoint.config:
        return PlainBackend(checkpoint, device, dtype)
    _check_memory(checkpoint, device, dtype, options.gpu_bytes)
    family = tuned_family(config)
    if family is None:
        return PlainBackend(checkpoint, device, dtype)
    try:
        weights = Weights(checkpoint.weights, checkpoint.adapter, device, dtype)
        decoder = Decoder(config, family, weights, tied=config.tie_word_embeddings or whole.tie_word_embeddings)
    except torch.OutOfMemoryError:
        raise ModelError(f"Model {checkpoint.name!r} does not fit in the GPU's memory. Use a smaller one.") from None
    forward = GraphedForward(decoder) if device.type == "cuda" else None
    runner = TorchRunner(decoder, _PASS_TOKENS[device.type], forward)
    return TreeBackend(runner, device.type, precision, options.cache_bytes)


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ModelError("The cuda backend needs an NVIDIA GPU and a CUDA build of PyTorch. Use the cpu backend.")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise ModelError(f"There is no GPU {name}: PyTorch sees {torch.cuda.device_count()}, numbered from 0.")
    return torch.device("cuda", index)


def _best_precision(device: torch.device) -> str:
    native = torch.cuda.get_device_capability(device)[0] >= 8 if device.type == "cuda" else cpu_has_bfloat16()
    return "bfloat16" if native else "float32"


def _check_causal(checkpoint: Checkpoint, architectures: list[str], bidirectional: bool) -> None:
    causal = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
    other = [name for name in architectures if not name.endswith(causal)]
    if other or bidirectional or checkpoint.config.get("is_encoder_decoder"):
        kind = next(iter(other or architectures), checkpoint.config.get("model_type"))
        raise ModelError(f"Model {checkpoint.name!r} ({kind}) is not a causal language model. Choose one that is.")


def _check_memory(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, gpu_bytes: int | None) -> None:
    """Refuse before loading, as on a CPU the system would end the process with no message."""
    needed = sum(
        math.prod(stored.shape) * (2 if name in (EMBEDDING, HEAD) else dtype.itemsize)
        for name, stored in stored_tensors(checkpoint.weights).items()
        if is_text_weight(name)
    )
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = min(torch.cuda.mem_get_info(device)[0] + unused, gpu_bytes or math.inf)
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        fix = "Use dtype bfloat16 or a smaller model." if dtype == torch.float32 else "Use a smaller model."
        raise ModelError(
            f"Model {checkpoint.name!r} needs {needed / 1e9:.1f} GB of memory on the {device.type}, "
            f"and {free / 1e9:.1f} GB is free. {fix}"
        )
