"""The JSON files of a model's folder."""

import json
from pathlib import Path
from typing import Any

from nimble_core.errors import ModelError, first_line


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


def setting(file: Path, content: dict[str, Any], key: str, kind: Any, default: Any = None) -> Any:
    """Return the value under `key`, which must be of this kind if it is there."""
    value = content.get(key)
    if value is not None and (not isinstance(value, kind) or isinstance(value, bool)):
        raise ModelError(f"{file}: {key} cannot be {value!r}.")
    return default if value is None else value
