"""Run the whole benchmark: check the options, load the contenders, and gather the report."""

import gc
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nimble_core import ParallelScorer
from nimble_core.backend import ENGINES
from nimble_core.errors import InputError, ModelError, did_you_mean
from nimble_evaluation.speed import machine
from nimble_evaluation.speed.floor import Floor
from nimble_evaluation.speed.measure import measure_new_question, measure_request
from nimble_evaluation.speed.peers import PEERS, open_peers
from nimble_evaluation.speed.random_model import write_random_model
from nimble_evaluation.speed.shapes import DEFAULT_SHAPES, SHAPES, Request

_RANDOM = "random:"


@dataclass(slots=True)
class _Progress:
    notify: Callable[[int, int, str], None] | None
    total: int
    done: int = 0

    def begin(self, *labels: str) -> None:
        if self.notify:
            self.notify(self.done, self.total, ": ".join(labels))
        self.done += 1


def bench(
    model: str | os.PathLike[str],
    *,
    backend: str = "auto",
    dtype: str = "auto",
    shapes: Sequence[str] | None = None,
    peers: Sequence[str] | None = None,
    text: Any = None,
    schema: Mapping[str, Any] | None = None,
    repeats: int = 5,
    threads: int | None = None,
    on_progress: Callable[[int, int, str], None] | None = None,
) -> dict[str, Any]:
    """Time Nimble beside its peers, on the same tokens, and return a JSON-ready report.

    `model` is a folder, a hub id, or `random:` and a name that `write_random_model` knows. `text` with `schema`
    replaces the built-in shapes by that one request, named `custom`. `on_progress` gets the steps done, the steps in
    all, and what starts now.
    """
    if backend.partition(":")[0] in ENGINES:
        raise InputError("The benchmark times engines in this process. Use the cpu, cuda or mlx backend.")
    own = _own_request(text, schema, shapes)
    names = ["custom"] if own else _known("shape", DEFAULT_SHAPES if shapes is None else shapes, SHAPES)
    if not names:
        raise InputError(f"No shape to time. Choose from {', '.join(SHAPES)}.")
    peers = None if peers is None else _known("peer", peers, PEERS)
    _check_count("repeats", repeats)
    if threads is not None:
        _check_count("threads", threads)
    progress = _Progress(on_progress, total=1 + (len(names) + ("long" in names)) * (repeats + 1))

    with ExitStack() as stack:
        if threads is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        progress.begin("loading")
        load = partial(ParallelScorer, _model_path(os.fspath(model), backend, stack), backend=backend, dtype=dtype)
        scorer = load(cache_bytes=0)
        if scorer.form.is_encoder:
            raise ModelError(f"{model} is an encoder, and the peers run language models. See docs/encoders.md.")
        if scorer.checkpoint.adapter is not None:
            raise ModelError(
                f"{model} is an adapter, which the peers cannot load. Merge it first with `nimble merge-adapter`."
            )
        requests = {name: own or SHAPES[name].request(scorer) for name in names}
        for request in requests.values():
            scorer.prompts(request.text, request.schema)  # refuses a bad request before the peers take time to load
        report = {"model": os.fspath(model), **_compare(scorer, requests, peers, repeats, progress)}

        del scorer
        _release_memory()
        if "long" in names:
            on_round = partial(progress.begin, "new question")
            report["shapes"]["long"]["new_question"] = measure_new_question(load(), requests["long"], repeats, on_round)
            _release_memory()
    progress.begin("done")
    return report


def _compare(
    scorer: ParallelScorer,
    requests: Mapping[str, Request],
    peer_names: Sequence[str] | None,
    repeats: int,
    progress: _Progress,
) -> dict[str, Any]:
    backend, dtype, weights = scorer.backend.name, scorer.backend.dtype, scorer.checkpoint.weights
    threads = torch.get_num_threads()
    floor = None if backend == "mlx" else Floor(weights, backend, dtype)
    with open_peers(peer_names, weights, backend, dtype, threads) as (peers, left_out):
        shapes = {
            name: measure_request(scorer, request, peers, floor, repeats, partial(progress.begin, name))
            for name, request in requests.items()
        }
    return {
        "backend": backend,
        "dtype": dtype,
        "threads": None if backend == "mlx" else threads,  # MLX has no such setting
        "repeats": repeats,
        "hardware": machine.hardware(backend),
        "versions": machine.versions(),
        "left_out": left_out,
        "shapes": shapes,
    }


def _model_path(model: str, backend: str, stack: ExitStack) -> str:
    if not model.startswith(_RANDOM):
        return model
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="nimble-random-")))
    device = "cuda" if backend in ("auto", "cuda") and torch.cuda.is_available() else "cpu"
    return str(write_random_model(model.removeprefix(_RANDOM), folder, device=device))


def _own_request(text: Any, schema: Mapping[str, Any] | None, shapes: Sequence[str] | None) -> Request | None:
    if text is None and schema is None:
        return None
    if text is None or schema is None:
        raise InputError("Timing your own request needs both a text and a schema. Give both, or neither.")
    if shapes is not None:
        raise InputError("A text and a schema replace the built-in shapes. Give them or shapes, not both.")
    return Request(text, schema)


def _known(kind: str, names: Sequence[str], known: Collection[str]) -> list[str]:
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in known:
            raise InputError(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.{did_you_mean(name, known)}")
    return list(dict.fromkeys(names))


def _check_count(option: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise InputError(f"{option} must be a whole number of 1 or more, not {value!r}.")


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
