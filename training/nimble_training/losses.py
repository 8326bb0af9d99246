"""Losses on a batch of answers. Each takes log-probabilities and gives one number for each answer."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

ABSENT = -1e4  # the log-probability of the places that pad a question to the widest: 0 once raised, but never NaN

_SMOOTHING = 0.1
_FOCUS = 2
_NOISE, _DRAWS = 0.5, 8
_NONE_WEIGHT = 0.5  # from 2/3, none would win over two choices that are equally right


class Targets(NamedTuple):
    """N answers, each padded to K choices."""

    shares: Tensor  # [N, K]
    real: Tensor  # [N, K] 1 for a choice, 0 for padding
    ordered: Tensor  # [N] 1 for a score
    weights: Tensor  # [N]
    none: Tensor  # [N, K] 1 for the choice that says that no other fits


def cross_entropy(log_p: Tensor, targets: Targets) -> Tensor:
    return -(targets.shares * log_p).sum(-1)


def label_smoothing(log_p: Tensor, targets: Targets) -> Tensor:
    even = targets.real / targets.real.sum(-1, keepdim=True)
    return cross_entropy(log_p, targets._replace(shares=targets.shares.lerp(even, _SMOOTHING)))


def focal(log_p: Tensor, targets: Targets) -> Tensor:
    return cross_entropy((1 - log_p.exp()) ** _FOCUS * log_p, targets)


def brier(log_p: Tensor, targets: Targets) -> Tensor:
    return (log_p.exp() - targets.shares).square().sum(-1)


def composite(log_p: Tensor, targets: Targets) -> Tensor:
    """The log and spherical scores, and for ordered levels the ranked probability score. Each is proper."""
    p = log_p.exp()
    spherical = 1 - (targets.shares * p).sum(-1) / p.norm(dim=-1)
    ranked = (p - targets.shares).cumsum(-1).square().sum(-1) / (targets.real.sum(-1) - 1)
    return cross_entropy(log_p, targets) + spherical + targets.ordered * ranked


def rlcd(log_p: Tensor, targets: Targets) -> Tensor:
    """A policy gradient. An action is the logits plus Gaussian noise, and its reward the composite score."""
    with torch.no_grad():
        noise = torch.randn(_DRAWS, *log_p.shape, device=log_p.device) * targets.real
        costs = composite((log_p + _NOISE * noise).log_softmax(-1), targets)  # [draws, N]
        excess = (costs - costs.mean(0)) * _DRAWS / (_DRAWS - 1)  # over the mean of the other draws
        slope = (excess[..., None] * noise).mean(0) / _NOISE
    return costs.mean(0) + (slope * (log_p - log_p.detach())).sum(-1)


def none_as_runner_up(log_p: Tensor, targets: Targets) -> Tensor:
    """Added to any loss: with the right choices taken away, none of the others fits.

    So every row teaches where "none" stands, and it wins on a text that is like no choice, though few rows are such.
    """
    taken = (targets.shares > 0) & (targets.none == 0)
    return -_NONE_WEIGHT * (targets.none * log_p.masked_fill(taken, ABSENT).log_softmax(-1)).sum(-1)


LOSS_FUNCTIONS: dict[str, Callable[[Tensor, Targets], Tensor]] = {
    "cross-entropy": cross_entropy,
    "label-smoothing": label_smoothing,
    "focal": focal,
    "brier": brier,
    "composite": composite,
    "rlcd": rlcd,
}
