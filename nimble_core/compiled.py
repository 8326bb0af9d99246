"""The model seam: a schema compiled for one kind of model turns texts into readouts, and their rows into logits."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

from nimble_core.errors import InputError, SchemaError
from nimble_core.parts import parts_of, whole_digests
from nimble_core.questions import Question
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout, Tokens

# A text this long for its limit is first measured on its beginning alone, so that a refusal is quick.
_CHARACTERS_A_TOKEN = 16
_ALWAYS_MEASURED = 200_000


class Asked(Protocol):
    """A part of a field (parts.py), as the model is asked it."""

    @property
    def question(self) -> Question: ...

    def logits(self, rows: Iterator[list[float]]) -> list[float]:
        """Take the rows of its readouts, and return each choice's logit."""

    def facts(self) -> dict[str, Any]:
        """Return what a result says of how it was asked."""


@dataclass(frozen=True, slots=True)
class Body:
    """The tokens that hold one text. `uncut` is the length that its longest prompt had, if the text was cut."""

    tokens: Tokens
    uncut: int | None = None
    characters: int | None = None  # those that were kept, if it was cut


class Compiled(ABC):
    fields: Sequence[Asked]  # one for each part
    opening: Tokens = ()  # what is computed once for all texts

    def __init__(self, tokenizer: Tokenizer, questions: Sequence[Question], limit: int) -> None:
        self._tokenizer, self.limit = tokenizer, limit
        self.questions, self.parts = questions, parts_of(questions)
        self._around = 0  # the tokens of the longest prompt, less the body

    @abstractmethod
    def readouts(self, body: Body, *, reuse_text: bool = True) -> list[list[Readout]]:
        """Return each part's readouts. `reuse_text` says that a later call may ask about the same text."""

    @abstractmethod
    def cost(self, body: Body) -> int:
        """Return about how many tokens are computed for a text."""

    @property
    @abstractmethod
    def digests(self) -> list[str]:
        """For each part, a digest of all that the model is shown but the text. Stored calibrations go by it."""

    @abstractmethod
    def _encode_body(self, text: str) -> Tokens: ...

    @cached_property
    def field_digests(self) -> dict[str, str]:
        """The same for each field, over all the parts that have a say in its answer."""
        digests = iter(self.digests)
        by_field = {name: list(islice(digests, len(own))) for name, own in self.parts.items()}
        return whole_digests(self.questions, by_field)

    def longest_prompt(self, body: Body) -> int:
        return self._around + len(body.tokens)

    def body(self, text: str, truncate: bool = False) -> Body:
        """Tokenise a text. One that would take a prompt over the limit is refused, or on request loses its end."""
        room = self.limit - self._around
        sample = self._beginning(text)
        tokens = self._encode_body(sample)
        if len(sample) < len(text) and (truncate or len(tokens) <= room):
            sample, tokens = text, self._encode_body(text)
        if len(tokens) <= room:
            return Body(tokens)
        length = self._around + len(tokens)
        if not truncate:
            raise InputError(
                f"The prompt has {'over ' * (len(sample) < len(text))}{length} tokens; the limit is {self.limit}. "
                "Shorten the text, or ask for it to be cut (truncate=True, --truncate)."
            )

        def size(characters: int) -> int:
            return len(self._encode_body(text[:characters]))

        upper = room + 1
        while size(upper) <= room:
            upper *= 2
        kept = bisect_right(range(1, upper), room, key=size)
        if not text[:kept].strip():
            raise InputError(f"The questions leave no room for a text within the limit of {self.limit} tokens.")
        return Body(self._encode_body(text[:kept]), uncut=length, characters=kept)

    def _beginning(self, text: str) -> str:
        return text[: max(_ALWAYS_MEASURED, self.limit * _CHARACTERS_A_TOKEN)]

    def _refuse_huge(self, words: str, owner: str) -> None:
        sample = self._beginning(words)
        if len(sample) < len(words) and (length := len(self._tokenizer.encode(sample))) > self.limit:
            raise SchemaError(
                f"{owner}: its prompt has over {length} tokens before any text; the limit is {self.limit}. "
                "Use fewer choices or shorter descriptions."
            )

    def _check_room(self, question: Question, tail: int) -> None:
        self._around = max(self._around, len(self.opening) + tail)
        if self._around >= self.limit:
            raise SchemaError(
                f"Field {question.field!r}: its prompt has {self._around} tokens before any text; the limit is "
                f"{self.limit}. Use fewer choices or shorter descriptions, or raise max_input_tokens."
            )
