"""The data of the runs that a model came from, on which further training may do harm.

A run stores no text, only where its files were. Rows in them that no run has trained on make the test.
"""

import random
from pathlib import Path
from typing import Any

from nimble_core.errors import NimbleError
from nimble_core.files import read_json
from nimble_core.labelled import Example, read_labelled, text_digest
from nimble_core.schema import parse_schema, schema_of
from nimble_training.plan import READING, Job, Plan
from nimble_training.run_folder import RUN_FILE

Source = dict[str, Any]  # the arguments of `read_labelled`

DROP = 0.02  # a fall in accuracy that is flagged
_MOST_ROWS = 500


def earlier_sources(job: Job, plan: Plan) -> list[Source]:
    if "earlier" in job:
        return [{"data": [file]} | {key: job.get(key) for key in READING} for file in job["earlier"]]
    record = plan.parent.folder / RUN_FILE
    return list(read_json(record).get("sources", [])) if record.exists() else []


def own_source(job: Job, plan: Plan) -> Source:
    schema = job.get("schema")
    if plan.dataset.inferred:
        schema = schema_of(plan.training[0].questions) if plan.contract.schema else None
    return {"data": job["data"], "schema": schema} | {key: job.get(key) for key in READING}


def earlier_rows(sources: list[Source], plan: Plan) -> tuple[dict[str, list[Example]], dict[str, str]]:
    """Return held-out rows by the names of their files, and why any other file cannot be used."""
    known = parse_schema(plan.parent.contract.schema) if plan.parent.contract.schema else ()
    found: dict[str, list[Example]] = {}
    missing: dict[str, str] = {}
    for source in sources:
        name = ", ".join(Path(file).name for file in source["data"])
        name += f" ({len(found) + len(missing) + 1})" * (name in found or name in missing)
        try:
            rows = read_labelled(**source, known=known).examples
            rows = [row for row in rows if text_digest(row.text) not in plan.seen.training]
            rows = random.Random(0).sample(rows, min(len(rows), _MOST_ROWS))
            plan.encoder.check(rows)
        except NimbleError as error:
            missing[name] = str(error)
            continue
        if rows:
            found[name] = rows
        else:
            missing[name] = "All its rows have been trained on."
    return found, missing
