"""`schema_config.json`: how a checkpoint was prompted in training, and so must be prompted now."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from nimble_core.errors import ModelError, NimbleError
from nimble_core.files import setting
from nimble_core.layouts import PromptFormat
from nimble_core.schema import Schema, parse_schema
from nimble_core.wording import Wording

CONTRACT = "schema_config.json"
FORMAT_VERSION = 1

_KEYS = ("format_version", "base_model", "base_revision", "layout", "codes", "wording", "max_input_tokens", "schema")


@dataclass(frozen=True, slots=True)
class Contract:
    """A stock model's is all defaults."""

    form: PromptFormat = field(default_factory=PromptFormat)
    base_model: str | None = None
    base_revision: str | None = None
    max_input_tokens: int | None = None
    schema: Schema | None = None
    temperature: float | None = None
    needs_temperature: bool = False  # its publisher refuses to score it at 1


def read_contract(file: Path, content: dict[str, Any]) -> Contract:
    """Read the file in Nimble's own format."""
    version = content.get("format_version")
    if version != FORMAT_VERSION:
        raise ModelError(f"{file} has format_version {version!r}; this release of Nimble reads {FORMAT_VERSION}.")
    words = setting(file, content, "wording", dict, {})
    slots = [slot.name for slot in fields(Wording)]
    for key in (*(content.keys() - _KEYS), *(words.keys() - slots)):
        raise ModelError(f"{file} has the unknown key {key!r}.")
    wording = Wording(**{key: setting(file, words, key, str, "") for key in words})
    layout, codes = setting(file, content, "layout", str, "text-first"), setting(file, content, "codes", str, "words")
    schema = setting(file, content, "schema", dict)
    try:
        form = PromptFormat(layout, codes, wording)
        if schema is not None:
            parse_schema(schema)
    except NimbleError as error:
        raise ModelError(f"{file}: {error}") from None
    return Contract(
        form,
        setting(file, content, "base_model", str),
        setting(file, content, "base_revision", str),
        setting(file, content, "max_input_tokens", int),
        schema,
    )
