"""From the answers to a field's parts (parts.py) to its own."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from nimble_core.compiled import Compiled
from nimble_core.decisions import describe
from nimble_core.dependencies import linked_names, parents_first
from nimble_core.questions import Question

Answer = dict[str, Any]

EVEN_THRESHOLD = 0.5


def combine(compiled: Compiled, of_parts: Iterable[Answer]) -> dict[str, Answer]:
    questions, of_parts = compiled.questions, iter(of_parts)
    answers = {name: list(islice(of_parts, len(parts))) for name, parts in compiled.parts.items()}
    linked = linked_names(questions)
    together = _together({q.name: q for q in questions if q.name in linked}, answers) if linked else {}
    return {
        q.name: _tags(q, answers[q.name]) if q.kind == "multi" else together.get(q.name) or answers[q.name][0]
        for q in questions
    }


def part_logits(part: Question, field: Answer) -> list[float]:
    """Find a part's logits again in its field's answer."""
    if part.tag:
        return [0.0, field["logits"][part.tag.key]]
    logits = (field["given"][part.given[1].key] if part.given else field)["logits"]
    return [logits[choice.key] for choice in part.choices]


def _tags(question: Question, answers: Sequence[Answer]) -> Answer:
    by_key = {choice.key: answer for choice, answer in zip(question.choices, answers, strict=True)}
    scores = {key: answer["scores"]["true"] for key, answer in by_key.items()}
    thresholds = {key: answer.get("chosen_from", EVEN_THRESHOLD) for key, answer in by_key.items()}
    chosen = {key: scores[key] >= thresholds[key] for key in by_key}
    return {
        "value": [choice.value for choice in question.choices if chosen[choice.key]],
        "probability": math.prod(sorted(by_key[key]["scores"][str(chosen[key]).lower()] for key in by_key)),
        "scores": scores,
        "logits": {key: answer["logits"]["true"] - answer["logits"]["false"] for key, answer in by_key.items()},
        "thresholds": thresholds,
    }


def _together(linked: dict[str, Question], answers: Mapping[str, Sequence[Answer]]) -> dict[str, Answer]:
    """Find the likeliest combination in each tree of fields, and each field's marginal probabilities."""
    order = parents_first({name: question.parent for name, question in linked.items()})
    given = {  # by the parent's key; a root has the one key ""
        name: dict(zip([c.key for c in linked[q.parent].choices] if q.parent else [""], answers[name], strict=True))
        for name, q in linked.items()
    }
    below = {name: dict.fromkeys((choice.key for choice in q.choices), 0.0) for name, q in linked.items()}
    best: dict[str, dict[str, tuple[float, str]]] = {}  # the top log-probability from a field down, and its own key
    for name in reversed(order):
        best[name] = {
            above: max((_log(score) + below[name][key], key) for key, score in answer["scores"].items())
            for above, answer in given[name].items()
        }
        if parent := linked[name].parent:
            for above, (total, _) in best[name].items():
                below[parent][above] += total

    keys: dict[str, str] = {}
    found: dict[str, Answer] = {}
    for name in order:
        question, parent = linked[name], linked[name].parent
        weights = found[parent]["scores"] if parent else {"": 1.0}
        terms: dict[str, list[float]] = {choice.key: [] for choice in question.choices}
        for above, answer in given[name].items():
            for key, score in answer["scores"].items():
                terms[key].append(weights[above] * score)
        scores = [min(math.fsum(own), 1.0) for own in terms.values()]
        total, keys[name] = best[name][keys[parent] if parent else ""]
        logits = list(map(_log, scores)) if parent else list(given[name][""]["logits"].values())
        found[name] = describe(question, logits, scores, list(terms).index(keys[name]))
        found[name]["joint_probability"] = found[parent]["joint_probability"] if parent else math.exp(total)
        if parent:
            kept = ("scores", "logits")
            found[name]["given"] = {above: {key: one[key] for key in kept} for above, one in given[name].items()}
    return found


def _log(probability: float) -> float:
    return math.log(max(probability, sys.float_info.min))
