"""Probes: a few fixed prompts whose probabilities show whether two copies of a model still behave alike."""

import math
from collections.abc import Sequence
from itertools import chain

from nimble_core.backend import Backend
from nimble_core.codes import log_softmax
from nimble_core.compilers import compile_schema
from nimble_core.layouts import PromptFormat
from nimble_core.schema import Schema, parse_schema
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout

TOLERANCE = 0.05
PROBES_A_TEXT = 2  # of its readouts, where probes are stored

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


def probe_readouts(tokenizer: Tokenizer, form: PromptFormat, schema: Schema | None, limit: int) -> list[list[Readout]]:
    """Return each probe text's readouts, for `schema` or else for two questions that suit any general model."""
    compiled = compile_schema(tokenizer, form, parse_schema(schema or _SCHEMA), limit)
    return [list(chain(*compiled.readouts(compiled.body(text, truncate=True)))) for text in _TEXTS]


def probe(backend: Backend, readouts: Sequence[Readout]) -> list[list[float]]:
    """Return the candidates' probabilities, computed apart from anything cached."""
    return [[math.exp(step) for step in log_softmax(one.logits)] for one in backend.read(readouts, cache=False)]


def largest_gap(before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]) -> float:
    gaps = (abs(a - b) for left, right in zip(before, after, strict=True) for a, b in zip(left, right, strict=True))
    return max((1.0 if math.isnan(gap) else gap for gap in gaps), default=0.0)
