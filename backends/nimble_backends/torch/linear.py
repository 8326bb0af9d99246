"""Matrix products with fixed weights. Every private oneDNN operator that Nimble uses is in this file."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.torch.pointwise import gate

# oneDNN picks a weight layout for this many rows; it serves every size well.
_TYPICAL_ROWS = 128


def cpu_has_bfloat16() -> bool:
    """Tell whether this processor multiplies bfloat16 natively. Emulating it is slower than float32."""
    return _can_prepack(torch.bfloat16) and torch.cpu._is_avx512_bf16_supported()


def _can_prepack(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.cpu._is_avx2_supported():
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class Linear:
    """`x @ weight.T + bias`. On x86 the weight is reordered once into the layout that oneDNN's kernels read."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, prepack: bool = True) -> None:
        self.prepacked = prepack and weight.device.type == "cpu" and _can_prepack(weight.dtype)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS) if self.prepacked else weight
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        if self.prepacked:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return F.linear(x, self.weight, self.bias)

    def gelu(self, x: Tensor) -> Tensor:
        if self.prepacked:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "gelu", [], "none")
        return F.gelu(self(x))

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        if self.prepacked:
            return torch.ops.mkldnn._linear_pointwise.binary(x, residual, self.weight, self.bias, "add")
        return self(x) + residual


class GatedLinear:
    """`activation(x @ gate.T) * (x @ up.T)`, from the two weights stacked. oneDNN does it all inside the products."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str) -> None:
        self.activation = activation
        count = 2 if weight.device.type == "cpu" and _can_prepack(weight.dtype) else 1
        biases = [None] * count if bias is None else bias.chunk(count)
        self.parts = [Linear(*pair) for pair in zip(weight.chunk(count), biases, strict=True)]

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.parts) == 1:
            return gate(self.parts[0](x), self.activation)
        first, second = self.parts
        name, variant = ("swish", "") if self.activation == "silu" else ("gelu", "tanh")
        opening = torch.ops.mkldnn._linear_pointwise(x, first.weight, first.bias, name, [], variant)
        return torch.ops.mkldnn._linear_pointwise.binary(x, opening, second.weight, second.bias, "mul")
