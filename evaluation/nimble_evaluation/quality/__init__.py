"""How good a model's answers are, with intervals, beside baselines and other models."""

from nimble_evaluation.quality.evaluating import evaluate, redraw

__all__ = ["evaluate", "redraw"]
