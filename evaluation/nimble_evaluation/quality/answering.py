"""One model's answers to one set, and what else can be learned only while it is loaded."""

import json
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from nimble_core import ParallelScorer
from nimble_core.calibration import DriftMonitor
from nimble_core.combining import part_logits
from nimble_core.labelled import Example, text_digest
from nimble_core.labelled.examples import chosen_tags
from nimble_core.labelled.labels import label_text
from nimble_core.labelled.scoring import check_examples, score_examples
from nimble_core.labelled.units import unit_numbers
from nimble_core.parts import tag_parts
from nimble_core.questions import Question
from nimble_core.schema import schema_of
from nimble_core.scorer import Result
from nimble_core.seen import read_seen, unpack_digests
from nimble_evaluation.quality.saved import COLUMNS, Run

_SHOWN_CHARACTERS = 400
_REORDERED_ROWS, _ORDERS = 200, 4
_LONE_ROWS, _FEWEST_LONE_ROWS, _LONE_SECONDS = 30, 5, 5.0


def answer_set(
    scorer: ParallelScorer, examples: list[Example], names: dict[str, str], on_progress: Callable[[int, int], None]
) -> Run:
    """`names` holds those of the `set` and the `model`."""
    check_examples(scorer, examples)
    sample = random.Random(0).sample(range(len(examples)), min(len(examples), _REORDERED_ROWS))
    drift = DriftMonitor(scorer.calibration.stored) if scorer.calibration else None
    answers: list[list[dict[str, Any]]] = [[] for _ in examples]
    cut = 0
    started = time.perf_counter()
    for done, (place, result) in enumerate(score_examples(scorer, examples), 1):
        answers[place] = list(_answers(examples[place], result))
        cut += "truncated" in result
        if drift:
            drift.add(result)
        on_progress(done, len(examples))
    seconds = time.perf_counter() - started
    _mark_flips(scorer, [examples[place] for place in sample], [answers[place] for place in sample])

    warnings = _seen_warnings(scorer, examples)
    warnings += [f"{cut:,} of {len(examples):,} texts were cut."] * bool(cut)
    if drift and (changed := drift.report().changed):
        warnings.append(f"The rows differ from the calibration data in {' and '.join(changed[:3])}.")
    if scorer.calibration and all(row.questions == examples[0].questions for row in examples):
        warnings += scorer.calibration.unfitted(scorer.compile(examples[0].questions))
    lone = _lone_seconds(scorer, [examples[place] for place in sample[:_LONE_ROWS]])
    facts = {**names, "rows": len(examples), "seconds": seconds, "lone_seconds": lone, "warnings": warnings}
    rows = [
        answer | names | {"unit": unit}
        for own, unit in zip(answers, unit_numbers(examples).tolist(), strict=True)
        for answer in own
    ]
    return Run(facts, pa.Table.from_pylist(rows, COLUMNS))


def _answers(example: Example, result: Result) -> Iterator[dict[str, Any]]:
    cells = {name: label_text(cell)[:_SHOWN_CHARACTERS] for name, cell in example.columns.items()}
    text = example.text[:_SHOWN_CHARACTERS] + "…" * (len(example.text) > _SHOWN_CHARACTERS)
    where = example.where.encode(errors="replace").decode()
    row = {"where": where.rpartition(", ")[2], "group": example.group, "text": text, "columns": json.dumps(cells)}
    for question in example.questions:
        if question.kind == "multi":
            yield from (row | answer for answer in _tag_answers(example, question, result["fields"][question.name]))
        elif label := example.labels.get(question.name):
            field, values = result["fields"][question.name], [choice.value for choice in question.choices]
            yield row | {
                "field": question.name,
                "type": question.kind,
                "choices": [choice.label for choice in question.choices],
                "logits": np.fromiter(field["logits"].values(), float),
                "scores": np.fromiter(field["scores"].values(), float),
                "soft": label.soft,
                "label": label.choice,
                "answer": values.index(field["value"]),
                "accepted": field.get("accepted"),
                "in_set": values[label.choice] in field["set"] if "set" in field else None,
                "set_size": len(field["set"]) if "set" in field else None,
            }


def _tag_answers(example: Example, question: Question, field: Result) -> Iterator[dict[str, Any]]:
    """A yes or no for each choice of a multi field. The first also holds the verdicts on the whole set."""
    parts = list(tag_parts(question))
    truth = chosen_tags(example, parts)
    whole = {} if truth is None else {"whole": truth == field["value"], "accepted": field.get("accepted")}
    for part, choice in zip(parts, question.choices, strict=True):
        if label := example.labels.get(part.name):
            score = field["scores"][choice.key]
            yield whole | {
                "field": part.name,
                "type": "multi",
                "choices": ["false", "true"],
                "logits": part_logits(part, field),
                "scores": [1 - score, score],
                "soft": label.soft,
                "label": label.choice,
                "answer": int(choice.value in field["value"]),
            }
            whole = {}


def _mark_flips(scorer: ParallelScorer, examples: list[Example], answers: list[list[dict[str, Any]]]) -> None:
    """Ask again with each enum's choices in another order, and note in `answers` whether the top logit moved."""
    reordered = cache(lambda questions, seed: tuple(_reordered(question, seed) for question in questions))
    asked = [
        (replace(example, questions=reordered(example.questions, place % _ORDERS)), own)
        for place, (example, own) in enumerate(zip(examples, answers, strict=True))
        if any(answer["type"] == "enum" for answer in own)
    ]
    for place, result in score_examples(scorer, [example for example, _ in asked]):
        for answer in asked[place][1]:
            if answer["type"] == "enum" and "error" not in result:  # another order can be a token too long
                logits = result["fields"][answer["field"]]["logits"]
                answer["flipped"] = max(logits, key=logits.get) != answer["choices"][answer["logits"].argmax()]


def _reordered(question: Question, seed: int) -> Question:
    choices = tuple(random.Random(seed).sample(question.choices, len(question.choices)))
    choices = choices[::-1] if choices == question.choices else choices
    return replace(question, choices=choices) if question.kind == "enum" else question


def _lone_seconds(scorer: ParallelScorer, examples: list[Example]) -> list[float]:
    seconds: list[float] = []
    scorer.clear_cache()
    for example in examples:
        if len(seconds) >= _FEWEST_LONE_ROWS and sum(seconds) > _LONE_SECONDS:
            break
        seconds.append(scorer.score(example.text, schema_of(example.questions))["metrics"]["total_seconds"])
    return seconds


def _seen_warnings(scorer: ParallelScorer, examples: list[Example]) -> list[str]:
    seen = read_seen(*(stage.checkpoint.folder for stage in (scorer, *scorer.later)))
    used = {
        "were in the model's training data": seen.training,
        "were used to validate or calibrate the model": seen.validation
        | unpack_digests(scorer.calibration.stored.texts if scorer.calibration else ""),
    }
    digests = [text_digest(example.text) for example in examples]
    counts = {how: sum(digest in own for digest in digests) for how, own in used.items()}
    return [f"{n:,} of {len(examples):,} rows {how}, which flatters these figures." for how, n in counts.items() if n]
