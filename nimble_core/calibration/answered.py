"""A model's answers to labelled rows, gathered into one table for each question."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nimble_core.calibration.applying import Calibrator
from nimble_core.calibration.fitting import Rows
from nimble_core.calibration.stored import Fit
from nimble_core.combining import Answer, part_logits
from nimble_core.compiled import Compiled
from nimble_core.dependencies import linked_names
from nimble_core.labelled import Example, Label
from nimble_core.labelled.examples import chosen_tags, part_label
from nimble_core.questions import Choice, Question
from nimble_core.scorer import ParallelScorer, Result

_RIGHT_OR_NOT = (Choice("right", True, "right"), Choice("wrong", False, "wrong"))


@dataclass(frozen=True, slots=True)
class Table:
    question: Question
    prompt: str
    part_of: str | None
    rows: Rows

    def named(self, fit: Fit) -> Fit:
        keys = tuple(choice.key for choice in self.question.choices)
        names = {"name": self.question.name, "part_of": self.part_of, "prompt": self.prompt, "choices": keys}
        return fit.model_copy(update=names)


class _Tables:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str], tuple[Question, list[tuple[int, np.ndarray, Label, int]]]] = {}
        self.part_of: dict[tuple[str, str], str | None] = {}

    def add(
        self, question: Question, prompt: str, place: int, logits: list[float], label: Label, chosen: int = -1
    ) -> None:
        """Rows that list a question's choices in another order than its first row did are put in that order."""
        first, answers = self._found.setdefault((question.name, prompt), (question, []))
        if question is not first:
            places = {choice.key: place for place, choice in enumerate(question.choices)}
            order = [places[choice.key] for choice in first.choices]
            logits, label = [logits[one] for one in order], label.moved(question, first)
            chosen = chosen if chosen < 0 else order.index(chosen)
        answers.append((place, np.array(logits), label, chosen))

    def finish(self, by_row: Sequence[np.ndarray]) -> list[Table]:
        tables = []
        for key, (question, answers) in self._found.items():
            places, logits, labels, chosen = zip(*answers, strict=True)
            shares = np.array([label.shares(len(logits[0])) for label in labels])
            units, for_fit, familiar = (column[list(places)] for column in by_row)
            right = np.array([label.choice for label in labels])
            rows = Rows(np.array(logits), right, shares, units, for_fit, familiar, np.array(chosen))
            tables.append(Table(question, key[1], self.part_of.get(key), rows))
        return tables


class Answered:
    def __init__(self, scorer: ParallelScorer, rows: Sequence[Example], keep: bool) -> None:
        """The logits of rows with multi or linked fields are kept for `again`, and with `keep` those of all."""
        self._rows, self._parts, self._keep = rows, _Tables(), keep
        self._compile = lru_cache(1)(lambda place: scorer.compile(rows[place].questions))
        self._first: dict[int, int] = {}  # a row with each schema, which is quicker to look up than the schema
        self._kept: list[tuple[int, Compiled, list[np.ndarray], str | None]] = []

    def add(self, place: int, result: Result, doubt: str | None) -> None:
        row = self._rows[place]
        compiled = self._compile(self._first.setdefault(id(row.questions), place))
        logits = [part_logits(field.question, result["fields"][field.question.field]) for field in compiled.fields]
        composite = _composite(compiled)
        for field, prompt, own in zip(compiled.fields, compiled.digests, logits, strict=True):
            if label := part_label(row, part := field.question):
                self._parts.add(part, prompt, place, own, label)
                self._parts.part_of[part.name, prompt] = part.field if part.field in composite else None
        if composite or self._keep:
            self._kept.append((place, compiled, list(map(np.array, logits)), doubt))

    def again(self, calibrator: Calibrator) -> Iterator[tuple[int, Compiled, dict[str, Answer]]]:
        """Yield each kept row's fields as a scorer with this calibration would give them."""
        for place, compiled, logits, doubt in self._kept:
            yield place, compiled, calibrator.answers(compiled, [own.tolist() for own in logits], doubt)

    def of_parts(self, *by_row: np.ndarray) -> list[Table]:
        """`by_row` holds each row's unit, whether it is for the fit, and whether it is familiar."""
        return self._parts.finish(by_row)

    def of_wholes(self, calibrator: Calibrator, *by_row: np.ndarray) -> list[Table]:
        """The same for multi and linked fields, as they are answered once their parts are scaled."""
        tables = _Tables()
        judged: dict[str, Question] = {}
        for place, compiled, fields in self.again(calibrator):
            row, composite = self._rows[place], _composite(compiled)
            for question in (question for question in compiled.questions if question.name in composite):
                name, answer = question.name, fields[question.name]
                prompt = compiled.field_digests[name]
                if question.kind == "multi" and (truth := chosen_tags(row, compiled.parts[name])) is not None:
                    whole = judged.setdefault(name, Question(name, "multi", name, _RIGHT_OR_NOT))
                    shares = [answer["probability"], 1 - answer["probability"]]
                    tables.add(whole, prompt, place, _logs(shares), Label(int(truth != answer["value"])), 0)
                elif label := row.labels.get(name):
                    tables.add(
                        question, prompt, place, _logs([*answer["scores"].values()]), label, _place(question, answer)
                    )
        return tables.finish(by_row)


def _composite(compiled: Compiled) -> set[str]:
    return linked_names(compiled.questions) | {one.name for one in compiled.questions if one.kind == "multi"}


def _logs(shares: list[float]) -> list[float]:
    return np.log(np.maximum(shares, sys.float_info.min)).tolist()


def _place(question: Question, answer: Answer) -> int:
    return [choice.value for choice in question.choices].index(answer["value"])
