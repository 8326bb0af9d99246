"""How many scorers a cluster gets, and what each takes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nimble_core.backend import ENGINES
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import InputError
from nimble_core.settings import positive_whole

_PROCESS_BYTES = 2**30
_BYTES_A_STORED_BYTE = 2.5  # bfloat16 weights in float32, and room to work


class Crew(NamedTuple):
    workers: int
    threads: int
    gpus: int
    reserved_cores: float


def plan_crew(nodes: Sequence[Mapping[str, float]], checkpoint: Checkpoint, backend: str, workers: int | None) -> Crew:
    """By default: one for each GPU if there are any, else for each core, as far as memory goes."""
    on_gpu = backend.startswith("cuda") or (backend == "auto" and any(node.get("GPU") for node in nodes))
    unit = "GPU" if on_gpu else "CPU"
    nodes = [node for node in nodes if node.get(unit, 0) >= 1]
    room = sum(int(node[unit]) for node in nodes)
    if workers is None:
        files = {file for folder in (checkpoint.folder, checkpoint.weights) for file in folder.rglob("*.safetensors")}
        is_here = not on_gpu and backend.partition(":")[0] not in ENGINES
        needed = _PROCESS_BYTES + is_here * _BYTES_A_STORED_BYTE * sum(file.stat().st_size for file in files)
        workers = sum(min(int(node[unit]), max(int(node.get("memory", 0) // needed), 1)) for node in nodes) or 1
    if positive_whole(workers, "workers") > room:
        raise InputError(f"The cluster has {room} {unit}s, too few for {workers} workers. Ask for fewer.")
    cores = [node.get("CPU", 0) for node in nodes]
    threads = max(int(min(sum(cores) / workers, min(cores))), 1)
    # Workers that reserved every core of a node would leave none for reading and writing, and wait for ever.
    reserved = threads * max(1 - 1 / max(min(cores), 1), 0)
    return Crew(
        workers, threads, int(on_gpu), math.floor(reserved) if reserved > 1 else math.floor(100 * reserved) / 100
    )
