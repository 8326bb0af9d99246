"""Pads a pass to one of a few sizes, so that a GPU can reuse what it compiled and recorded for them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.torch.packing import Packed


def bucket(size: int, least: int, steps: int) -> int:
    """Round up to a multiple of `least`, with at most `steps` sizes between one power of two and the next."""
    step = max(least, (1 << size.bit_length()) // (2 * steps))
    return -(-size // step) * step


def pad_to_buckets(packed: Packed, memory: list[Tensor]) -> tuple[Packed, list[Tensor]]:
    """Return the same pass with filler after each array, and its past keys and values as one tensor.

    A filler token sees only itself and nothing sees it, so the results for the real tokens do not change.
    """
    count = len(packed.tokens)
    past = len(packed.depths) - count
    extra, extra_past = bucket(count, 32, 16) - count, bucket(past, 64, 4) - past
    filler = torch.arange(count, count + extra)

    def keys(array: Tensor) -> Tensor:
        return torch.cat([F.pad(array[..., :past], (0, extra_past)), array[..., past:]], -1)

    reads, chunks = len(packed.reads), len(packed.chunks)
    padded = packed._replace(
        tokens=F.pad(packed.tokens, (0, extra)),
        depths=F.pad(keys(packed.depths), (0, extra)),
        spans=torch.cat([keys(packed.spans), torch.stack([filler, filler + 1])], 1),
        reads=F.pad(packed.reads, (0, bucket(reads, 8, 1) - reads), value=count - 1),
        history=F.pad(packed.history, (0, 0, 0, extra)) if len(packed.history) else packed.history,
        chunks=F.pad(packed.chunks, (0, 0, 0, bucket(chunks, 4, 4) - chunks)),
    )
    if not memory:
        return padded, memory
    layers, _, heads, _, size = memory[0].shape
    return padded, [torch.cat([*memory, memory[0].new_zeros(layers, 2, heads, extra_past, size)], 3)]
