"""What a request's prompts amount to: the sequences that a peer must run, and the size of their token tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

Tokens = tuple[int, ...]


class Readout(Protocol):
    """The part of a scorer's prompt that a peer needs."""

    @property
    def token_ids(self) -> Tokens: ...

    @property
    def candidate_ids(self) -> Tokens: ...


@dataclass(frozen=True, slots=True)
class Read:
    sequence: int
    position: int
    candidates: Tokens


@dataclass(frozen=True, slots=True)
class Plan:
    """Sequences to run, and one read a prompt, in the prompts' order."""

    sequences: tuple[Tokens, ...]
    reads: tuple[Read, ...]
    shared: int  # opening tokens that all sequences have and nobody reads

    @classmethod
    def of(cls, prompts: Sequence[Readout]) -> "Plan":
        """A prompt that opens another is read from the longer one, so that no peer runs it twice."""
        sequences: list[Tokens] = []
        home: dict[Tokens, int] = {}
        # In falling order, a prompt comes straight after those that it opens.
        for tokens in sorted({prompt.token_ids for prompt in prompts}, reverse=True):
            if not sequences or sequences[-1][: len(tokens)] != tokens:
                sequences.append(tokens)
            home[tokens] = len(sequences) - 1
        reads = tuple(Read(home[p.token_ids], len(p.token_ids) - 1, p.candidate_ids) for p in prompts)
        shared = min(_common_length(sequences[0], sequences[-1]), *(read.position for read in reads))
        return cls(tuple(sequences), reads, shared)

    def reads_of(self, sequence: int) -> dict[int, Read]:
        """Return one sequence's reads, by their index in `reads`."""
        return {index: read for index, read in enumerate(self.reads) if read.sequence == sequence}

    def positions(self) -> list[int]:
        """Return the position of each distinct token, that is, of each node of the token tree."""
        positions: list[int] = []
        previous: Tokens = ()
        for tokens in self.sequences:
            positions.extend(range(_common_length(previous, tokens), len(tokens)))
            previous = tokens
        return positions


def _common_length(a: Tokens, b: Tokens) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
