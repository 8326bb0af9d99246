"""Attention over a packed tree, a block of queries at a time, so that memory is linear in the tokens."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.torch.packing import Packed

_CPU_BLOCK = 128
_KEY_STEP = 32  # hidden keys fill a block to whole vectors, and leave oneDNN fewer shapes to compile
_FUSED_BLOCK = 512


class TreeAttention(Protocol):
    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        """Attend from scaled queries [Q, H, d] to the keys and values in memory [2, Hkv, K, d]. Returns [Q, H, d]."""


def tree_attention(packed: Packed, rows: Tensor | None, window: int | None, dtype: torch.dtype) -> TreeAttention:
    """Prepare attention for the new tokens `rows`, ascending, or for them all. Every layer of a kind reuses it."""
    return (FusedAttention if packed.tokens.is_cuda else GatheredAttention)(packed, rows, window, dtype)


def _bias(packed: Packed, rows: Tensor, keys: Tensor | slice, window: int | None, dtype: torch.dtype) -> Tensor:
    """Return [rows, keys]: 0 where the key is the row's token or an ancestor within the window, else -inf."""
    first, stop = packed.spans[:, keys]
    seen = (first <= rows[:, None]) & (rows[:, None] < stop)
    if window is not None:
        seen &= packed.depths[-len(packed.tokens) :][rows, None] - packed.depths[keys] < window
    return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)


@dataclass(frozen=True, slots=True)
class _Block:
    rows: slice
    keys: list[slice]  # the runs of keys that any of the rows sees
    bias: Tensor  # [rows, 1, the last keys]; every row sees all the keys before those

    def weigh(self, queries: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the block's queries, its keys and values [Hkv, keys, d], and the shares [Hkv, rows * G, keys]."""
        keys, values = torch.cat([memory[:, :, run] for run in self.keys], 2)
        own = self.by_key_head(queries, len(keys))
        scores = own @ keys.mT
        rows, _, masked = self.bias.shape
        if masked:
            scores.unflatten(1, (rows, -1))[..., -masked:].add_(self.bias)
        return own, keys, values, torch.softmax(scores, -1, out=scores)

    def by_key_head(self, x: Tensor, heads: int) -> Tensor:
        """[Q, H, d] -> [Hkv, rows * G, d]"""
        return x[self.rows].unflatten(1, (heads, -1)).transpose(0, 1).flatten(1, 2)

    def by_token(self, x: Tensor) -> Tensor:
        """[Hkv, rows * G, d] -> [rows, Hkv, G, d]"""
        return x.unflatten(1, (len(self.bias), -1)).transpose(0, 1)


class GatheredAttention:
    """Plain matrix products, which on a CPU run several times as fast as PyTorch's fused kernel.

    A block meets only the keys that it can see, and reads a prefix once for all its branches and grouped heads.
    """

    def __init__(self, packed: Packed, rows: Tensor | None, window: int | None, dtype: torch.dtype) -> None:
        rows = torch.arange(len(packed.tokens)) if rows is None else rows
        first, stop = packed.spans.numpy()
        depths = packed.depths.numpy()
        self.blocks = []
        for start in range(0, len(rows), _CPU_BLOCK):
            part = slice(start, start + _CPU_BLOCK)
            block = rows[part].numpy()
            needed = np.searchsorted(block, first) < np.searchsorted(block, stop)
            common = (first <= block[0]) & (block[-1] < stop)
            if window is not None:
                own = depths[-len(packed.tokens) :][block]
                needed &= own.min() - depths < window
                common &= own.max() - depths < window
            keys = np.flatnonzero(needed)
            masked = keys[np.logical_or.accumulate(~common[keys])]
            edges = np.flatnonzero(np.diff(needed, prepend=False, append=False)).reshape(-1, 2).tolist()
            filler = min(-len(keys) % _KEY_STEP, len(first))
            bias = F.pad(
                _bias(packed, rows[part], torch.from_numpy(masked), window, dtype), (0, filler), value=-torch.inf
            )
            self.blocks.append(_Block(part, [*(slice(*edge) for edge in edges), slice(0, filler)], bias[:, None]))

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        if queries.requires_grad or memory.requires_grad:
            return _Recomputed.apply(queries, memory, self)
        return self.attend(queries, memory)

    def attend(self, queries: Tensor, memory: Tensor) -> Tensor:
        outputs = []
        for block in self.blocks:
            _, _, values, shares = block.weigh(queries, memory)
            outputs.append(block.by_token(shares @ values))
        return torch.cat(outputs).flatten(1, 2)


class _Recomputed(torch.autograd.Function):
    """Finds each block's shares again on the way back. Keeping them would take memory quadratic in the tokens."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, attention: GatheredAttention) -> Tensor:
        ctx.save_for_backward(queries, memory)
        ctx.blocks = attention.blocks
        return attention.attend(queries.detach(), memory.detach())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, memory = ctx.saved_tensors
        to_queries, to_memory = [], torch.zeros_like(memory, dtype=torch.float32)
        for block in ctx.blocks:
            own, keys, values, shares = block.weigh(queries, memory)
            grad = block.by_key_head(grads[0], len(keys))
            to_scores = torch.ops.aten._softmax_backward_data(grad @ values.mT, shares, -1, shares.dtype)
            to_queries.append(block.by_token(to_scores @ keys))
            both = torch.stack([to_scores.mT @ own, shares.mT @ grad])
            for run, part in zip(block.keys, both.split([run.stop - run.start for run in block.keys], 2), strict=True):
                to_memory[:, :, run] += part
        return torch.cat(to_queries).flatten(1, 2), to_memory.to(memory.dtype), None


class FusedAttention:
    """PyTorch's fused kernel under a mask. Its steps depend on sizes alone, so a CUDA graph can replay them."""

    def __init__(self, packed: Packed, rows: Tensor | None, window: int | None, dtype: torch.dtype) -> None:
        count = len(packed.tokens)
        past = len(packed.depths) - count
        chosen = torch.arange(count, device=packed.tokens.device) if rows is None else rows
        self.blocks = []
        for start in range(0, len(chosen), _FUSED_BLOCK):
            part = slice(start, start + _FUSED_BLOCK)
            keys = slice(past + part.stop if rows is None else None)  # no token sees one that is packed after it
            self.blocks.append((part, keys, _bias(packed, chosen[part], keys, window, dtype)))

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        heads = memory.shape[1]
        grouped = queries.unflatten(1, (heads, -1)).permute(1, 2, 0, 3)  # [Hkv, G, Q, d]
        keys, values = memory[:, :, None].expand(-1, -1, grouped.shape[1], -1, -1)  # [Hkv, G, K, d], with no copy
        outputs = [
            F.scaled_dot_product_attention(grouped[:, :, rows], keys[:, :, seen], values[:, :, seen], bias, scale=1.0)
            for rows, seen, bias in self.blocks
        ]
        return torch.cat([output.permute(2, 0, 1, 3) for output in outputs]).flatten(1, 2)
