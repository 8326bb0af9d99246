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

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.prepacked = weight.device.type == "cpu" and _can_prepack(weight.dtype)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS) if self.prepacked else weight
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        if self.prepacked:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return F.linear(x, self.weight, self.bias)


class EncoderLinear:
    """The same with what follows it in an encoder. Unless it is `frozen`, it is differentiable.

    In float32 it holds both layouts: oneDNN is faster on one short text, and MKL on a batch.
    """

    def __init__(self, weight: Tensor, bias: Tensor, frozen: bool) -> None:
        fixed = Linear(weight) if frozen else None
        self.bias, self.packed = bias, fixed.weight if fixed and fixed.prepacked else None
        self.plain = weight if self.packed is None or weight.dtype == torch.float32 else None

    def __call__(self, x: Tensor, gelu: bool = False, plus: Tensor | None = None) -> Tensor:
        if self.plain is not None and (self.packed is None or x.shape[0] >= _TYPICAL_ROWS):
            y = F.linear(x, self.plain, self.bias)
            return F.gelu(y) if gelu else y if plus is None else y + plus
        product = torch.ops.mkldnn._linear_pointwise
        if plus is not None:
            return product.binary(x, plus, self.packed, self.bias, "add")
        return product.default(x, self.packed, self.bias, "gelu" if gelu else "none", [], "none")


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
