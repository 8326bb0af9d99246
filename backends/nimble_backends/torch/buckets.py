"""Pads a pass to one of a few sizes, so that what was compiled or recorded for them is used again.

On a CPU, oneDNN compiles a kernel for each new shape, and their coming and going also slows every later allocation.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.torch.packing import Packed


def bucket(size: int, least: int, steps: int) -> int:
    """Round up to a multiple of `least`, with at most `steps` sizes between one power of two and the next."""
    step = max(least, (1 << size.bit_length()) // (2 * steps))
    return -(-size // step) * step


def pad_tokens(packed: Packed, least: int = 16, steps: int = 16) -> Packed:
    """Return the same pass with filler after its tokens and its reads.

    A filler token sees only itself and nothing sees it, so the results for the real tokens do not change.
    """
    count, reads = len(packed.tokens), len(packed.reads)
    extra = bucket(count, least, steps) - count
    filler = torch.arange(count, count + extra)
    return packed._replace(
        tokens=F.pad(packed.tokens, (0, extra)),
        depths=F.pad(packed.depths, (0, extra)),
        spans=torch.cat([packed.spans, torch.stack([filler, filler + 1])], 1),
        reads=F.pad(packed.reads, (0, bucket(reads, 8, 1) - reads), value=count - 1),
        history=F.pad(packed.history, (0, 0, 0, extra)) if len(packed.history) else packed.history,
    )


def pad_to_buckets(packed: Packed, memory: list[Tensor]) -> tuple[Packed, list[Tensor]]:
    """Pad every array, as a CUDA graph needs, and return the past keys and values as one tensor."""
    past, chunks = len(packed.depths) - len(packed.tokens), len(packed.chunks)
    extra_past = bucket(past, 64, 4) - past
    packed = pad_tokens(packed, least=32)

    def keys(array: Tensor) -> Tensor:
        return torch.cat([F.pad(array[..., :past], (0, extra_past)), array[..., past:]], -1)

    padded = packed._replace(
        depths=keys(packed.depths),
        spans=keys(packed.spans),
        chunks=F.pad(packed.chunks, (0, 0, 0, bucket(chunks, 4, 4) - chunks)),
    )
    if not memory:
        return padded, memory
    layers, _, heads, _, size = memory[0].shape
    return padded, [torch.cat([*memory, memory[0].new_zeros(layers, 2, heads, extra_past, size)], 3)]
