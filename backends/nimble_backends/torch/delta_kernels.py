"""The algorithm of `delta_rule.py` as two Triton kernels. They read the tree on the device, so graphs can replay them.

Libraries' kernels take unbranched sequences: they would need a call for each level of the tree, a state for each
branch, and the plan on the host.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nimble_backends.torch.delta_rule import Finish, Prepare
from nimble_backends.torch.packing import CHUNK, Packed

_VALUE_BLOCK = 32


class KernelDeltaRule:
    def __init__(self, packed: Packed) -> None:
        self.chunks, self.saved = packed.chunks, packed.saved_slots
        self.stops = packed.spans[1, -len(packed.tokens) :]

    def __call__(self, prepare: Prepare, finish: Finish, entries: Tensor) -> tuple[Tensor, Tensor]:
        tokens = slice(0, len(self.stops))
        q, k, v, log_alpha, beta = (x.contiguous() for x in prepare(tokens))
        count, (_, heads, value_size), (_, key_heads, key_size) = len(self.chunks), v.shape, k.shape
        solved, scores = v.new_empty(2, count, heads, CHUNK, CHUNK)
        logs = log_alpha.new_empty(count, heads, CHUNK)
        states = entries.new_empty(len(entries) + count, *entries.shape[1:])
        states[: len(entries)] = entries
        output = torch.zeros_like(v)  # filler tokens are in no chunk
        fixed = {
            "H": heads,
            "HK": key_heads,
            "DK": key_size,
            "BK": max(16, triton.next_power_of_2(key_size)),
            "C": CHUNK,
            "PRECISION": "ieee" if v.dtype == torch.float32 else "tf32",
        }
        _solve[count, heads](q, k, log_alpha, beta, self.chunks, self.stops, solved, scores, logs, **fixed)
        _scan[triton.cdiv(value_size, _VALUE_BLOCK), heads](
            *(q, k, v, solved, scores, logs, self.chunks, states, output, count, len(entries)),
            DV=value_size,
            BV=_VALUE_BLOCK,
            num_stages=1 if v.dtype == torch.float32 else 3,
            **fixed,
        )
        return finish(output, tokens), states[self.saved]


@triton.jit
def _solve(
    Q, K, LogAlpha, Beta, Chunks, Stops, Solved, Scores, Logs,
    H: tl.constexpr, HK: tl.constexpr, DK: tl.constexpr, BK: tl.constexpr, C: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """For one chunk and head, everything that does not depend on the incoming state."""
    chunk, head = tl.program_id(0), tl.program_id(1)
    i = tl.arange(0, C)
    d = tl.arange(0, BK)
    rows = tl.load(Chunks + chunk * 4) + i
    real = i < tl.load(Chunks + chunk * 4 + 1)
    at = (rows[:, None] * HK + head // (H // HK)) * DK + d[None, :]
    q = tl.load(Q + at, real[:, None] & (d < DK)[None, :], other=0.0)
    k = tl.load(K + at, real[:, None] & (d < DK)[None, :], other=0.0)
    beta = tl.load(Beta + rows * H + head, real, other=0.0)
    log_alpha = tl.load(LogAlpha + rows * H + head, real, other=0.0)
    # The rows past a short chunk's end stand for its last token.
    last = tl.max(tl.where(real, rows, 0))
    above = (i[:, None] >= i[None, :]) & (
        tl.minimum(rows, last)[:, None] < tl.load(Stops + rows, real, other=0)[None, :]
    )
    log = tl.sum(tl.where(above, log_alpha[None, :], 0.0), 1)
    decay = tl.where(above, tl.exp(tl.minimum(log[:, None] - log[None, :], 0.0)), 0.0)
    system = tl.dot(k, tl.trans(k), input_precision=PRECISION) * decay * beta[:, None]

    # Invert blocks on the diagonal, doubling their size: [[A, 0], [X, B]] has -B⁻¹XA⁻¹ in its inverse's corner.
    apart = tl.where(i[:, None] > i[None, :], i[:, None] ^ i[None, :], 0)
    inverse = tl.where(i[:, None] == i[None, :], 1.0, 0.0) - tl.where(apart == 1, system, 0.0)
    for level in range(1, 6):
        corner = tl.where(apart >> level == 1, system, 0.0)
        inverse -= tl.dot(tl.dot(inverse, corner, input_precision=PRECISION), inverse, input_precision=PRECISION)

    tl.static_assert(C == 64)
    square = ((chunk * H + head) * C + i[:, None]) * C + i[None, :]
    tl.store(Solved + square, inverse * beta[None, :])
    tl.store(Scores + square, tl.dot(q, tl.trans(k), input_precision=PRECISION) * decay)
    tl.store(Logs + (chunk * H + head) * C + i, log)


@triton.jit(do_not_specialize=["count", "entries"])
def _scan(
    Q, K, V, Solved, Scores, Logs, Chunks, States, Output, count, entries, DV: tl.constexpr, BV: tl.constexpr,
    H: tl.constexpr, HK: tl.constexpr, DK: tl.constexpr, BK: tl.constexpr, C: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """For some columns of one head's state, walk the chunks in order, going back to a stored state at each branch."""
    head = tl.program_id(1)
    i = tl.arange(0, C)
    d = tl.arange(0, BK)
    e = tl.program_id(0) * BV + tl.arange(0, BV)
    cell = (head * DK + d[:, None]) * DV + e[None, :]
    in_state = (d < DK)[:, None] & (e < DV)[None, :]
    state = tl.zeros((BK, BV), tl.float32)
    for chunk in range(count):
        rows = tl.load(Chunks + chunk * 4) + i
        real = i < tl.load(Chunks + chunk * 4 + 1)
        source = tl.load(Chunks + chunk * 4 + 2)
        slot = (entries + chunk).to(tl.int64)
        if (chunk == 0) | (source != slot - 1):
            tl.debug_barrier()  # other threads of this program may have stored it
            state = tl.load(States + source * H * DK * DV + cell, in_state, other=0.0)
        at = (rows[:, None] * HK + head // (H // HK)) * DK + d[None, :]
        q = tl.load(Q + at, real[:, None] & (d < DK)[None, :], other=0.0)
        k = tl.load(K + at, real[:, None] & (d < DK)[None, :], other=0.0)
        at = (rows[:, None] * H + head) * DV + e[None, :]
        v = tl.load(V + at, real[:, None] & (e < DV)[None, :], other=0.0)
        square = ((chunk * H + head) * C + i[:, None]) * C + i[None, :]
        log = tl.load(Logs + (chunk * H + head) * C + i)
        end = tl.load(Logs + (chunk * H + head) * C + C - 1)

        narrow = state.to(k.dtype)
        total = tl.exp(log)[:, None]
        error = v - total * tl.dot(k, narrow, input_precision=PRECISION)
        updates = tl.dot(tl.load(Solved + square), error.to(k.dtype), input_precision=PRECISION)
        output = total * tl.dot(q, narrow, input_precision=PRECISION)
        output += tl.dot(tl.load(Scores + square), updates.to(k.dtype), input_precision=PRECISION)
        tl.store(Output + at, output, real[:, None] & (e < DV)[None, :])
        # Meaningless after a chunk of several branches, but then nothing starts from it.
        fading = tl.exp(tl.minimum(end - log, 0.0))[:, None]
        state = state * tl.exp(end) + tl.dot(tl.trans(k), (updates * fading).to(k.dtype), input_precision=PRECISION)
        if tl.load(Chunks + chunk * 4 + 3) != 0:
            tl.store(States + slot * H * DK * DV + cell, state, in_state)
