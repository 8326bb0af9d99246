"""How a typed cell is spelled in a format that lacks its type."""

import base64
import datetime
import json
import math
from typing import Any


class UnsavedFormula(str):
    """The text of a workbook formula that no spreadsheet program has computed yet."""


def cell_text(cell: Any) -> str:
    """Return the cell as it is written in CSV."""
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, dict | list | tuple):
        return cell_json(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return str(cell)


def cell_json(cell: Any) -> str:
    """Return strict JSON. What JSON has no type for becomes a string."""
    try:
        return _ENCODER.encode(cell)
    except ValueError:
        return _ENCODER.encode(_spell_non_finite(cell))


def escape_surrogates(text: str) -> str:
    r"""Spell half a surrogate pair as `\ud83d`: UTF-8 cannot hold one, and in JSON that spelling means the same."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _spell_non_finite(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {key: _spell_non_finite(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_spell_non_finite(value) for value in cell]
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=cell_text)
