"""Chooses the device, the precision and the path for a checkpoint, and loads it."""

import math

import psutil
import torch

from nimble_backends.families import read_config, tuned_family
from nimble_backends.memory import check_memory
from nimble_backends.torch.allocator import reuse_freed_memory
from nimble_backends.torch.cuda_graphs import GraphedForward
from nimble_backends.torch.decoder import Decoder
from nimble_backends.torch.linear import cpu_has_bfloat16
from nimble_backends.torch.plain import PlainBackend
from nimble_backends.torch.runner import TorchRunner
from nimble_backends.torch.weights import StreamedWeights, Weights
from nimble_core.backend import Backend, BackendOptions
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError
from nimble_core.passes import TreeBackend

# On a CPU, larger passes only push activations out of its caches.
_PASS_TOKENS = {"cpu": 1024, "cuda": 4096}


def load(checkpoint: Checkpoint, options: BackendOptions, *, streamed: bool = False) -> Backend:
    """`streamed` leaves the linear layers on disk, for a single call on the CPU with little memory."""
    device, precision = claim_device(options)
    dtype = getattr(torch, precision)
    config, tied = read_config(checkpoint)
    quantised = "quantization_config" in checkpoint.config
    family = None if quantised else tuned_family(config)
    if not (quantised or (streamed and family)):
        check_memory(checkpoint, precision, free_memory(device, options.gpu_bytes), device.type)
    if family is None:
        return PlainBackend(checkpoint, device, dtype)
    try:
        weights = (StreamedWeights if streamed else Weights)(checkpoint.weights, checkpoint.adapter, device, dtype)
        decoder = Decoder(config, family, weights, tied)
    except torch.OutOfMemoryError:
        raise ModelError(f"Model {checkpoint.name!r} does not fit in the GPU's memory. Use a smaller one.") from None
    if device.type == "cpu" and not streamed:
        reuse_freed_memory()
    forward = GraphedForward(decoder) if device.type == "cuda" else None
    runner = TorchRunner(decoder, _PASS_TOKENS[device.type], forward)
    return TreeBackend(runner, device.type, precision, options.cache_bytes)


def claim_device(options: BackendOptions) -> tuple[torch.device, str]:
    """Return the device and the precision, having set any limit on the GPU's memory."""
    device = find_device(options.name)
    if device.type == "cuda" and options.gpu_bytes is not None:
        share = options.gpu_bytes / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0), device)
    return device, best_precision(device) if options.dtype == "auto" else options.dtype


def find_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ModelError("The cuda backend needs an NVIDIA GPU and a CUDA build of PyTorch. Use the cpu backend.")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise ModelError(f"There is no GPU {name}: PyTorch sees {torch.cuda.device_count()}, numbered from 0.")
    return torch.device("cuda", index)


def best_precision(device: torch.device) -> str:
    native = torch.cuda.get_device_capability(device)[0] >= 8 if device.type == "cuda" else cpu_has_bfloat16()
    return "bfloat16" if native else "float32"


def free_memory(device: torch.device, gpu_bytes: int | None = None) -> float:
    if device.type == "cpu":
        return psutil.virtual_memory().available
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(torch.cuda.mem_get_info(device)[0] + unused, gpu_bytes or math.inf)
