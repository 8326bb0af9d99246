"""Continuous batching: one thread runs every model, and merges the calls that are waiting into one token tree."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from nimble_core.backend import Backend, Between, Reading, batch_tokens
from nimble_core.tree import Readout

# The longest pause after a batch: as a share of the time that it took, and in seconds
_PAUSE_SHARE, _PAUSE_SECONDS = 0.05, 0.05


class WorkerStoppedError(RuntimeError):
    """Nothing more can be computed."""


@dataclass(eq=False, slots=True)
class _Call:
    backend: Backend
    readouts: Sequence[Readout]
    abandoned: threading.Event
    opening: int  # tokens that other calls with this schema share, and the cache usually holds
    own: int  # the rest
    future: Future[list[Reading]] = field(default_factory=Future)


class Worker:
    """A batch is whatever came while the last one ran. A call that finds the worker idle runs at once.

    Models are also loaded here. OpenMP slows down when a second thread has a team, and MLX ties arrays to a thread.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._chores: list[tuple[Callable[[], Any], Future[Any]]] = []
        self._unanswered: set[Future[Any]] = set()
        self._changed = threading.Condition()
        self.alive = True
        self._thread = threading.Thread(target=self._work, name="nimble-worker", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._calls)

    def do[T](self, chore: Callable[[], T]) -> T:
        """Run `chore` between batches, and wait for it."""
        future: Future[T] = Future()
        return self._wait(future, lambda: self._chores.append((chore, future)))

    def read(self, call: _Call) -> list[Reading]:
        return self._wait(call.future, lambda: self._calls.append(call))

    def stop(self) -> None:
        with self._changed:
            self.alive = False
            self._changed.notify()
        self._thread.join()

    def _wait[T](self, future: Future[T], enqueue: Callable[[], None]) -> T:
        with self._changed:
            if not self.alive:
                raise WorkerStoppedError
            enqueue()
            self._unanswered.add(future)
            self._changed.notify()
        try:
            return future.result()
        finally:
            with self._changed:
                self._unanswered.discard(future)

    def _work(self) -> None:
        try:
            while self._step():
                pass
        finally:
            with self._changed:
                self.alive = False
                for future in self._unanswered:
                    if not future.done():
                        future.set_exception(WorkerStoppedError())

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._calls or self._chores or not self.alive)
            chores, self._chores = self._chores, []
        for chore, future in chores:
            try:
                future.set_result(chore())
            except Exception as error:
                future.set_exception(error)
        if self.alive:
            batch, started = self._take(), time.monotonic()
            self._run(batch, cache=True)
            self._pause(len(batch) + self.waiting, min(_PAUSE_SHARE * (time.monotonic() - started), _PAUSE_SECONDS))
        return self.alive

    def _pause(self, expected: int, seconds: float) -> None:
        """Give the clients that were just answered a moment to ask again, lest they split into two small batches."""

        def enough() -> bool:
            tokens = sum(call.own / batch_tokens(call.backend) for call in self._calls)
            return len(self._calls) >= expected or tokens >= 0.5

        with self._changed:
            self._changed.wait_for(enough, seconds)

    def _take(self, largest: int | None = None) -> list[_Call]:
        """Remove the oldest call, and the later ones for its model that fit beside it. A long call goes alone.

        With `largest`, take only calls of up to that many tokens, and half as many in all.
        """
        with self._changed:
            for call in self._calls:
                if call.abandoned.is_set():
                    call.future.cancel()
            self._calls = [call for call in self._calls if not call.future.cancelled()]
            eligible = [call for call in self._calls if largest is None or call.opening + call.own <= largest]
            batch = eligible[:1]
            if batch and batch[0].own <= (long := batch_tokens(batch[0].backend) // 2):
                room = (2 * long if largest is None else long) - batch[0].own
                for call in eligible[1:]:
                    if call.backend is batch[0].backend and call.own <= min(room, long):
                        batch.append(call)
                        room -= call.own
            taken = set(batch)
            self._calls = [call for call in self._calls if call not in taken]
        return batch

    def _run(self, batch: list[_Call], cache: bool) -> None:
        if not batch:
            return
        backend = batch[0].backend

        def between(left: int) -> None:
            if all(call.abandoned.is_set() for call in batch):
                raise CancelledError
            # Smaller calls cut in on a long one. They go without the cache, whose tree this one is still using.
            if len(batch) == 1 or left > batch_tokens(backend):
                self._run(self._take(max(call.opening + call.own for call in batch) // 2), cache=False)

        try:
            readouts = [readout for call in batch for readout in call.readouts]
            readings = iter(backend.read(readouts, cache=cache, between=between))
        except Exception as error:
            if len(batch) == 1 or isinstance(error, CancelledError):
                for call in batch:
                    call.future.set_exception(error)
                return
        else:
            for call in batch:
                call.future.set_result(list(islice(readings, len(call.readouts))))
            return
        for call in batch:  # so that only the one at fault fails
            self._run([call], cache)


class QueuedBackend:
    """A model's backend as one request sees it: each call waits for its turn on the worker."""

    def __init__(self, worker: Worker, backend: Backend, abandoned: threading.Event) -> None:
        """Once `abandoned` is set, calls raise CancelledError."""
        self.worker, self.backend, self.abandoned = worker, backend, abandoned
        self.name, self.dtype = backend.name, backend.dtype
        self.tokens = 0  # asked for so far, counting once what the fields of a text share

    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        assert cache and between is None
        sizes: dict[tuple[int, ...], int] = {}
        for readout in readouts:
            path: tuple[int, ...] = ()
            for part in readout.parts:
                path += (id(part),)
                sizes[path] = len(part)
        opening, whole = sum(size for path, size in sizes.items() if len(path) == 1), sum(sizes.values())
        self.tokens += whole
        return self.worker.read(_Call(self.backend, readouts, self.abandoned, opening, whole - opening))

    def clear_cache(self) -> None:
        self.worker.do(self.backend.clear_cache)
