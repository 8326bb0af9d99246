"""Labelled rows as readouts, by the compiler that scoring uses, and their logits as each choice's log-probability."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch import Tensor

from nimble_core.compiled import Asked
from nimble_core.compilers import compile_schema
from nimble_core.labelled import Example, Label
from nimble_core.labelled.examples import check_rows, part_label, where
from nimble_core.layouts import PromptFormat
from nimble_core.prompts import Field
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout, Tokens
from nimble_training.losses import ABSENT, Targets


@dataclass(slots=True)
class Piece:
    """The rows that go forward and backward together. An answer is one labelled field of one row."""

    readouts: list[Readout] = field(default_factory=list)  # each answer's, in turn
    answers: list[tuple[Asked, Label, float]] = field(default_factory=list)

    def distinct_readouts(self) -> list[Readout]:
        """Leave out those that differ only in their candidates, as the parts of a multi field do."""
        return list({readout.parts: readout for readout in self.readouts}.values())

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct candidate tokens, and [readouts, widest] each one's place among them, or -1."""
        sizes = np.array([len(readout.candidates) for readout in self.readouts])
        flat = np.fromiter(chain.from_iterable(readout.candidates for readout in self.readouts), np.int64)
        tokens, inverse = np.unique(flat, return_inverse=True)
        places = np.full((len(sizes), sizes.max()), -1)
        places[np.arange(sizes.max()) < sizes[:, None]] = inverse
        return tokens, places

    def log_probabilities(self, logits: Tensor, places: np.ndarray) -> Tensor:
        """From logits [readouts, distinct candidates] to [answers, widest]: a sum along each choice's path."""
        own = torch.from_numpy(places).to(logits.device)
        steps = logits.gather(1, own.clamp(min=0)).masked_fill(own < 0, -torch.inf).log_softmax(-1)
        if len(self.readouts) == len(self.answers):
            return steps.masked_fill(own < 0, ABSENT)
        forks = [
            (answer, fork) for answer, (asked, _, _) in enumerate(self.answers) for fork in cast(Field, asked).forks
        ]
        paths = [
            (answer, choice, readout, candidate)
            for readout, (answer, fork) in enumerate(forks)
            for candidate, members in enumerate(fork.members)
            for choice in members
        ]
        answer, choice, readout, candidate = torch.tensor(paths, device=logits.device).T
        start = torch.where(self._real().to(logits.device), 0.0, ABSENT)
        return start.index_put((answer, choice), steps[readout, candidate], accumulate=True)

    def targets(self, device: torch.device) -> Targets:
        real = self._real()
        shares, none = np.zeros((2, *real.shape), np.float32)
        for row, (asked, label, _) in enumerate(self.answers):
            count = len(asked.question.choices)
            shares[row, :count] = label.shares(count)
            if choice := asked.question.none:
                none[row, asked.question.choices.index(choice)] = 1
        ordered = [asked.question.kind == "score" for asked, _, _ in self.answers]
        parts = (shares, real, ordered, [weight for _, _, weight in self.answers], none)
        return Targets(*(torch.as_tensor(part, dtype=torch.float32, device=device) for part in parts))

    def _real(self) -> Tensor:
        sizes = torch.tensor([len(asked.question.choices) for asked, _, _ in self.answers])
        return torch.arange(int(sizes.max())) < sizes[:, None]


class Encoder:
    def __init__(self, tokenizer: Tokenizer, form: PromptFormat, limit: int) -> None:
        self.limit = limit
        form = replace(form, orders=1)  # a step shuffles the choices instead
        self._compile = lru_cache(256)(
            lambda questions, spare: compile_schema(tokenizer, form, questions, limit, spare)
        )

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse rows that scoring would refuse, by their numbers."""
        check_rows(examples, lambda row: self._compile(row.questions, 0).body(row.text).uncut, where)

    def pieces(self, examples: Sequence[Example], tokens: int) -> Iterator[Piece]:
        """Encode checked rows, starting a new piece where one would pass about this many tokens after the opening."""
        piece, size = Piece(), 0
        opening: Tokens = ()
        for example in examples:
            # Another order of the choices can take a few more tokens than the one that was checked.
            compiled = self._compile(example.questions, self.limit)
            body = compiled.body(example.text)
            asked = [
                (one, readouts, label)
                for one, readouts in zip(compiled.fields, compiled.readouts(body), strict=True)
                if readouts and len(one.question.choices) > 1 and (label := part_label(example, one.question))
            ]
            own = compiled.cost(body)
            own += len(compiled.opening) if piece.answers and compiled.opening != opening else 0
            if piece.answers and size + own > tokens:
                yield piece
                piece, size = Piece(), 0
            size, opening = size + own, compiled.opening
            for one, readouts, label in asked:
                piece.readouts += readouts
                piece.answers.append((one, label, example.weight))
        if piece.answers:
            yield piece
