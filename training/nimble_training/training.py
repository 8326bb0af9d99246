"""`train`: from labelled files to a folder that is a model."""

import atexit
import gc
import json
from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from nimble_backends.torch.load import find_device
from nimble_core.backend import ENGINES, BackendOptions
from nimble_core.calibration import Goals
from nimble_core.calibration.scoring import fit_calibration
from nimble_core.calibration.stored import write_calibration
from nimble_core.checkpoint import DEFAULT_MODEL, TOKENIZER_FILES
from nimble_core.contract import CONTRACT, Contract, contract_json, read_contract
from nimble_core.errors import InputError, ModelError
from nimble_core.files import copy_files, read_json, write_json
from nimble_core.labelled import Data
from nimble_core.schema import AnySchema, Schema, parse_schema, schema_of
from nimble_core.scorer import ParallelScorer
from nimble_core.seen import write_seen
from nimble_training.earlier import DROP, earlier_rows, earlier_sources, own_source
from nimble_training.loop import OnProgress, Progress, run_steps
from nimble_training.network import open_network
from nimble_training.plan import Job, Plan, make_plan
from nimble_training.recipe import Recipe, read_recipe
from nimble_training.run_folder import RunFolder
from nimble_training.trainer import Trainer


def train(
    model: str | PathLike[str] | None = None,
    data: Data | None = None,
    output: str | PathLike[str] | None = None,
    schema: AnySchema | Sequence[AnySchema] | None = None,
    *,
    validation: Data | None = None,
    earlier: Data | None = None,
    label_columns: Sequence[str] | None = None,
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    revision: str | None = None,
    backend: str = "auto",
    policy: str | None = None,
    max_error: float | None = None,
    recipe: str | PathLike[str] | None = None,
    resume: bool = False,
    on_plan: Callable[[Plan], None] = lambda plan: None,
    on_progress: OnProgress = lambda done, total, label: None,
    **settings: Any,
) -> dict[str, Any]:
    """Train an adapter into the new folder `output`, and return the run's result. See docs/training.md.

    `settings` are those of `Recipe`, and go before a `recipe` file's. A resumed run remembers what is left out.
    """
    if output is None:
        raise InputError("Name an output folder.")
    if BackendOptions(backend).name.partition(":")[0] in ("mlx", *ENGINES):
        raise InputError("Training runs on the cpu and cuda backends. The result can be scored with any.")
    settings = (read_recipe(recipe) if recipe else {}) | {k: v for k, v in settings.items() if v is not None}
    Recipe().updated(settings)
    Goals(max_error)
    given = {
        "model": model and (str(Path(model).resolve()) if Path(model).is_dir() else fspath(model)),
        "revision": revision,
        "data": _paths(data),
        "validation": _paths(validation),
        "earlier": _paths(earlier),
        "schema": _schemas(schema),
        "label_columns": [label_columns] if isinstance(label_columns, str) else label_columns,
        "text_column": text_column,
        "encoding": encoding,
        "sheet": sheet,
        "policy": policy,
        "max_error": max_error,
    }
    device = find_device(backend)
    processes = PartialState(cpu=device.type == "cpu")
    if processes.num_processes > 1:
        device = processes.device
        atexit.register(processes.destroy_process_group)  # or its threads abort the interpreter as it exits
    folder = RunFolder(Path(output).expanduser(), processes.is_main_process)
    record = folder.earlier_record(resume)

    job: Job = (record["job"] if record else {"model": DEFAULT_MODEL}) | {k: v for k, v in given.items() if v}
    job["settings"] = (record["plan"]["settings"] if record else {}) | settings
    if "data" not in job:
        raise InputError(f"{output} holds no run to resume." if resume else "Name the data to train on.")
    begun = _stored_contract(folder.path) if record else None
    plan = make_plan(job, device, begun)
    job["revision"] = plan.parent.revision
    if record:
        _check_unchanged(record["plan"], begun, plan, folder.path)
        if "result" in record:
            return dict(record["result"])
    on_plan(plan)

    sources = earlier_sources(job, plan)
    old_rows, unchecked = earlier_rows(sources, plan)
    on_progress(0, plan.steps, "Loading the model")
    try:
        network = open_network(plan.parent, plan.contract, plan.recipe, plan.tokenizer, device)
        processes.wait_for_everyone()  # until each has seen that the folder is free
        with folder.claimed(resume):
            record = {"job": job, "plan": plan.record(), "files": plan.file_digests()}
            record["processes"] = processes.num_processes
            record["sources"] = [*sources, own_source(job, plan)]
            folder.write_record(record)
            if folder.writes:
                _write_contract(plan, folder.path)
            trainer = Trainer(network, plan.encoder, plan.recipe.loss, processes)
            progress = run_steps(plan, trainer, folder, old_rows, on_progress)
            result = _result(plan, progress, unchecked)
            del trainer, network  # to make room for the scorer
            processes.wait_for_everyone()
            if folder.writes and plan.calibration:  # a few rows, or one large group, may leave none
                _calibrate(plan, Goals(job.get("max_error")), folder.path, device, on_progress)
            folder.write_record(record | {"result": result})
            folder.drop_state()
    except torch.OutOfMemoryError:
        raise ModelError("The GPU ran out of memory. Try --gradient-checkpointing, or shorter texts.") from None
    return result


