"""What the benchmark asks of an engine that Nimble is compared with."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from nimble_evaluation.speed.sequences import Plan

Logits = list[list[float]]
Run = Callable[[], Logits]


class LeftOut(Exception):
    """A peer cannot take part. The message says why, for the report."""


class Peer(Protocol):
    @property
    def shares_prefix(self) -> bool:
        """Whether the tokens that open every prompt are computed once."""

    def prepare(self, plan: Plan) -> AbstractContextManager[Run]:
        """Build the inputs, off the clock. Each run starts cold and gives the candidate logits of every read."""
