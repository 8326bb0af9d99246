"""The steps between matrix products. They compute in float32, and on a GPU each is compiled into one kernel."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import ParamSpec, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")


@functools.cache
def has_triton() -> bool:
    return find_spec("triton") is not None


def fused(function: Callable[P, R]) -> Callable[P, R]:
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


@fused
def add_and_norm(update: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return the new residual, in float32, and its norm, in the dtype of `update`, which is used up."""
    residual = update.float().add_(residual)
    return residual, rms_norm(residual, weight, eps).to(update.dtype)


@fused
def gate(both: Tensor, activation: str) -> Tensor:
    opening, value = both.chunk(2, -1)
    return (F.silu(opening) if activation == "silu" else F.gelu(opening, approximate="tanh")).mul_(value)


@fused
def rotate(x: Tensor, cos: Tensor, sin: Tensor, norm: Tensor | None, eps: float) -> Tensor:
    """Apply the head norm and RoPE to x [T, H, d]. cos [T, 1, d] also scales the part that sin [T, 1, r] leaves."""
    heads = x.to(torch.float32, copy=True)  # the only large tensor made: the rest is done in place
    if norm is not None:
        heads.mul_(inverse_length(heads, eps * len(norm))).mul_(norm * len(norm) ** 0.5)
    size = sin.shape[-1]
    turned = heads[..., :size].roll(size // 2, -1)
    heads.mul_(cos)[..., :size].addcmul_(turned, sin)
    return heads.to(x.dtype)
