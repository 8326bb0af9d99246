"""Scoring on a Ray cluster."""

from nimble_app.cluster.connecting import connected
from nimble_app.cluster.datasets import score_dataset, score_parquet

__all__ = ["connected", "score_dataset", "score_parquet"]
