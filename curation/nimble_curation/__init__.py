"""Contrastive data: pairs of texts that differ in one fact, so that the right answer flips."""

from nimble_curation.curating import curate, replay
from nimble_curation.verifying import verify_dataset

__all__ = ["curate", "replay", "verify_dataset"]
