"""Prometheus metrics. No label holds anything that a client chose."""

import threading
from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from nimble_core.calibration import DriftMonitor
from nimble_core.calibration.stored import Calibration

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_DRIFT_WINDOW = 1000


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "nimble", "registry": self.registry}
        self.seconds = Histogram("request_seconds", "Time to answer.", ["route", "status"], buckets=_SECONDS, **own)
        self.in_hand = Gauge("requests_in_hand", "Requests that are queued or being scored.", **own)
        self.waiting = Gauge("queue_depth", "Requests that wait for the model.", **own)
        self._tokens = Counter("tokens", "Tokens: in all prompts, computed, and cached.", ["model", "kind"], **own)
        self._answers = Counter("answers", "Answers: accepted, escalated, unjudged.", ["model", "verdict"], **own)
        self._drift = Gauge("drift", "1 if recent texts are unlike the calibration data.", ["model"], **own)
        self._windows: dict[str, _RecentDrift] = {}

    def watch(self, model: str, calibration: Calibration) -> None:
        self._windows[model] = _RecentDrift(calibration)
        self._drift.labels(model).set_function(self._windows[model].drifted)

    def add(self, result: Mapping[str, Any]) -> None:
        if "error" in result:
            return
        model = result["model"]
        for kind in ("prompt", "computed", "cached"):
            self._tokens.labels(model, kind).inc(result["metrics"][f"{kind}_tokens"])
        verdicts = [field.get("accepted") for field in result["fields"].values()]
        for verdict, name in ((True, "accepted"), (False, "escalated"), (None, "unjudged")):
            self._answers.labels(model, name).inc(verdicts.count(verdict))
        if model in self._windows:
            self._windows[model].add(result)


class _RecentDrift:
    """Judges the last half to whole window of results, so that months of like texts cannot hide a change."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration, self._count, self._lock = calibration, 0, threading.Lock()
        self._monitors: list[DriftMonitor] = []

    def add(self, result: Mapping[str, Any]) -> None:
        with self._lock:
            if self._count % (_DRIFT_WINDOW // 2) == 0:
                self._monitors = [*self._monitors[-1:], DriftMonitor(self._calibration)]
            self._count += 1
            for monitor in self._monitors:
                monitor.add(result)

    def drifted(self) -> bool:
        with self._lock:
            return bool(self._monitors) and self._monitors[0].report().drifted
