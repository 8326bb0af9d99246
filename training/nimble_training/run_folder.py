"""A run's folder: its record, its live metrics, the best adapter so far, and the state to resume from."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nimble_core.errors import InputError, first_line
from nimble_core.files import LOCK_FILE, check_version, only_writer, read_json, write_json, write_whole

RUN_FILE, METRICS_FILE, STATE_FILE = "run.json", "metrics.jsonl", "resume.state"
FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path, writes: bool) -> None:
        """Of several processes, one `writes`; for the others, writing does nothing."""
        self.path, self.writes = path, writes

    def earlier_record(self, resume: bool) -> dict[str, Any] | None:
        """Return the record of the run that is to go on, or None if the folder is free for a new one."""
        if resume and (self.path / RUN_FILE).exists():
            record = read_json(self.path / RUN_FILE)
            check_version(self.path / RUN_FILE, record, FORMAT_VERSION)
            return record
        if self.path.exists() and not (self.path.is_dir() and {f.name for f in self.path.iterdir()} <= {LOCK_FILE}):
            unfinished = (self.path / RUN_FILE).exists() and "result" not in read_json(self.path / RUN_FILE)
            fix = "Name a new folder" + ", or go on with its run by --resume" * unfinished
            raise InputError(f"{self.path} already exists. {fix}.")
        return None

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Make the folder, and keep any other run out of it."""
        if not self.writes:
            yield
            return
        with only_writer(self.path):
            self.earlier_record(resume)  # another run may have used it since it was last looked at
            yield

    def write_record(self, record: dict[str, Any]) -> None:
        if self.writes:
            write_json(self.path / RUN_FILE, {"format_version": FORMAT_VERSION, **record})

    def log(self, **metrics: Any) -> None:
        if self.writes:
            with (self.path / METRICS_FILE).open("a") as lines:
                lines.write(json.dumps(metrics) + "\n")

    def save_state(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        if self.writes:
            notes = {"progress": json.dumps(progress), "logged": str((self.path / METRICS_FILE).stat().st_size)}
            write_whole(self.path / STATE_FILE, save(tensors, notes))

    def load_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the last saved state, or nothing. Metrics that were logged after it are dropped."""
        tensors, notes = {}, {"progress": "{}", "logged": "0"}
        if (self.path / STATE_FILE).exists():
            try:
                with safe_open(self.path / STATE_FILE, "pt") as state:
                    tensors, notes = {name: state.get_tensor(name) for name in state.offset_keys()}, state.metadata()
            except SafetensorError as error:
                fix = "Remove it to train again from the first step"
                raise InputError(f"{self.path / STATE_FILE} is damaged ({first_line(error)}). {fix}.") from None
        if self.writes:
            with (self.path / METRICS_FILE).open("a") as lines:
                lines.truncate(min(int(notes["logged"]), lines.tell()))
        return tensors, json.loads(notes["progress"])

    def drop_state(self) -> None:
        if self.writes:
            (self.path / STATE_FILE).unlink(missing_ok=True)
