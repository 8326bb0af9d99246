"""`curate` and `replay`."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nimble_core import InputError, ParallelScorer
from nimble_core.bespoke import file_sha256
from nimble_core.files import check_version, is_free, new_folder, only_writer, read_json, setting, write_whole
from nimble_core.settings import positive_whole
from nimble_curation.building import MANIFEST, SPLIT_FILES, YIELD_FILE, OnProgress, build
from nimble_curation.endpoint import Budget, CapReached, Endpoint
from nimble_curation.job import FORMAT_VERSION, JOB_FILE, Job, family_splits
from nimble_curation.scorer_checker import ScorerChecker
from nimble_curation.shapes import checked
from nimble_curation.sources import read_sources
from nimble_curation.steps import PROMPTS, Agent, Reply
from nimble_curation.store import Store
from nimble_curation.templates import Templates

_TEMPLATE_PAIRS, _MODEL_PAIRS = 100, 10


def curate(
    sources: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    pairs: int | None = None,
    seed: int = 0,
    eval_share: float = 0.2,
    writer: str | None = None,
    checker: str | None = None,
    scorer: str | PathLike[str] | None = None,
    url: str | None = None,
    checker_url: str | None = None,
    concurrency: int = 4,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    on_progress: OnProgress = lambda done, total, label: None,
) -> dict[str, Any]:
    """Write checked pairs into `output`, going on from any earlier run there. Return the yield report.

    docs/curation.md describes each option.
    """
    found, folder = read_sources(sources), Path(output).expanduser()
    workers = positive_whole(concurrency, "concurrency")
    caps = {"max_calls": max_calls, "max_tokens": max_tokens}
    budget = Budget(*(None if cap is None else positive_whole(cap, name) for name, cap in caps.items()))
    if checker and scorer:
        raise InputError("Name one checker: --checker or --scorer.")
    if (url and not (writer or checker)) or (checker_url and not checker):
        raise InputError("An endpoint needs the name of its model. Give --writer or --checker.")
    if not (is_free(folder) or (folder / JOB_FILE).exists()):
        raise InputError(f"{output} already exists, and holds no curation run. Name a new folder.")

    def endpoint(model: str, own_url: str | None) -> Endpoint:
        usual = url or os.environ.get("OPENAI_BASE_URL")
        if not (address := own_url or usual):
            raise InputError(f"Name the endpoint of {model!r} with --url, as in http://127.0.0.1:8080/v1.")
        # One service's key is never sent to another.
        return Endpoint(
            model, address, os.environ.get("OPENAI_API_KEY" if address == usual else "CHECKER_API_KEY"), budget
        )

    writes: Agent = endpoint(writer, None) if writer else Templates(found)
    checks = endpoint(checker, checker_url) if checker else ScorerChecker(ParallelScorer(scorer)) if scorer else writes
    paid = bool(writer or checker)
    settings = {
        "pairs": (_MODEL_PAIRS if paid else _TEMPLATE_PAIRS) if pairs is None else pairs,
        "seed": seed,
        "eval_share": eval_share,
        "writer": {"name": writes.name, "identity": writes.identity},
        "checker": {"name": checks.name, "identity": checks.identity},
        "prompts": {
            step: text for step, text in PROMPTS.items() if isinstance(checks if step == "check" else writes, Endpoint)
        },
        "sources": [source.file.model_dump(exclude_defaults=True) for source in found],
    }
    job, store = checked(Job, settings), Store(folder)
    family_splits(found, job.eval_share, job.seed)

    def call(request: Mapping[str, Any]) -> Reply:
        agent = checks if request["step"] == "check" else writes
        return agent.answer(request["step"], request["inputs"], request["prompt"])

    if is_free(folder):
        with new_folder(folder.resolve()) as fresh:
            write_whole(fresh / JOB_FILE, job.model_dump_json().encode())
    with only_writer(folder):
        _refuse_edited_rows(folder)
        store.folder.mkdir(exist_ok=True)
        files = build(job, store, call, workers if paid else 1, on_progress)
        for name, content in files.items():
            write_whole(folder / name, content)
    return dict(json.loads(files[YIELD_FILE]))


def _refuse_edited_rows(folder: Path) -> None:
    """The rows are about to be replaced, and the records could not bring anyone's edits back."""
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
    digests = setting(folder / MANIFEST, manifest, "file_sha256", dict, {})
    for name in SPLIT_FILES.values():
        if name in digests and (folder / name).exists() and file_sha256(folder / name) != digests[name]:
            raise InputError(f"{folder / name} has been edited since it was written. Move it away, and try again.")


def replay(
    run: str | PathLike[str], output: str | PathLike[str], *, on_progress: OnProgress = lambda done, total, label: None
) -> dict[str, Any]:
    """Build a finished run again in the new folder `output`, from its records alone. Return the yield report."""
    folder, target = Path(run).expanduser(), Path(output).expanduser().resolve()
    if not is_free(target):
        raise InputError(f"{output} already exists. Name a new folder.")
    if not (folder / MANIFEST).exists():
        raise InputError(f"{run} is not a finished curation run: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    check_version(folder / MANIFEST, manifest, FORMAT_VERSION)
    digests, requests = (setting(folder / MANIFEST, manifest, key, dict, {}) for key in ("file_sha256", "requests"))
    content = read_json(folder / JOB_FILE)
    if file_sha256(folder / JOB_FILE) != digests.get(JOB_FILE):
        raise InputError(f"{folder / JOB_FILE} has been altered. Restore it.")

    def unanswered(request: Mapping[str, Any]) -> Reply:
        raise CapReached  # as the run did, or the files will differ

    with new_folder(target) as fresh:
        old, store = Store(folder), Store(fresh)
        store.folder.mkdir()
        for key, digest in requests.items():
            old.read(key, digest)
            shutil.copyfile(old.file(key), store.file(key))
        files = build(checked(Job, content), store, unanswered, 1, on_progress)
        for name, built in files.items():
            write_whole(fresh / name, built)
            if name != MANIFEST and file_sha256(fresh / name) != digests.get(name):
                raise InputError(
                    f"The records do not give the {name} that {folder / MANIFEST} lists. Restore that file."
                )
    return dict(json.loads(files[YIELD_FILE]))
