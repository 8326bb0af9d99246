"""How a report's figures are named and written, in the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

# A metric's title, and the format of its numbers
METRICS = {
    "accuracy": ("Accuracy", ".1%"),
    "macro_f1": ("Macro-F1", ".3f"),
    "log_loss": ("Log loss", ".3f"),
    "brier": ("Brier", ".3f"),
    "ece": ("ECE", ".3f"),
    "ordinal_error": ("Ordinal error", ".2f"),
    "pair_accuracy": ("Whole pairs right", ".1%"),
    "whole_sets": ("Whole sets right", ".1%"),
    "risk_coverage_area": ("Risk-coverage area", ".3f"),
    "flip_rate": ("Flip rate", ".1%"),
    "accepted": ("Accepted", ".1%"),
    "accepted_error": ("Wrong if accepted", ".1%"),
    "set_coverage": ("Set coverage", ".1%"),
    "set_size": ("Set size", ".2f"),
    "latency_ms": ("Latency, ms", ".0f"),
}


def figure(name: str, metrics: Mapping[str, Any]) -> tuple[str, str]:
    """Write a metric's value and its interval; nothing if it does not apply."""
    if name not in metrics:
        return "", ""
    value, low, high = (format(metrics[name][key], METRICS[name][1]) for key in ("value", "low", "high"))
    return value, f"{low.rstrip('%')} to {high.rstrip('%')}"


def comparison(found: Mapping[str, Any]) -> str:
    parts = []
    for name, scale, digits, unit in (("accuracy", 100, 1, " points"), ("log_loss", 1, 3, "")):
        value, low, high = (f"{scale * found[name]['difference'][key]:+.{digits}f}" for key in ("value", "low", "high"))
        parts.append(f"{METRICS[name][0].lower()} {value}{unit} ({low} to {high}, p = {found[name]['p_value']:.2g})")
    return f"{found['model']} against {found['against']}: {'; '.join(parts)}."
