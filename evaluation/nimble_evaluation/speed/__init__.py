"""The speed benchmark: Nimble beside other engines, on the same tokens, in one run."""

from nimble_evaluation.speed.benchmark import bench
from nimble_evaluation.speed.random_model import write_random_model

__all__ = ["bench", "write_random_model"]
