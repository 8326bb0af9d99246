"""The runs folder: training in a process of its own, and reading how each run is going."""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nimble_app.server.errors import ApiError
from nimble_app.server.uploads import Upload
from nimble_core.errors import InputError, NimbleError
from nimble_core.files import read_json
from nimble_training.run_folder import METRICS_FILE, RUN_FILE

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"

_UPLOADS = ".uploads"  # has a folder for each run that was started here, with its data and its log
_LOG = "log.txt"
_MOST_POINTS = 500


class Runs:
    def __init__(self, folder: Path, options: Sequence[str]) -> None:
        """`options` go to each `nimble train`."""
        self.folder, self.options = folder.expanduser().resolve(), options
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the runs folder {folder}: {error.strerror}.") from None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        """Return the runs' names, newest first."""
        files = [*self.folder.glob(f"*/{RUN_FILE}"), *self.folder.glob(f"{_UPLOADS}/*/{_LOG}")]
        inside = sorted((file for file in files if file.resolve() == file), key=lambda file: -file.stat().st_mtime)
        return list(dict.fromkeys(file.parent.name for file in inside))

    def summary(self, name: str) -> dict[str, Any]:
        process = self._processes.get(name)
        running = process is not None and process.poll() is None
        file, log = self._path(name, RUN_FILE), self._path(_UPLOADS, name, _LOG)
        if not file.is_file() and not log.is_file():
            raise ApiError(404, f"There is no run {name!r}.")
        try:
            record = read_json(file) if file.is_file() else {}
        except NimbleError:
            return {"name": name, "state": "failed", "error": f"Its {RUN_FILE} is damaged."}
        last = "".join(log.read_text(errors="replace").splitlines()[-1:]) if log.is_file() else ""
        summary = {"name": name, "steps": record.get("plan", {}).get("steps"), "result": record.get("result")}
        if running or "result" in record:
            return summary | {"state": "training" if running else "finished"}
        if last.startswith("nimble: "):
            error = last.removeprefix("nimble: ").replace(f"{log.parent}/", "").replace(f"{self.folder}/", "")
            return summary | {"state": "failed", "error": error}
        if process is not None and process.returncode > 0:
            return summary | {"state": "failed", "error": f"Training crashed. See {_UPLOADS}/{name}/{_LOG}."}
        return summary | {"state": "unfinished"}

    def curves(self, name: str) -> dict[str, Any]:
        """Return the mean loss over at most a few hundred stretches of steps, and each validation."""
        file = self._path(name, METRICS_FILE)
        # The last piece is empty, or a line that is still being written.
        entries = [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.is_file() else []
        steps = [entry for entry in entries if "loss" in entry]
        size = len(steps) // _MOST_POINTS + 1
        stretches = [steps[start : start + size] for start in range(0, len(steps), size)]
        return {
            "loss": [[own[-1]["step"], sum(entry["loss"] for entry in own) / len(own)] for own in stretches],
            "validation": [
                {"step": entry["step"], **entry["validation"]} for entry in entries if "validation" in entry
            ],
        }

    def start(self, name: str, model: str, upload: Upload, max_error: float | None) -> None:
        with self._lock:
            if busy := [other for other, process in self._processes.items() if process.poll() is None]:
                raise ApiError(409, f"Run {busy[0]!r} is still training. Wait for it, or stop it.")
            output, own = self._path(name), self._path(_UPLOADS, name)
            if output.exists():
                raise ApiError(409, f"There is already a run {name!r}. Choose another name.")
            if own.exists():  # left by a try that was refused before it began
                shutil.rmtree(own)
            own.mkdir(parents=True)
            given = {"model": model, "train": upload.save(own), "output": output, "max-error": max_error}
            given |= {"text-column": upload.text_column, "encoding": upload.encoding}
            options = [*self.options, *(f"--{key}={value}" for key, value in given.items() if value is not None)]
            with (own / _LOG).open("wb") as log:
                self._processes[name] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "nimble_app", "train", *options],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                )

    def stop(self, name: str) -> None:
        """End a run that was started here. `nimble train --resume` can go on with it."""
        process = self._processes.get(name)
        if process is None or process.poll() is not None:
            raise ApiError(409, f"This server is not training {name!r}.")
        process.kill()
        process.wait()

    def finished(self, name: str) -> Path:
        if self.summary(name)["state"] != "finished":
            raise ApiError(409, f"Run {name!r} has not finished.")
        for file in self._path(name).iterdir():
            self._path(name, file.name)
        return self._path(name)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _path(self, *parts: str) -> Path:
        path = self.folder.joinpath(*parts)
        if path.resolve() != path:
            raise ApiError(403, "Links in the runs folder are not followed.")
        return path