def _paths(data: Data | None) -> list[str]:
    files = [] if data is None else [data] if isinstance(data, str | PathLike) else data
    return ["-" if file == "-" else str(Path(file).expanduser().absolute()) for file in files]


def _schemas(schema: AnySchema | Sequence[AnySchema] | None) -> list[Schema]:
    """Check the schemas, and return them as JSON can hold them."""
    several = isinstance(schema, list | tuple) and schema and all(isinstance(one, Mapping | type) for one in schema)
    listed: Any = [] if schema is None else schema if several else [schema]
    return [schema_of(parse_schema(one)) for one in listed]


def _stored_contract(folder: Path) -> Contract | None:
    """Return None for Bespoke's, which is copied and never changed, and for a run that stopped before it had one."""
    content = read_json(folder / CONTRACT) if (folder / CONTRACT).exists() else {}
    return read_contract(folder / CONTRACT, content) if "format_version" in content and "task" not in content else None


def _check_unchanged(before: dict[str, Any], begun: Contract | None, plan: Plan, folder: Path) -> None:
    now = json.loads(json.dumps(plan.record()))
    settings = [name for name, value in now["settings"].items() if value != before["settings"].get(name)]
    changed = [name for name in settings if name != "gradient_checkpointing"]
    changed += ["the data"] * (now["rows"] != before["rows"])
    changed += ["the model, the schema or the policy"] * (begun not in (None, plan.contract))
    if changed:
        raise InputError(f"The run in {folder} cannot go on, as {changed[0]} has changed. Undo that, or start anew.")


def _write_contract(plan: Plan, folder: Path) -> None:
    if plan.contract.form.layout == "nimble":  # Bespoke's format is the only one that describes it
        copy_files(plan.parent.folder, [CONTRACT], folder)
    else:
        write_json(folder / CONTRACT, contract_json(plan.contract))
    if plan.parent.tokenizer != plan.parent.weights:
        copy_files(plan.parent.tokenizer, TOKENIZER_FILES, folder)
    write_seen(folder, plan.seen)


def _calibrate(plan: Plan, goals: Goals, folder: Path, device: torch.device, on_progress: OnProgress) -> None:
    backend = str(device) if device.type == "cuda" else "cpu"
    gc.collect()
    scorer = ParallelScorer(folder, backend=backend, dtype=plan.recipe.dtype, calibrated=False)
    rows = [*plan.training, *plan.validation, *plan.calibration]
    write_calibration(folder, fit_calibration(scorer, rows, goals, plan.recipe.seed, on_progress))


def _result(plan: Plan, progress: Progress, unchecked: dict[str, str]) -> dict[str, Any]:
    before, after = dict(progress.before), dict(progress.best)
    old_before, old_after = before.pop("earlier"), after.pop("earlier")
    earlier = {
        name: {"before": accuracy, "after": old_after[name], "dropped": old_after[name] < accuracy - DROP}
        for name, accuracy in old_before.items()
        if name in old_after
    }
    return {
        "steps": plan.steps,
        "best_step": after.pop("step"),
        "seconds": progress.seconds,
        "validation_rows": len(plan.validation),
        "before": before,
        "after": after,
        "earlier": earlier,
        "earlier_unchecked": unchecked,
    }
