"""The gated delta rule over a packed tree, as matrix products on chunks.

Token by token it is `S = alpha S; u = beta (v - S'k); S += k u'; out = S'q`. Within a chunk that starts from S, let
`decay[i, j]` be the product of alpha along the path from token j down to token i, and 0 if j is not above i, and let
`total[i]` be that product from the chunk's start. The updates u then solve a triangular system:

    (I + beta decay kk' below the diagonal) u = beta (v - total kS)
    out = total qS + (decay qk') u
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from nimble_backends.torch.packing import Packed
from nimble_backends.torch.pointwise import has_triton


class Inputs(NamedTuple):
    q: Tensor  # [T, Hk, dk]
    k: Tensor  # [T, Hk, dk]
    v: Tensor  # [T, H, dv]
    log_alpha: Tensor  # [T, H] float32
    beta: Tensor  # [T, H] float32


Prepare = Callable[[slice], Inputs]
Finish = Callable[[Tensor, slice], Tensor]


class DeltaRule(Protocol):
    def __call__(self, prepare: Prepare, finish: Finish, entries: Tensor) -> tuple[Tensor, Tensor]:
        """Go on from the float32 states [E, H, dk, dv]. Return the finished output, and the saved states.

        `prepare` gives the inputs of a range of tokens and `finish` takes its output [T, H, dv]. The rule picks the
        ranges: a CPU is fastest when a chunk goes through every step while it is in the processor's cache.
        """


def delta_rule(packed: Packed) -> DeltaRule:
    """Prepare the rule for a pass. Every recurrent layer reuses it."""
    if packed.tokens.is_cuda and has_triton() and not torch.is_grad_enabled():  # the kernels have no gradient
        from nimble_backends.torch.delta_kernels import KernelDeltaRule

        return KernelDeltaRule(packed)
    return ChunkedDeltaRule(packed)


class ChunkedDeltaRule:
    def __init__(self, packed: Packed) -> None:
        self.chunks: list[list[int]] = [chunk for chunk in packed.chunks.tolist() if chunk[1]]
        self.filler = len(packed.tokens) - sum(chunk[1] for chunk in self.chunks)
        self.saved: list[int] = packed.saved_slots.tolist()
        self.last_use = {source: index for index, (_, _, source, _) in enumerate(self.chunks)}
        spans = packed.spans[:, -len(packed.tokens) :]
        own = (spans[:, first : first + length] for first, length, _, _ in self.chunks)
        self.above = [((rows <= rows[:, None]) & (rows[:, None] < stops)).float() for rows, stops in own]

    def __call__(self, prepare: Prepare, finish: Finish, entries: Tensor) -> tuple[Tensor, Tensor]:
        ranges = [slice(first, first + length) for first, length, _, _ in self.chunks]
        if not torch.is_grad_enabled():
            return self._run(map(prepare, ranges), lambda output, index: finish(output, ranges[index]), entries)
        # The gradient of each slice would be as large as the whole, so training takes all the tokens at once.
        whole, lengths = slice(0, ranges[-1].stop + self.filler), [*(chunk[1] for chunk in self.chunks), self.filler]
        parts = zip(*(tensor.split(lengths) for tensor in prepare(whole)), strict=True)
        output, states = self._run(map(Inputs._make, parts), lambda output, _: output, entries)
        return finish(output, whole), states

    def _run(
        self, inputs: Iterator[Inputs], finish: Callable[[Tensor, int], Tensor], entries: Tensor
    ) -> tuple[Tensor, Tensor]:
        states = dict(enumerate(entries))
        outputs = []
        for index, (_, _, source, _) in enumerate(self.chunks):
            slot = len(entries) + index
            needed = slot in self.last_use or slot in self.saved
            output, state = _chunk(next(inputs), self.above[index], states[source], needed)
            outputs.append(finish(output, index))
            if state is not None:
                states[slot] = state
            if self.last_use[source] == index and source not in self.saved:
                del states[source]
        outputs.append(outputs[0].new_zeros(self.filler, *outputs[0].shape[1:]))
        return torch.cat(outputs), torch.stack([states[slot] for slot in self.saved]) if self.saved else entries[:0]


def _chunk(inputs: Inputs, above: Tensor, state: Tensor, want_state: bool) -> tuple[Tensor, Tensor | None]:
    """Return one chunk's float32 output [c, H, dv] and, if wanted, the state after its last token.

    Factors are applied in float32, so that each operand of a product is rounded only once. On a GPU none is rounded:
    products this small take as long to launch as to run.
    """
    if state.is_cuda:
        inputs = Inputs(*(x.float() for x in inputs))
    dtype, heads = inputs.v.dtype, len(state)
    q, k = (x.transpose(0, 1)[:, None].expand(-1, heads // x.shape[1], -1, -1).flatten(0, 1) for x in inputs[:2])
    q, k, v, beta = q.contiguous(), k.contiguous(), inputs.v.transpose(0, 1), inputs.beta.T  # [H, c, ...]
    log = inputs.log_alpha.T @ above.T  # [H, c]
    decay = (log[:, :, None] - log[:, None]).clamp_(-60, 0).exp_() * above  # [H, c, c]
    total, narrow = log.exp()[:, :, None], state.to(dtype)
    system = (k @ k.mT).float().mul_(decay).mul_(beta[:, :, None])
    solved = torch.linalg.solve_triangular(system, beta.diag_embed(), upper=False, unitriangular=True)
    updates = solved.to(dtype) @ (k @ narrow).float().mul_(-total).add_(v).to(dtype)  # [H, c, dv]
    output = ((q @ k.mT).float().mul_(decay).to(dtype) @ updates).float().addcmul_((q @ narrow).float(), total)
    if not want_state:
        return output.transpose(0, 1), None
    written = k.mT @ updates.to(torch.float32, copy=True).mul_(decay[:, -1, :, None]).to(dtype)
    return output.transpose(0, 1), written.float().addcmul_(state, total[:, -1:])
