"""Refuses a model that cannot fit, before loading it: the system would end the process with no message."""

import math

from nimble_backends.tensor_files import EMBEDDINGS, HEAD, is_text_weight, stored_tensors
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError


def weight_bytes(checkpoint: Checkpoint, dtype: str) -> int:
    size = 4 if dtype == "float32" or checkpoint.mlx_quantised else 2  # quantised weights are packed in 32 bits
    return sum(
        math.prod(stored.shape) * (2 if name in (*EMBEDDINGS, HEAD) else size)
        for name, stored in stored_tensors(checkpoint.weights).items()
        if is_text_weight(name)
    )


def check_memory(checkpoint: Checkpoint, dtype: str, free: float, where: str) -> None:
    if (needed := weight_bytes(checkpoint, dtype)) > free:
        fix = "Use dtype bfloat16 or a smaller model." if dtype == "float32" else "Use a smaller model."
        raise ModelError(
            f"Model {checkpoint.name!r} needs {needed / 1e9:.1f} GB of memory on the {where}, "
            f"and {free / 1e9:.1f} GB is free. {fix}"
        )
