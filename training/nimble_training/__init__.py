"""Making checkpoints."""

from nimble_training.merge import merge_adapter
from nimble_training.merge_check import MergeCheck

__all__ = ["MergeCheck", "merge_adapter"]
