"""Nimble: typed decisions with probabilities, read from a language model's logits."""

from nimble_core.cuda_scorer import CudaCandidateScorer
from nimble_core.errors import InputError, ModelError, NimbleError, SchemaError
from nimble_core.schema import read_schema
from nimble_core.scorer import ParallelScorer, Prompt
from nimble_core.typed import Decision

__all__ = [
    "CudaCandidateScorer",
    "Decision",
    "InputError",
    "ModelError",
    "NimbleError",
    "ParallelScorer",
    "Prompt",
    "SchemaError",
    "read_schema",
]
