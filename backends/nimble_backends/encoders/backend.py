"""The backends that score statements against texts."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from nimble_backends.encoders.model import EncoderModel
from nimble_core.backend import Between, Reading
from nimble_core.tree import Passage, Readout, Statement, Tokens

Statements = tuple[Statement, ...]

_ENTRY_BYTES, _TOKEN_BYTES = 512, 40  # of Python objects
_ABSENT = (None, 0)


def distinct_texts(readouts: Sequence[Readout]) -> tuple[list[Tokens], list[int]]:
    """Return the texts, and each readout's place among them."""
    places: dict[Tokens, int] = {}
    objects = {id(readout.parts[0]): readout.parts[0] for readout in readouts}  # a long tuple is slow to hash
    by_object = {key: places.setdefault(text, len(places)) for key, text in objects.items()}
    return list(places), [by_object[id(readout.parts[0])] for readout in readouts]


class _Backend:
    def __init__(self, model: EncoderModel, dtype: str) -> None:
        self.model, self.name, self.dtype = model, model.device.type, dtype
        self._lock = threading.RLock()


class CrossBackend(_Backend):
    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        pairs = [(readout.parts[0], passage) for readout in readouts for passage in chain(*readout.statements)]
        with self._lock, torch.inference_mode():
            logits = iter(self.model.entailment(pairs, between or int).tolist() if pairs else ())
        return [
            Reading(
                [next(logits) if statement else 0.0 for statement in readout.statements],
                sum(len(readout) + len(passage.tokens) for passage in chain(*readout.statements)),
            )
            for readout in readouts
        ]

    def clear_cache(self) -> None:
        """There is none: no token of a pair is the same in another."""


class VectorBackend(_Backend):
    """Keeps the statements' vectors, each alone and by the field, in half of `cache_bytes` each."""

    def __init__(self, model: EncoderModel, dtype: str, cache_bytes: int) -> None:
        super().__init__(model, dtype)
        self._vectors: LRUCache[Statement, tuple[Tensor, int]] = LRUCache(cache_bytes // 2, _entry_bytes)
        self._fields: LRUCache[int, tuple[_Field, int]] = LRUCache(cache_bytes // 2, _entry_bytes)

    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        if not readouts:
            return []
        texts, places = distinct_texts(readouts)
        asking: dict[int, list[int]] = {}
        for index, readout in enumerate(readouts):
            asking.setdefault(id(readout.statements), []).append(index)
        with self._lock, torch.inference_mode():
            fields, computed = self._prepare(
                [readouts[own[0]].statements for own in asking.values()], cache, between or int
            )
            vectors = self.model.vectors([(Passage(text, len(text)),) for text in texts], between or int)
            rows: dict[int, list[float]] = {}
            for field, own in zip(fields, asking.values(), strict=True):
                logits = self.model.similarity(vectors[[places[index] for index in own]], field.vectors)
                rows.update(zip(own, np.where(field.stated, logits.cpu().numpy(), 0.0).tolist(), strict=True))
        costs, cached = list(map(len, texts)), sum(field.tokens for field in fields) - computed
        readings = []
        for index, place in enumerate(places):
            readings.append(Reading(rows[index], costs[place] + computed, max(cached, 0)))
            costs[place] = computed = cached = 0
        return readings

    def clear_cache(self) -> None:
        with self._lock:
            self._vectors.clear()
            self._fields.clear()

    def _prepare(self, asked: list[Statements], cache: bool, on_pass: Between) -> tuple[list["_Field"], int]:
        """Return the fields, and the tokens that were computed for them."""
        kept, kept_fields = (self._vectors, self._fields) if cache else ({}, {})
        fields = [kept_fields.get(id(statements), _ABSENT)[0] for statements in asked]
        wanted = (one for statements, field in zip(asked, fields, strict=True) if field is None for one in statements)
        vectors = {statement: kept.get(statement, _ABSENT)[0] for statement in wanted if statement}
        new = sorted(statement for statement, vector in vectors.items() if vector is None)
        for statement, vector in zip(new, self.model.vectors(new, on_pass) if new else (), strict=True):
            vectors[statement] = own = vector.clone()
            with suppress(ValueError):  # larger than the cache
                kept[statement] = own, own.nbytes + _TOKEN_BYTES * _tokens([statement])
        ready = []
        for statements, field in zip(asked, fields, strict=True):
            if field is None:
                field = _Field(statements, [vectors.get(statement) for statement in statements], self.model)
                with suppress(ValueError):
                    kept_fields[id(statements)] = field, field.vectors.nbytes + _TOKEN_BYTES * field.tokens
            ready.append(field)
        return ready, _tokens(new)


class _Field:
    def __init__(self, statements: Statements, vectors: list[Tensor | None], model: EncoderModel) -> None:
        self.statements = statements  # held, so that no other object can take the id that it is cached by
        blank = torch.zeros(model.module.config.hidden_size, device=model.device)
        self.vectors = torch.stack([blank if vector is None else vector for vector in vectors])
        self.stated, self.tokens = np.array(list(map(bool, statements))), _tokens(statements)


def _entry_bytes(entry: tuple[object, int]) -> int:
    return entry[1] + _ENTRY_BYTES


def _tokens(statements: Sequence[Statement]) -> int:
    return sum(len(passage.tokens) for passage in chain(*statements))
