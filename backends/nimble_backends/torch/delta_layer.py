"""Qwen3.5's recurrent layer, the gated delta net. Each branch goes on from its parent's convolution and state."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.families import Config
from nimble_backends.torch.delta_rule import DeltaRule, Inputs
from nimble_backends.torch.packing import Packed
from nimble_backends.torch.pointwise import fused, inverse_length, rms_norm
from nimble_backends.torch.weights import Weights
from nimble_core.errors import ModelError

_LENGTH_EPS = 1e-6


class DeltaLayer:
    def __init__(self, config: Config, weights: Weights, name: str) -> None:
        self.key_shape = (config.linear_num_key_heads, config.linear_key_head_dim)
        self.eps = config.rms_norm_eps
        self.project = weights.linear(f"{name}.in_proj_qkv")
        self.gates = weights.linear(f"{name}.in_proj_z", f"{name}.in_proj_a", f"{name}.in_proj_b")
        self.output = weights.linear(f"{name}.out_proj")
        convolution = weights.tensor(f"{name}.conv1d.weight", torch.float32)
        if convolution.shape[1] != 1:
            raise ModelError(f"The weights in {weights.folder} were converted for MLX. Use the mlx backend.")
        self.taps = convolution[:, 0].T.contiguous().unbind()  # W + 1 of [C]
        self.kernel = convolution.flatten().to(weights.dtype)
        self.rate = -weights.tensor(f"{name}.A_log", torch.float32).exp()
        self.rate_bias = weights.tensor(f"{name}.dt_bias", torch.float32)
        self.norm = weights.tensor(f"{name}.norm.weight", torch.float32)
        self.rows_shape = (len(self.taps) - 1, len(self.taps[0]))
        self.state_shape = (len(self.rate), config.linear_key_head_dim, len(self.norm))

    def __call__(
        self, x: Tensor, packed: Packed, rule: DeltaRule, entry_rows: Tensor, entry_states: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output, and the saved nodes' convolution rows [S, W, C] and states [S, H, dk, dv]."""
        before = entry_rows.shape[0] * entry_rows.shape[1]
        rows = self.project(F.pad(x, (0, 0, before, 0)))  # room for the entries' rows, made where it is cheapest
        rows[:before] = entry_rows.flatten(0, 1)
        gates = self.gates(x)

        def prepare(tokens: slice) -> Inputs:
            own, history = rows[: before + tokens.stop], packed.history[tokens]
            fixed = (self.taps, self.kernel, self.rate, self.rate_bias, self.key_shape)
            return Inputs(*_prepare(own, history, gates[tokens], *fixed))

        mixed, states = rule(
            prepare, lambda out, tokens: _finish(gates[tokens], out, self.norm, self.eps), entry_states
        )
        return self.output(mixed), rows[packed.saved_rows], states


@fused
def _prepare(
    rows: Tensor,
    history: Tensor,
    gates: Tensor,
    taps: tuple[Tensor, ...],
    kernel: Tensor,
    rate: Tensor,
    rate_bias: Tensor,
    key_shape: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Convolve each of the last rows with its own ancestors, and return q, k, v, log alpha and beta."""
    mixed = _convolve(rows, history, taps) if rows.is_cuda else _convolve_runs(rows, history, taps, kernel)  # [T, C]
    mixed = F.silu(mixed.float(), inplace=True)
    heads, width = len(rate), key_shape[0] * key_shape[1]
    q, k = (mixed[:, start : start + width].unflatten(1, key_shape) for start in (0, width))
    q = (q * (inverse_length(q, _LENGTH_EPS) * key_shape[1] ** -0.5)).to(rows.dtype)
    k = (k * inverse_length(k, _LENGTH_EPS)).to(rows.dtype)
    v = mixed[:, 2 * width :].unflatten(1, (heads, -1)).to(rows.dtype)
    log_alpha = rate * F.softplus(gates[:, -2 * heads : -heads] + rate_bias)
    return q, k, v, log_alpha, gates[:, -heads:].float().sigmoid()


def _convolve(rows: Tensor, history: Tensor, taps: tuple[Tensor, ...], own: Tensor | None = None) -> Tensor:
    """Sum each token's `own` row, by default the last rows, and its history's, in float32."""
    mixed = (rows[rows.shape[0] - history.shape[0] :] if own is None else own) * taps[-1]
    for place, tap in enumerate(taps[:-1]):
        mixed = mixed + rows[history[:, place]] * tap
    return mixed


def _convolve_runs(rows: Tensor, history: Tensor, taps: tuple[Tensor, ...], kernel: Tensor) -> Tensor:
    """The same, for a CPU: convolve the rows as one sequence, then redo the few tokens at the start of a branch."""
    count, width = history.shape
    first = len(rows) - count
    line = rows[None, None, first - width :].permute(0, 3, 1, 2)  # channels last, which oneDNN reads with no copy
    mixed = F.conv2d(line, kernel.view(-1, 1, 1, width + 1), groups=rows.shape[1])[0, :, 0].T
    in_line = torch.arange(first - width, len(rows) - 1).unfold(0, width, 1)
    (redo,) = (history != in_line).any(1).nonzero(as_tuple=True)
    if len(redo):
        mixed[redo] = _convolve(rows, history[redo], taps, rows[first + redo]).to(rows.dtype)
    return mixed


@fused
def _finish(gates: Tensor, mixed: Tensor, norm: Tensor, eps: float) -> Tensor:
    normed = rms_norm(mixed, norm, eps).flatten(1)
    return normed.mul_(F.silu(gates[:, : normed.shape[1]].float())).to(gates.dtype)
