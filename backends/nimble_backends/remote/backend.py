"""Sends a call's prompts to an engine, in an order that lets its prefix cache serve them."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from nimble_backends.remote.client import Client
from nimble_backends.remote.engines import Engine
from nimble_core.backend import Between, Reading
from nimble_core.errors import ModelError, NimbleError
from nimble_core.tree import Readout

_WORTH_A_WAIT = 32  # shared tokens; engines cache in blocks of about half that


@contextmanager
def understood(client: Client) -> Iterator[None]:
    try:
        yield
    except NimbleError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{client.name} gives a reply of another form ({type(error).__name__}: {error}). "
            "Check that it is that engine, in a recent release."
        ) from None


class RemoteBackend:
    dtype = "auto"  # the server's own

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.name = engine, name
        self._threads = ThreadPoolExecutor(engine.concurrency, "nimble-engine")

    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        readings: dict[int, Reading] = {}
        for wave in waves(readouts):
            if between and readings:
                between(sum(len(one.parts[-1]) for place, one in enumerate(readouts) if place not in readings))
            readings.update(zip(wave, self._threads.map(self._ask, (readouts[place] for place in wave)), strict=True))
        return [readings[place] for place in range(len(readouts))]

    def clear_cache(self) -> None:
        """The cache is the server's."""

    def _ask(self, readout: Readout) -> Reading:
        client = self.engine.client
        with understood(client):
            reply = self.engine.ask(readout.tokens, readout.candidates)
            logits = [float(reply.by_token.get(token, math.nan)) for token in readout.candidates]
        if reply.prompt_tokens != len(readout):
            raise ModelError(
                f"{client.name} did not read the {len(readout)} tokens as they were sent. Raise its context size."
            )
        if missing := sum(not math.isfinite(logit) for logit in logits):
            raise ModelError(
                f"{client.name} gives no probability for {missing} of {len(logits)} candidates. Upgrade it."
            )
        return Reading(logits, len(readout) - reply.cached_tokens, reply.cached_tokens)


def waves(readouts: Sequence[Readout]) -> list[list[int]]:
    """Group the readouts' places. One of those that share a long part goes in a wave before the others."""
    latest: dict[tuple[int, ...], int] = {}  # by the parts of a prefix, the wave that computes it
    found: list[list[int]] = []
    for place, readout in enumerate(readouts):
        keys = [
            tuple(map(id, readout.parts[: depth + 1]))
            for depth, part in enumerate(readout.parts)
            if len(part) >= _WORTH_A_WAIT
        ]
        wave = max((latest[key] + 1 for key in keys if key in latest), default=0)
        for key in keys:
            latest.setdefault(key, wave)
        found += [[] for _ in range(wave + 1 - len(found))]
        found[wave].append(place)
    return found
