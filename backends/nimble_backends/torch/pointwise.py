"""The steps between matrix products. They compute in float32, and on a GPU each is compiled into one kernel."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@functools.cache
def has_triton() -> bool:
    return find_spec("triton") is not None


def fused[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` when it is first given bfloat16 on a GPU. On a CPU compiling gains nothing."""
    compiled = functools.cache(lambda: torch.compile(function))

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        first = args[0]
        assert isinstance(first, Tensor)
        if not (first.is_cuda and first.dtype == torch.bfloat16 and has_triton()):
            return function(*args, **kwargs)
        for tensor in args:  # one kernel for any number of tokens; weights are the arguments of one dimension
            if isinstance(tensor, Tensor) and tensor.dim() > 1:
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled()(*args, **kwargs)

    return call


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    x = x.float()
    return (x * inverse_length(x, eps * len(weight))).mul_(weight * len(weight) ** 0.5)


def inverse_length(x: Tensor, eps: float) -> Tensor:
    """Return 1 / sqrt(|x|² + eps) in one pass over x. On a CPU, `F.rms_norm` makes a tensor of the squares."""
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return (length * length).add_(eps).rsqrt_()


def add_and_norm(update: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return the new residual, in float32, and its norm, in the dtype of `update`."""
    return (_AddAndNorm.apply if update.requires_grad else _add_and_norm)(update, residual, weight, eps)


@fused
def _add_and_norm(update: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    residual = update.to(torch.float32, copy=True).add_(residual)
    return residual, rms_norm(residual, weight, eps).to(update.dtype)


class _AddAndNorm(torch.autograd.Function):
    """Its gradient takes a third of the passes over memory that autograd's would."""

    @staticmethod
    def forward(ctx: Any, update: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        residual, normed = _add_and_norm(update, residual, weight, eps)
        ctx.save_for_backward(residual, weight)
        ctx.eps = eps
        return residual, normed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (residual, weight), (direct, normed) = ctx.saved_tensors, grads
        inverse = inverse_length(residual, ctx.eps * len(weight))
        grad = normed.to(torch.float32, copy=True).mul_(weight * len(weight) ** 0.5)
        along = torch.linalg.vecdot(grad, residual)[:, None].mul_(inverse**3)
        grad = torch.addcmul(direct, grad, inverse, out=grad).addcmul_(residual, along, value=-1)
        return grad.to(normed.dtype), grad, None, None


@fused
def gate(both: Tensor, activation: str) -> Tensor:
    opening, value = both.chunk(2, -1)
    return (F.silu(opening) if activation == "silu" else F.gelu(opening, approximate="tanh")) * value


def rotate(x: Tensor, cos: Tensor, sin: Tensor, norm: Tensor | None, eps: float) -> Tensor:
    """Apply the head norm and RoPE to x [T, H, d]. cos [T, 1, d] also scales the part that sin [T, 1, r] leaves."""
    if not x.requires_grad:
        return _rotate(x, cos, sin, norm, eps)
    return _Rotation.apply(x if norm is None else rms_norm(x, norm, eps), cos, sin).to(x.dtype)


class _Rotation(torch.autograd.Function):
    """A rotation's gradient is the rotation back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotate(x, cos, sin, None, 0.0)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _rotate(grads[0], cos, -sin, None, 0.0), None, None


@fused
def _rotate(x: Tensor, cos: Tensor, sin: Tensor, norm: Tensor | None, eps: float) -> Tensor:
    heads = x.to(torch.float32, copy=True)  # the only large tensor made: the rest is done in place
    if norm is not None:
        heads.mul_(inverse_length(heads, eps * len(norm))).mul_(norm * len(norm) ** 0.5)
    size = sin.shape[-1]
    turned = heads[..., :size].roll(size // 2, -1)
    heads.mul_(cos)[..., :size].addcmul_(turned, sin)
    return heads.to(x.dtype)
