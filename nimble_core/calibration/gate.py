"""The gate for texts unlike the calibration data. It reads words, not the model, which can be sure of anything."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nimble_core.calibration.stored import Vocabulary
from nimble_core.texts import UNSPACED

_PASSING = 0.99  # of like texts
_LENGTH_SLACK = 2
# A character of a script that is written without spaces, a run of other letters, or a run of digits
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]+|\d+")


class Verdict(NamedTuple):
    novelty: float
    doubt: str | None  # why the guarantee does not cover the text


class Gate:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._counts = dict(zip(vocabulary.words, vocabulary.counts, strict=False))

    def judge(self, text: str, cut: bool = False) -> Verdict:
        words = _words(text)
        novelty, (fewest, most) = _novelty(set(words), self._counts), self.vocabulary.lengths
        doubt = None
        if cut:
            doubt = "The text was cut, so the model did not see all of it."
        elif not fewest <= len(words) <= most:
            doubt = f"The text is unlike the calibration data: much {'long' if len(words) > most else 'short'}er."
        elif novelty > self.vocabulary.most_novelty:
            doubt = "The text is unlike the calibration data: too many of its words are new."
        return Verdict(novelty, doubt)


def fit_gate(texts: Sequence[str]) -> Gate:
    """Learn from distinct texts. Each is judged against the others, as a new one will be against them all."""
    counts: Counter[int] = Counter()
    lengths, distinct = [], []
    for words in map(_words, texts):
        lengths.append(len(words))
        distinct.append(set(words))
        counts.update(distinct[-1])
    novelties = [_novelty(words, counts, own=1) for words in distinct]
    shortest, longest = int(np.quantile(lengths, 1 - _PASSING, method="lower")), max(lengths)
    vocabulary = Vocabulary(
        words=tuple(sorted(counts)),
        counts=tuple(counts[word] for word in sorted(counts)),
        most_novelty=float(np.quantile(novelties, _PASSING, method="higher")),
        lengths=(-(-shortest // _LENGTH_SLACK), longest * _LENGTH_SLACK),
    )
    return Gate(vocabulary)


def _words(text: str) -> list[int]:
    """Return checksums, so that no word is stored. All numbers are one word."""
    return [0 if word.isdecimal() else zlib.crc32(word.encode()) for word in _WORD.findall(text.casefold())]


def _novelty(words: set[int], counts: Mapping[int, int], own: int = 0) -> float:
    """Average 1 for a word that no other text has, 1/2 for a word that one has, 1/3 for two, and so on."""
    return min(sum(1 / (counts.get(word, 0) + 1 - own) for word in words) / len(words), 1.0) if words else 1.0
