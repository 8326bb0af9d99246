"""Each saved answer as the few numbers that metrics add up, for a model and for the baselines."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LEAST_PROBABILITY = np.finfo(float).eps  # as scikit-learn clips
_VERDICTS = ("accepted", "in_set", "set_size", "flipped", "whole")


@dataclass(frozen=True, slots=True)
class Outcomes:
    """Each is [answers]. NaN stands where a measure does not apply."""

    unit: np.ndarray
    pair: np.ndarray  # numbers each group and field; -1 for a row in no group
    field: np.ndarray
    truth: np.ndarray  # a class: one choice of one field
    answer: np.ndarray
    probability: np.ndarray
    right: np.ndarray
    log_loss: np.ndarray
    brier: np.ndarray
    ordinal_error: np.ndarray
    is_tag: np.ndarray  # whether it is a choice of a multi field, whose F1 is that of yes alone
    said_yes: np.ndarray
    accepted: np.ndarray
    in_set: np.ndarray
    set_size: np.ndarray
    flipped: np.ndarray
    whole: np.ndarray  # at the first choice of a multi field, whether all its choices are right

    def take(self, places: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[places] for field in fields(self)))


def numbered(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Return each cell's place among the column's distinct values, -1 if it is null, and those values."""
    values = pc.unique(column).drop_null()
    return pc.index_in(column, values).fill_null(-1).to_numpy().astype(np.int64), values.to_pylist()


class Choices:
    """The choices of all answers, end to end, since questions differ in their number."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._sizes = pc.list_value_length(table["scores"]).to_numpy().astype(np.int64)
        self._starts = self._sizes.cumsum() - self._sizes
        self._field, self.fields = numbered(table["field"])
        self._labels = table["label"].to_numpy()
        self._shares = np.zeros(self._sizes.sum())
        self._shares[self._starts + self._labels] = 1
        soft = table["soft"].is_valid().to_numpy()
        self._shares[soft.repeat(self._sizes)] = pc.list_flatten(table["soft"]).to_numpy()
        words = pc.list_flatten(table["choices"]).unify_dictionaries().combine_chunks()
        self._words = words.dictionary.to_pylist()
        codes = self._field.repeat(self._sizes) * len(self._words) + words.indices.to_numpy()
        encoded = pa.array(codes).dictionary_encode()
        self._classes, self._codes = encoded.indices.to_numpy(), encoded.dictionary.to_numpy()

    def name(self, number: int) -> str:
        """Return the choice that a class stands for."""
        return self._words[self._codes[number] % len(self._words)]

    def of_model(self) -> Outcomes:
        return self._outcomes(pc.list_flatten(self._table["scores"]).to_numpy(), self._table["answer"].to_numpy())

    def of_baselines(self) -> dict[str, Outcomes]:
        """The majority and the prior are those of these very labels, which can only favour them."""
        guesses = np.random.default_rng(0).integers(self._sizes)
        uniform = replace(self._outcomes((1 / self._sizes).repeat(self._sizes), guesses), right=1 / self._sizes)
        counts = np.bincount(self._classes, self._shares)[self._classes] + _LEAST_PROBABILITY
        prior = counts / np.add.reduceat(counts, self._starts).repeat(self._sizes)
        tops = np.flatnonzero(prior == np.maximum.reduceat(prior, self._starts).repeat(self._sizes))
        commonest = tops[np.searchsorted(tops, self._starts)]
        certain = np.zeros_like(prior)
        certain[commonest] = 1
        majority = replace(self._outcomes(certain, commonest - self._starts), log_loss=self._blank())
        found = {
            "uniform": uniform,
            "majority": majority,
            "class prior": self._outcomes(prior, commonest - self._starts),
        }
        blanks = dict.fromkeys(_VERDICTS, self._blank())
        blanks_and_pairs = {"uniform": blanks | {"pair": np.full(len(guesses), -1)}}
        return {name: replace(one, **blanks_and_pairs.get(name, blanks)) for name, one in found.items()}

    def _blank(self) -> np.ndarray:
        return np.full(len(self._sizes), np.nan)

    def _outcomes(self, scores: np.ndarray, answers: np.ndarray) -> Outcomes:
        table, starts = self._table, self._starts
        group = numbered(table["group"])[0]
        squares = np.add.reduceat((scores - self._shares) ** 2, starts)
        return Outcomes(
            table["unit"].to_numpy(),
            np.where(group < 0, -1, group * len(self.fields) + self._field),
            self._field,
            self._classes[starts + self._labels],
            self._classes[starts + answers],
            scores[starts + answers],
            (answers == self._labels).astype(float),
            -np.add.reduceat(self._shares * np.log(scores.clip(_LEAST_PROBABILITY)), starts),
            np.where(self._sizes == 2, squares / 2, squares),  # the usual forms, and scikit-learn's
            np.where(pc.equal(table["type"], "score").to_numpy(), abs(answers - self._labels), np.nan),
            pc.equal(table["type"], "multi").to_numpy(),
            answers == 1,
            *(table[name].cast(pa.float64()).to_numpy() for name in _VERDICTS),
        )
