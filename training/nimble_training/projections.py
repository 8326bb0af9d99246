"""The decoder's linear layers for training: fixed weights as in scoring, with the adapter's factors beside them."""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nimble_backends.torch.linear import Linear
from nimble_backends.torch.pointwise import gate
from nimble_backends.torch.weights import Projection, Weights
from nimble_training.adapter import Adapter, layer_number


class TrainableWeights(Weights):
    def __init__(self, folder: Path, adapter: Adapter, device: torch.device, dtype: torch.dtype, prepack: bool) -> None:
        """With `prepack`, each weight is held twice, laid out for the way forward and for the way back."""
        super().__init__(folder, None, device, dtype)
        self.trained, self.prepack = adapter, prepack
        self.first_layer = min(map(layer_number, adapter.layers))

    def linear(self, *modules: str, gated_by: str | None = None) -> Projection:
        if layer_number(modules[0]) < self.first_layer:  # no gradient comes down this far
            return super().linear(*modules, gated_by=gated_by)
        starts = accumulate((self.stored[f"{module}.weight"].shape[0] for module in modules), initial=0)
        adapted = [
            (at, *self.trained.factors(m)) for at, m in zip(starts, modules, strict=False) if m in self.trained.layers
        ]
        layer = _AdaptedLinear(*self.stacked(modules), adapted, self.prepack)
        return (lambda x: gate(layer(x), gated_by)) if gated_by else layer


class _AdaptedLinear:
    """Several layers on one input. Their factors are stacked too, so that each activation is read once for them all."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, adapted: list[tuple[int, Tensor, Tensor, float]], prepack: bool
    ) -> None:
        self.forward: Callable[[Tensor], Tensor] = lambda x: torch.nn.functional.linear(x, weight, bias)
        self.back: Callable[[Tensor], Tensor] = lambda grad: grad @ weight
        if prepack:
            self.forward, self.back = Linear(weight, bias), Linear(weight.T.contiguous())
        self.factors = [factor for _, a, b, _ in adapted for factor in (a, b)]
        ranks = accumulate((len(a) for _, a, _, _ in adapted), initial=0)
        # Where each B lies in the block-diagonal stack, and its scale
        self.blocks = [
            (slice(at, at + len(b)), slice(rank, rank + len(a)), scale)
            for rank, (at, a, b, scale) in zip(ranks, adapted, strict=False)
        ]
        self.shape = (sum(len(a) for _, a, _, _ in adapted), *weight.shape)

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self, *self.factors)

    def stacks(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return A [R, in] and the scaled B [out, R]."""
        rank, outputs, inputs = self.shape
        down, up = like.new_empty(rank, inputs), like.new_zeros(outputs, rank)
        for (rows, ranks, scale), a, b in zip(self.blocks, self.factors[::2], self.factors[1::2], strict=True):
            down[ranks], up[rows, ranks] = a, b * scale
        return down, up


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: _AdaptedLinear, *factors: Tensor) -> Tensor:
        down, up = layer.stacks(x)
        low = x @ down.T  # [T, R]
        ctx.save_for_backward(x, low, down, up)
        ctx.layer = layer
        return layer.forward(x).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, low, down, up), grad = ctx.saved_tensors, grads[0].contiguous()
        to_low = grad @ up
        to_down, to_up = (to_low.T @ x).float(), (low.T @ grad).float().T
        to_x = ctx.layer.back(grad).addmm_(to_low, down) if ctx.needs_input_grad[0] else None
        pairs = ((to_down[ranks], to_up[rows, ranks] * scale) for rows, ranks, scale in ctx.layer.blocks)
        return to_x, None, *(part for pair in pairs for part in pair)
