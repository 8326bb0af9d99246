"""The requests that are timed: shipped sample texts, cut to size with the model's own tokenizer."""

import json
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle, islice
from typing import Any

from nimble_core import ParallelScorer

_FEWEST_WORDS = 8


@dataclass(frozen=True, slots=True)
class Request:
    text: Any
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Shape:
    sample: str
    fields: int
    tokens: int
    counts_prompt: bool = False  # whether `tokens` is the whole prompt, not only its text

    def request(self, scorer: ParallelScorer) -> Request:
        schema = dict(islice(sample_schema(self.sample).items(), self.fields))
        # A word is at least one token, so this many are always enough.
        words = list(islice(cycle(sample_text(self.sample).split(" ")), self.tokens))

        def text(count: int) -> str:
            return " ".join(words[:count])

        def size(count: int) -> int:
            if self.counts_prompt:
                return min(len(prompt.token_ids) for prompt in scorer.prompts(text(count), schema))
            return len(scorer.tokenizer.encode(text(count)))

        too_many = bisect_right(range(len(words) + 1), self.tokens, lo=_FEWEST_WORDS + 1, key=size)
        return Request(text(too_many - 1), schema)


SHAPES = {
    "short": Shape("ticket", fields=1, tokens=110, counts_prompt=True),
    "medium": Shape("ticket", fields=8, tokens=500),
    "long": Shape("contract", fields=17, tokens=2000),
    "question": Shape("ticket", fields=1, tokens=300, counts_prompt=True),
    "document": Shape("contract", fields=5, tokens=2200),
}
DEFAULT_SHAPES = ("short", "medium", "long")


def sample_text(name: str) -> str:
    return _read(f"{name}.txt")


def sample_schema(name: str) -> dict[str, Any]:
    return json.loads(_read(f"{name}.json"))


def _read(file: str) -> str:
    return files("nimble_evaluation.speed").joinpath("samples", file).read_text(encoding="utf-8")
