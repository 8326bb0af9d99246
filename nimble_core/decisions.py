"""From a field's logits to its answer and probabilities."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from nimble_core.codes import log_softmax
from nimble_core.errors import ModelError
from nimble_core.schema import Question


def decide(
    question: Question, logits: list[float], temperature: float, offsets: Sequence[float] = ()
) -> dict[str, Any]:
    """Return the part of a result that describes one field."""
    if not all(map(math.isfinite, logits)):
        raise ModelError(f"Field {question.name!r}: the model gave a logit that is not finite. Check its weights.")
    top = max(logits)
    scaled = [(logit - top) / temperature + offset for logit, offset in zip_longest(logits, offsets, fillvalue=0.0)]
    scores = [math.exp(step) for step in log_softmax(scaled)]
    best = scaled.index(max(scaled))
    keys = [choice.key for choice in question.choices]
    answer = {
        "value": question.choices[best].value,
        "probability": scores[best],
        "scores": dict(zip(keys, scores, strict=True)),
        "logits": dict(zip(keys, logits, strict=True)),
    }
    if question.kind == "score":
        expected = math.fsum(level * score for level, score in enumerate(scores))
        variance = math.fsum((level - expected) ** 2 * score for level, score in enumerate(scores))
        answer |= {"expected": expected, "std": math.sqrt(variance)}
    return answer
