"""The loaded models, and the way from a request's handler to them."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import Any

from starlette.requests import ClientDisconnect, Request

from nimble_app.server.errors import ApiError
from nimble_app.server.metrics import Metrics
from nimble_app.server.worker import QueuedBackend, Worker
from nimble_core import ParallelScorer
from nimble_core.errors import did_you_mean

_HOSTED_PREFIX = "jev-"  # of the hosted service's models, which all mean the first one here


@dataclass(frozen=True, slots=True)
class Model:
    source: str  # the folder or hub id
    scorer: ParallelScorer
    loaded: date


class Engine:
    def __init__(self, queue: int, options: Mapping[str, Any]) -> None:
        """`options` go to each model's `ParallelScorer`."""
        self.queue, self.options = queue, options
        self.models: dict[str, Model] = {}
        self.worker, self.metrics = Worker(), Metrics()
        self.in_hand = 0  # changed only on the event loop
        self._threads = ThreadPoolExecutor(queue, "nimble-request")
        self.metrics.in_hand.set_function(lambda: self.in_hand)
        self.metrics.waiting.set_function(lambda: self.worker.waiting)

    def load(self, name: str, source: str) -> None:
        """Load a model, and warm it up. Scoring waits meanwhile."""

        def load() -> None:
            if name in self.models:
                raise ApiError(409, f"A model named {name!r} is already served.")
            scorer = ParallelScorer(source, name, **self.options)
            for stage in (scorer, *scorer.later):
                stage.score("Ready?", stage.checkpoint.contract.schema or {"ready": {"type": "boolean"}})
            if scorer.calibration:
                self.metrics.watch(name, scorer.calibration.stored)
            self.models = self.models | {name: Model(source, scorer, date.today())}

        self.worker.do(load)

    def find(self, name: str | None) -> Model:
        if name in self.models:
            return self.models[name]
        if name is None or name.startswith(_HOSTED_PREFIX):
            return next(iter(self.models.values()))
        hint = did_you_mean(name[:200], self.models)
        raise ApiError(404, f"There is no model {name[:200]!r}. This server has {', '.join(self.models)}.{hint}")

    async def run[T](self, request: Request, model: str | None, work: Callable[[ParallelScorer], T]) -> T:
        """Call `work` in a thread, on its own copy of a scorer, which shares passes and stops if the client goes."""
        scorer, abandoned = self.find(model).scorer.asking(), threading.Event()
        if self.in_hand >= self.queue:
            raise ApiError(529, f"The queue is full, with {self.queue} requests. Try again shortly.")
        for stage in (scorer, *scorer.later):
            stage.backend = QueuedBackend(self.worker, stage.backend, abandoned)

        async def watch() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            abandoned.set()

        def guarded() -> T:
            try:
                return work(scorer)
            except CancelledError:  # which asyncio would take for the end of the handler's own task
                raise ClientDisconnect from None

        self.in_hand += 1
        watcher = asyncio.create_task(watch())
        try:
            return await asyncio.wrap_future(self._threads.submit(guarded))
        finally:
            self.in_hand -= 1
            abandoned.set()
            watcher.cancel()

    def close(self) -> None:
        self.worker.stop()
        self._threads.shutdown()
