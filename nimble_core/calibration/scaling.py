"""Temperature and offsets. Shapes: N rows, K choices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logit

FEWEST_UNITS = 10  # with fewer, cross-validation says nothing

_LEAST_NONE_SHARE = 0.03  # the most that cost under half a point of accuracy on CLINC150's held-out training rows
_FOLDS = 5
_FEWEST_ERRORS, _PLENTY_UNITS = 5, 100
_LOG_SCALES = (-5.0, 3.0)


class Scaling(NamedTuple):
    temperature: float
    offsets: tuple[float, ...] | None = None


def log_probabilities(logits: np.ndarray, temperature: float, offsets: Sequence[float] | None = None) -> np.ndarray:
    return log_softmax(logits / temperature + (0 if offsets is None else np.asarray(offsets)), -1)


def log_losses(logits: np.ndarray, shares: np.ndarray, scaling: Scaling) -> np.ndarray:
    return -(shares * log_probabilities(logits, *scaling)).sum(1)


def fit_scaling(logits: np.ndarray, shares: np.ndarray, units: np.ndarray, own: float, offsets: bool = True) -> Scaling:
    """Return the best by cross-validation of: the model's `own` temperature, a fitted one, and one with offsets.

    Offsets learn how common each choice is, which may change, so they must win by a standard error.
    """
    distinct, numbers = np.unique(units, return_inverse=True)
    # On a few rows that are nearly all right, more confidence always wins, until the first new error.
    # Nor can any number of rows say much of a choice that they hardly ever have, such as a rare tag.
    errors, rarer = (logits.argmax(1) != shares.argmax(1)).sum(), len(shares) - shares.sum(0).max()
    is_little = len(distinct) < _PLENTY_UNITS or rarer < _FEWEST_ERRORS
    if len(distinct) < FEWEST_UNITS or (errors < _FEWEST_ERRORS and is_little):
        return Scaling(own)
    folds = np.random.default_rng(0).permutation(len(distinct))[numbers] % _FOLDS
    best, least = None, log_losses(logits, shares, Scaling(own))
    for with_offsets in (False, True)[: 1 + offsets]:
        losses = np.empty(len(logits))
        for held in (folds == fold for fold in range(_FOLDS)):
            scaling = _minimise(logits[~held], shares[~held], own, with_offsets)
            losses[held] = log_losses(logits[held], shares[held], scaling)
        gains = np.bincount(numbers, least - losses)
        if gains.mean() > with_offsets * gains.std(ddof=1) / len(gains) ** 0.5:
            best, least = with_offsets, losses
    return Scaling(own) if best is None else _minimise(logits, shares, own, best)


def with_room_for_none(scaling: Scaling, shares: np.ndarray, none: int) -> Scaling:
    """Shift fitted offsets to a floor on the share of texts that no choice fits. Labelled sets hold few."""
    share = (shares[:, none].sum() + 1) / (len(shares) + 2)
    if scaling.offsets is None or share >= _LEAST_NONE_SHARE:
        return scaling
    lift = float(logit(_LEAST_NONE_SHARE) - logit(share))
    return scaling._replace(offsets=tuple(one + lift * (place == none) for place, one in enumerate(scaling.offsets)))


def _minimise(logits: np.ndarray, shares: np.ndarray, own: float, with_offsets: bool) -> Scaling:
    """Find the likeliest log-scale and offsets under a standard normal prior, which keeps a few rows from going far."""
    centred = (logits - logits.max(1, keepdims=True)) / own

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = centred * np.exp(point[0])
        log_p = log_softmax(scaled + point[1:] if with_offsets else scaled, 1)
        slopes = np.exp(log_p) - shares
        gradient = np.array([(slopes * scaled).sum(), *(slopes.sum(0) if with_offsets else ())])
        return (point @ point / 2 - (shares * log_p).sum()) / len(logits), (gradient + point) / len(logits)

    bounds = [_LOG_SCALES, *[(None, None)] * (logits.shape[1] * with_offsets)]
    point = minimize(loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
    return Scaling(own / float(np.exp(point[0])), tuple(point[1:].tolist()) or None)
