"""Measures what saving a merged model did to its scores."""

import math
from dataclasses import dataclass

from nimble_backends.torch.load import load
from nimble_core.backend import BackendOptions
from nimble_core.checkpoint import Checkpoint
from nimble_core.codes import log_softmax
from nimble_core.prompts import CompiledSchema
from nimble_core.schema import parse_schema
from nimble_core.settings import token_limit
from nimble_core.tokenizer import Tokenizer

TOLERANCE = 0.05

_TEXTS = (
    "I was charged twice for one order. Please refund the second payment.",
    "The app crashes when I sign in, and nobody here can work.",
    "Thank you, the parcel came a day early.",
    "Can you tell me more about your plans?",
)
_SCHEMA = {
    "team": {"type": "enum", "description": "Who should handle it?", "choices": ["billing", "shipping", "support"]},
    "urgent": {"type": "boolean", "description": "Is it urgent?"},
}


@dataclass(frozen=True, slots=True)
class MergeCheck:
    gap: float  # the largest difference in any candidate's probability
    readouts: int
    tolerance: float = TOLERANCE

    @property
    def passed(self) -> bool:
        return self.gap <= self.tolerance


def compare(unmerged: Checkpoint, merged: Checkpoint) -> MergeCheck:
    """Score the same probes on both, in float32 so that only the saved weights differ."""
    before, after = _probabilities(unmerged), _probabilities(merged)
    gaps = [abs(a - b) for left, right in zip(before, after, strict=True) for a, b in zip(left, right, strict=True)]
    return MergeCheck(max((1.0 if math.isnan(gap) else gap for gap in gaps), default=0.0), len(before))


def _probabilities(checkpoint: Checkpoint) -> list[list[float]]:
    contract = checkpoint.contract
    questions = parse_schema(contract.schema or _SCHEMA)
    compiled = CompiledSchema(Tokenizer(checkpoint.tokenizer), contract.form, questions, token_limit(checkpoint, None))
    bodies = [compiled.body(text, truncate=True) for text in _TEXTS]
    readouts = [readout for body in bodies for field in compiled.readouts(body) for readout in field]
    readings = load(checkpoint, BackendOptions("cpu", "float32"), streamed=True).read(readouts)
    return [[math.exp(step) for step in log_softmax(reading.logits)] for reading in readings]
