"""Loads an encoder for scoring."""

import torch

from nimble_backends.encoders.backend import CrossBackend, VectorBackend
from nimble_backends.encoders.model import EncoderModel
from nimble_backends.memory import check_memory
from nimble_backends.torch.allocator import reuse_freed_memory
from nimble_backends.torch.load import claim_device, free_memory
from nimble_core.backend import Backend, BackendOptions
from nimble_core.checkpoint import Checkpoint


def load(checkpoint: Checkpoint, options: BackendOptions) -> Backend:
    device, precision = claim_device(options)
    check_memory(checkpoint, precision, free_memory(device, options.gpu_bytes), device.type)
    model = EncoderModel(checkpoint, checkpoint.contract.form, device, getattr(torch, precision))
    if device.type == "cpu":
        reuse_freed_memory()
    if model.form.layout == "cross":
        return CrossBackend(model, precision)
    return VectorBackend(model, precision, options.cache_bytes)
