"""Scores a Ray dataset with one scorer in each actor. Ray schedules the blocks, and runs a lost one again."""

import os
import re
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.dataset

from nimble_app.cluster.crew import plan_crew
from nimble_core import InputError, NimbleError, ParallelScorer, errors
from nimble_core.checkpoint import open_checkpoint
from nimble_core.errors import first_line
from nimble_core.extras import require
from nimble_core.files import is_free, new_folder
from nimble_core.schema import AnySchema, parse_schema, schema_of
from nimble_core.tables.arrow import header, score_arrow

if TYPE_CHECKING:
    from ray.data import Dataset

_BATCH_ROWS = 256
_OWN_ERROR = re.compile(r"nimble_core\.errors\.(\w+): (.+)")  # Ray passes a worker's error on only as text


class _Worker:
    def __init__(self, model: str, schema: Any, text_column: str | None, options: Mapping[str, Any]) -> None:
        self.schema, self.text_column = schema, text_column
        self.scorer: ParallelScorer | NimbleError
        try:
            self.scorer = ParallelScorer(model, **options)
        except NimbleError as error:  # Ray would report only that an actor died
            self.scorer = error

    def __call__(self, batch: pa.Table) -> pa.Table:
        if isinstance(self.scorer, NimbleError):
            raise self.scorer
        return score_arrow(self.scorer, self.schema, batch, self.text_column)


def score_dataset(
    dataset: "Dataset",
    model: str | os.PathLike[str],
    schema: AnySchema | None = None,
    *,
    text_column: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> "Dataset":
    """Return the dataset with the columns of a scored table added. Like any of Ray's, it is computed when it is used.

    `options` are the scorer's. See docs/scaling.md.
    """
    import ray

    checked = None if schema is None else schema_of(parse_schema(schema))
    location = str(Path(model).expanduser().resolve()) if Path(model).expanduser().is_dir() else os.fspath(model)
    checkpoint = open_checkpoint(location, options.get("revision"), base=options.get("base"))
    if location == os.fspath(model) and checkpoint.revision:  # so that every node takes the same commit
        options["revision"] = checkpoint.revision
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    crew = plan_crew(nodes, checkpoint, options.get("backend", "auto"), workers)
    blocks = dataset.repartition(target_num_rows_per_block=_BATCH_ROWS)
    blocks.context.execution_options.preserve_order = True
    return blocks.map_batches(
        _Worker,
        fn_constructor_args=(location, checked, text_column, options),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=crew.workers),
        num_cpus=crew.reserved_cores,
        num_gpus=crew.gpus,
        runtime_env={"env_vars": {"OMP_NUM_THREADS": str(crew.threads), "HF_HUB_DISABLE_TELEMETRY": "1"}},
    )


def score_parquet(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    model: str | os.PathLike[str],
    schema: AnySchema | None = None,
    *,
    text_column: str | None = None,
    **options: Any,
) -> int:
    """Score a Parquet file, or a folder of them, into a new folder. Return the number of rows.

    Every node must reach both. A folder on a disk appears only when it is whole; one at a URI is filled in place.
    """
    require("ray", "Scoring on Ray", "ray")
    import ray

    source, destination = (
        str(one) if "://" in str(one) else str(Path(one).expanduser().resolve()) for one in (source, destination)
    )
    if "://" not in destination and not is_free(Path(destination)):
        raise InputError(f"{destination} already exists. Name a new folder.")
    try:
        files = pyarrow.dataset.dataset(source, format="parquet", partitioning="hive")
        count = files.count_rows()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {source} as Parquet: {first_line(error)}") from error
    if not count:
        raise InputError(f"{source} has no rows of Parquet.")
    header(files.schema.names, text_column).text_index()
    rows = ray.data.read_parquet(source, file_extensions=None)
    scored = score_dataset(rows, model, schema, text_column=text_column, **options)
    with nullcontext(destination) if "://" in destination else new_folder(Path(destination)) as folder:
        try:
            scored.write_parquet(
                str(folder), mode=ray.data.SaveMode.ERROR if "://" in destination else ray.data.SaveMode.APPEND
            )
        except ray.exceptions.RayTaskError as error:
            if found := _OWN_ERROR.search(str(error)):
                raise getattr(errors, found[1])(found[2]) from None
            raise
    return int(count)
