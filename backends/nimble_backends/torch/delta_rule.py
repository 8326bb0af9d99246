"""The gated delta rule over a packed tree, as matrix products on chunks.

Token by token it is `S = alpha S; u = beta (v - S'k); S += k u'; out = S'q`. Within a chunk that starts from S, let
`decay[i, j]` be the product of alpha along the path from token j down to token i, and 0 if j is not above i, and let
`total[i]` be that product from the chunk's start. The updates u then solve a triangular system:

    (I + beta decay kk' below the diagonal) u = beta (v - total kS)
    out = total qS + (decay qk') u
"""

from typing import Protocol

import torch
from torch import Tensor

from nimble_backends.torch.packing import CHUNK, Packed
from nimble_backends.torch.pointwise import has_triton


class DeltaRule(Protocol):
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor, entries: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take q, k [T, Hk, dk], v [T, H, dv], float32 gates [T, H] and float32 entry states [E, H, dk, dv].

        Returns the output [T, H, dv] and the saved states [S, H, dk, dv].
        """


def delta_rule(packed: Packed) -> DeltaRule:
    """Prepare the rule for a pass. Every recurrent layer reuses it."""
    if packed.tokens.is_cuda and has_triton():
        from nimble_backends.torch.delta_kernels import KernelDeltaRule

        return KernelDeltaRule(packed)
    return ChunkedDeltaRule(packed)


class ChunkedDeltaRule:
    """In float32: a CPU rounds each bfloat16 product's result, which loses more than transformers does."""

    def __init__(self, packed: Packed) -> None:
        self.chunks: list[list[int]] = [chunk for chunk in packed.chunks.tolist() if chunk[1]]  # less the filler
        self.saved: list[int] = packed.saved_slots.tolist()
        self.last_use = {source: index for index, (_, _, source, _) in enumerate(self.chunks)}
        first, length = packed.chunks[: len(self.chunks), :2, None].unbind(1)
        offsets = torch.arange(CHUNK, device=first.device)
        real = offsets < length  # [N, c]
        self.rows = first + torch.minimum(offsets, length - 1)  # a short chunk repeats its last token, unseen
        stops = packed.spans[1, -len(packed.tokens) :][self.rows]
        self.above = ((offsets[:, None] >= offsets) & (self.rows[:, :, None] < stops[:, None]) & real[:, None]).float()
        self.real = real.float()

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor, entries: Tensor
    ) -> tuple[Tensor, Tensor]:
        q, k, v, heads = q.float(), k.float(), v.float(), v.shape[1]
        if heads != k.shape[1]:
            q, k = (x.repeat_interleave(heads // x.shape[1], 1) for x in (q, k))
        logs = (self.above @ log_alpha[self.rows]).mT.contiguous()  # [N, H, c]
        betas = (beta[self.rows] * self.real[..., None]).mT
        states = dict(enumerate(entries))
        outputs = []
        for index, (first, length, source, _) in enumerate(self.chunks):
            rows = slice(first, first + CHUNK) if length == CHUNK else self.rows[index]
            log, rate, state = logs[index], betas[index], states[source]
            queries, keys, values = (x[rows].transpose(0, 1) for x in (q, k, v))  # [H, c, d]
            decay = (log[:, :, None] - log[:, None]).clamp_(-60, 0).exp_().mul_(self.above[index])  # [H, c, c]
            system = (keys @ keys.mT).mul_(decay).mul_(rate[:, :, None])
            solved = torch.linalg.solve_triangular(system, rate.diag_embed(), upper=False, unitriangular=True)
            total = log.exp()[:, :, None]
            updates = solved @ torch.addcmul(values, keys @ state, total, value=-1)  # [H, c, dv]
            output = (queries @ state).mul_(total).baddbmm_((queries @ keys.mT).mul_(decay), updates)
            outputs.append(output[:, :length].transpose(0, 1))
            slot = len(entries) + index
            if slot in self.last_use or slot in self.saved:
                states[slot] = (state * total[:, -1:]).baddbmm_((keys * decay[:, -1, :, None]).mT, updates)
            if self.last_use[source] == index and source not in self.saved:
                del states[source]
        saved = torch.stack([states[slot] for slot in self.saved]) if self.saved else entries[:0]
        outputs.append(torch.zeros_like(v[sum(map(len, outputs)) :]))  # filler tokens are in no chunk
        return torch.cat(outputs), saved
