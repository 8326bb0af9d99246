"""From a question's logits to its answer and probabilities."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from nimble_core.codes import log_softmax
from nimble_core.errors import ModelError
from nimble_core.questions import Question

_SURE_FROM = 2 / 3  # twice as likely as all the other choices together


def decide(
    question: Question, logits: list[float], temperature: float, offsets: Sequence[float] = ()
) -> dict[str, Any]:
    """Return the part of a result that describes one field."""
    if not all(map(math.isfinite, logits)):
        raise ModelError(f"Field {question.field!r}: the model gave a logit that is not finite. Check its weights.")
    top = max(logits)
    scaled = [(logit - top) / temperature + offset for logit, offset in zip_longest(logits, offsets, fillvalue=0.0)]
    best = scaled.index(highest := max(scaled))
    if question.kind == "enum" and scaled.count(highest) > 1:  # so that not even a tie goes by the order
        best = min((choice.key, place) for place, choice in enumerate(question.choices) if scaled[place] == highest)[1]
    return describe(question, logits, [math.exp(step) for step in log_softmax(scaled)], best)


def describe(question: Question, logits: list[float], scores: list[float], chosen: int) -> dict[str, Any]:
    keys = [choice.key for choice in question.choices]
    answer = {
        "value": question.choices[chosen].value,
        "probability": scores[chosen],
        "scores": dict(zip(keys, scores, strict=True)),
        "logits": dict(zip(keys, logits, strict=True)),
    }
    if question.kind == "score":
        expected = math.fsum(int(key) * score for key, score in zip(keys, scores, strict=True))
        variance = math.fsum((int(key) - expected) ** 2 * score for key, score in zip(keys, scores, strict=True))
        answer |= {"expected": expected, "std": math.sqrt(variance)}
    if none := question.none:
        answer |= {
            "none_label": none.key,
            "none_probability": scores[keys.index(none.key)],
            "unsure": scores[chosen] < _SURE_FROM,
        }
    return answer
