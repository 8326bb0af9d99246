"""The text that questions are asked about: a string, or a dict or list that is shown as JSON."""

import json
from typing import Any

from nimble_core.errors import InputError

MAX_DEPTH = 64
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff"  # scripts that put no space between words

Text = str | dict[str, Any] | list[Any]


def as_string(text: object) -> str:
    """Check a text and return it as the model sees it."""
    if isinstance(text, dict | list):
        _check_depth(text)
        try:
            text = json.dumps(text, ensure_ascii=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"The text cannot be written as JSON: {error}.") from None
    if text is None or (isinstance(text, str) and not text.strip()):
        raise InputError("The text is empty.")
    if not isinstance(text, str):
        raise InputError(f"The text must be a string, a dict or a list, not {type(text).__name__}.")
    if cause := broken_character(text):
        raise InputError(f"The text {cause}")
    return text


def broken_character(text: str) -> str | None:
    """Describe the first lone surrogate in `text`, if it has one: no tokenizer can read it."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = f"U+{ord(text[error.start]):04X}"
        return f"has half a character (the lone surrogate {code}) at position {error.start}. Remove it."
    return None


def _check_depth(state: object) -> None:
    level: list[Any] = [state]
    for _ in range(MAX_DEPTH):
        inner = (item for box in level for item in (box.values() if isinstance(box, dict) else box))
        level = list({id(item): item for item in inner if isinstance(item, dict | list | tuple)}.values())
        if not level:
            return
    raise InputError(f"The text is JSON nested over {MAX_DEPTH} deep, which is the limit. Flatten it.")
