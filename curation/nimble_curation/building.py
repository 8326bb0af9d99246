"""Runs a job's attempts, and turns their outcomes into the bytes of a dataset."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nimble_core.labelled import text_digest
from nimble_curation.endpoint import CapReached
from nimble_curation.job import FORMAT_VERSION, JOB_FILE, Job, family_splits
from nimble_curation.pipeline import Attempt, Rejection, Row
from nimble_curation.shapes import fingerprint
from nimble_curation.sources import parse_source
from nimble_curation.steps import Inputs, Reply
from nimble_curation.store import Store

MANIFEST, YIELD_FILE, REJECTED_FILE = "manifest.json", "yield.json", "rejected.jsonl"
SPLIT_FILES = {"train": "train.jsonl", "eval": "eval.jsonl"}

Call = Callable[[Mapping[str, Any]], Reply]
OnProgress = Callable[[int, int, str], None]
Outcome = list[Row] | Rejection | None  # None where the cap was reached first


def build(job: Job, store: Store, call: Call, workers: int, on_progress: OnProgress) -> dict[str, bytes]:
    """Return the run's files by name, the manifest last. `call` answers a request that the store does not hold."""
    sources = list(map(parse_source, job.sources))
    stamps = list(map(fingerprint, job.sources))
    splits = family_splits(sources, job.eval_share, job.seed)
    stopped = threading.Event()

    def ask(step: str, inputs: Inputs) -> Any:
        if stopped.is_set():
            raise CapReached
        maker = job.checker if step == "check" else job.writer
        request = {"step": step, "by": maker.identity, "prompt": job.prompts.get(step, ""), "inputs": inputs}
        return store.reply(request, lambda: call(request))

    def outcome(attempt: Attempt) -> Outcome:
        try:
            return attempt.rows()
        except Rejection as rejection:
            return rejection
        except CapReached:
            return None
        except BaseException:
            stopped.set()
            raise

    makers = {"written": job.writer.name, "checked": job.checker.name}
    attempts = [  # a pair from each source in turn, so that a cap leaves some of each
        Attempt(source, stamp, number, job.seed, ask, makers)
        for number in range(job.pairs)
        for source, stamp in zip(sources, stamps, strict=True)
    ]
    outcomes = []
    with ThreadPoolExecutor(workers) as pool:
        try:
            for one in pool.map(outcome, attempts):
                outcomes.append(one)
                on_progress(len(outcomes), len(attempts), "Writing and checking pairs")
        finally:
            stopped.set()  # calls in flight are still stored, but no new one starts
    return _files(job, store, splits, zip(attempts, outcomes, strict=True))


def _files(
    job: Job, store: Store, splits: dict[str, str], outcomes: Iterable[tuple[Attempt, Outcome]]
) -> dict[str, bytes]:
    rows: dict[str, list[Row]] = {split: [] for split in SPLIT_FILES}
    rejected, texts = [], set[int]()
    counts: dict[str, Counter[str]] = {}
    for attempt, outcome in outcomes:
        if isinstance(outcome, list):
            digests = {text_digest(row["text"]) for row in outcome}
            if len(digests - texts) == 2:
                texts |= digests
                rows[splits[attempt.source.family]] += outcome
            else:
                outcome = Rejection("a text is repeated")
        if isinstance(outcome, Rejection):
            rejected.append({"pair": attempt.name, "reason": outcome.reason, "detail": outcome.detail})
        kind = "kept" if isinstance(outcome, list) else "rejected" if outcome else "unfinished"
        counts.setdefault(attempt.source.file.id, Counter(kept=0, rejected=0, unfinished=0))[kind] += 1
    report = {
        "format_version": FORMAT_VERSION,
        **{kind: sum(own[kind] for own in counts.values()) for kind in ("kept", "rejected", "unfinished")},
        "rows": {split: len(own) for split, own in rows.items()},
        "reasons": dict(Counter(one["reason"] for one in rejected).most_common()),
        "calls": len(store.tokens),
        "tokens": sum(store.tokens.values()),
        "sources": counts,
    }
    files = {SPLIT_FILES[split]: _lines(own) for split, own in rows.items()}
    files |= {REJECTED_FILE: _lines(rejected), YIELD_FILE: _document(report), JOB_FILE: _document(job.model_dump())}
    manifest = {
        "format_version": FORMAT_VERSION,
        "training_rows": len(rows["train"]),
        "eval_rows": len(rows["eval"]),
        "file_sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "requests": dict(sorted(store.used.items())),
    }
    return files | {MANIFEST: _document(manifest)}


def _lines(rows: list[Row]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(errors="backslashreplace")


def _document(content: Any) -> bytes:
    return (json.dumps(content, indent=1) + "\n").encode()
