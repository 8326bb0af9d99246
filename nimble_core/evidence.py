"""Evidence: the sentences whose removal most lowers an answer's probability."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from nimble_core.errors import InputError
from nimble_core.questions import Question

Span = tuple[int, int]

MAX_SENTENCES = 256  # each is one more text to score
USUAL_COUNT = 3

_CLOSERS = "\"'\u201d\u2019)\\]\u300d\u300f\uff09"
_WIDE_STOPS = "\u3002\uff01\uff1f"  # which need no space after them
_END = re.compile(rf"[.!?\u2026\u061f\u0964][{_CLOSERS}]*(?=\s)|[{_WIDE_STOPS}]+[{_CLOSERS}]*|\n")
# A full stop that ends no sentence: after a title, an initial, a short form, or the number of an item in a list
_SHORT_FORM = re.compile(r"(?:\b(?:Mrs?|Ms|Dr|Prof|St|Inc|Ltd|vs|e\.g|i\.e|[A-HJ-Z])|^ *\d{1,3})\.\Z", re.MULTILINE)
_LOOK_BACK = 8


def sentence_count(evidence: object) -> int:
    """Read the option: how many sentences to return for each answer."""
    if not isinstance(evidence, int) or evidence < 0:
        raise InputError(f"evidence must be true, false or a number of sentences, not {evidence!r}.")
    return USUAL_COUNT if evidence is True else int(evidence)


def sentences(text: str) -> list[Span]:
    """Return each sentence's start and end. A line break also ends one."""
    spans: list[Span] = []
    start = 0
    for end in [*(found.end() for found in _END.finditer(text)), None]:
        if end and _SHORT_FORM.search(text, max(end - _LOOK_BACK, 0), end):
            continue
        piece = text[start:end]
        if words := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            spans.append((first, first + len(words)))
        if len(spans) > MAX_SENTENCES:
            raise InputError(f"The text has over {MAX_SENTENCES} sentences, the limit for evidence. Split it.")
        start = end or 0
    return spans


def removals(text: str, spans: Sequence[Span]) -> list[str]:
    """Return the text without each sentence in turn. All that comes before it stays as it is, and so is shared."""
    starts = [start for start, _ in spans]
    shorter = [text[:start] + text[after:] for start, after in pairwise(starts)]
    return [*shorter, text[: spans[-2][1]] if shorter else ""]


def find_evidence(
    question: Question,
    answer: Mapping[str, Any],
    without: Sequence[Mapping[str, Any]],
    text: str,
    spans: Sequence[Span],
    count: int,
) -> list[dict[str, Any]]:
    """`without` holds the field's answer for each of the `removals`. A multi field has evidence for each choice."""
    chosen = answer["value"] if question.kind == "multi" else [answer["value"]]
    found = []
    for choice in (choice for choice in question.choices if choice.value in chosen):
        drops = [answer["scores"][choice.key] - other["scores"][choice.key] for other in without]
        found += [
            {"choice": choice.value, "text": text[start:end], "start": start, "end": end, "drop": drop}
            for drop, (start, end) in sorted(zip(drops, spans, strict=True), key=lambda pair: -pair[0])[:count]
            if drop > 0
        ]
    return found
