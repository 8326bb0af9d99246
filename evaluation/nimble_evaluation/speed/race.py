"""Time several contenders in turn, so that a noisy machine treats them alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import Any

from nimble_evaluation.speed.peers.protocol import LeftOut

_WARM_UP_CALLS = 3  # a CUDA graph or a compiled kernel may be built on the second call
_LONG_SECONDS = 1.0
_HOPELESS_RATIO = 3.0
_PATIENCE_SECONDS = 10.0  # so that one stall does not retire a peer that is really quick


@dataclass(frozen=True, slots=True)
class Contender:
    """`run` returns only when its work is done, on whatever device."""

    run: Callable[[], Any]
    warm_up: Callable[[], Any] | None = None  # a cheaper stand-in for `run`
    is_peer: bool = False


@dataclass(slots=True)
class Laps:
    seconds: list[float] = field(default_factory=list)
    result: Any = None
    left_out: str | None = None

    def summary(self) -> dict[str, Any]:
        return {"median_ms": 1e3 * median(self.seconds), "best_ms": 1e3 * min(self.seconds), "runs": len(self.seconds)}


def race(
    contenders: Mapping[str, Contender],
    repeats: int,
    on_round: Callable[[str], None],
    clock: Callable[[], float] = perf_counter,
) -> dict[str, Laps]:
    """Warm everyone up, then time `repeats` rounds. A peer that stays far behind the best one stops early."""
    laps = {name: Laps() for name in contenders}
    for round_ in range(repeats + 1):
        on_round(f"round {round_} of {repeats}" if round_ else "warming up")
        resting = _far_behind({name: laps[name] for name, contender in contenders.items() if contender.is_peer})
        for name, contender in contenders.items():
            if name in resting or laps[name].left_out:
                continue
            try:
                if round_:
                    start = clock()
                    laps[name].result = contender.run()
                    laps[name].seconds.append(clock() - start)
                else:
                    _warm_up(contender.warm_up or contender.run, clock)
            except LeftOut as reason:
                laps[name] = Laps(left_out=str(reason))
    return laps


def _warm_up(call: Callable[[], Any], clock: Callable[[], float]) -> None:
    for _ in range(_WARM_UP_CALLS):
        start = clock()
        call()
        if clock() - start > _LONG_SECONDS:
            return


def _far_behind(peers: Mapping[str, Laps]) -> set[str]:
    best = {name: min(laps.seconds) for name, laps in peers.items() if laps.seconds}
    limit = _HOPELESS_RATIO * min(best.values(), default=0.0)
    return {name for name in best if best[name] > limit and sum(peers[name].seconds) > _PATIENCE_SECONDS}
