"""Making checkpoints."""

from nimble_training.merge import merge_adapter
from nimble_training.merge_check import MergeCheck
from nimble_training.plan import Plan
from nimble_training.recipe import Recipe, read_recipe
from nimble_training.training import train

__all__ = ["MergeCheck", "Plan", "Recipe", "merge_adapter", "read_recipe", "train"]
