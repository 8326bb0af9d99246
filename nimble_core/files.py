"""The small files of a model's folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nimble_core.errors import InputError, ModelError, first_line

LOCK_FILE = ".lock"


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {first_line(error)}.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} should hold a JSON object, not a {type(content).__name__}.")
    return content


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """Replace a file so that a reader, or a crash, finds the old content or the new and never a part.

    Unless it is `durable`, which takes time, that holds for a crash of the process but not of the machine.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_json(path: Path, content: Any) -> None:
    write_whole(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Give a folder to fill, which becomes `target` only when whole."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            yield folder
            folder.rename(target)  # fails, and replaces nothing, if the target has been filled meanwhile
    except OSError as error:
        raise InputError(f"Cannot write {target}: {first_line(error)}") from error


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Make the folder, and keep any other run out of it."""
    from filelock import FileLock, Timeout  # slow to import, for `nimble --help`

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or name a new folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
    with lock:
        yield


def copy_files(origin: Path, patterns: Iterable[str], folder: Path) -> None:
    for file in (file for pattern in patterns for file in origin.glob(pattern) if file.is_file()):
        shutil.copyfile(file, folder / file.name)


def check_version(file: Path, content: dict[str, Any], newest: int) -> int:
    if (version := content.get("format_version")) not in range(1, newest + 1):
        raise ModelError(f"{file} has format_version {version!r}; this release of Nimble reads up to {newest}.")
    return int(content["format_version"])


def setting(file: Path, content: dict[str, Any], key: str, kind: Any, default: Any = None) -> Any:
    """Return the value under `key`, which must be of this kind if it is there."""
    value = content.get(key)
    if value is not None and (not isinstance(value, kind) or isinstance(value, bool)):
        raise ModelError(f"{file}: {key} cannot be {value!r}.")
    return default if value is None else value
