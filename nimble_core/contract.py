"""`schema_config.json`: how a checkpoint was prompted in training, and so must be prompted now."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from nimble_core.errors import ModelError, NimbleError
from nimble_core.files import check_version, setting
from nimble_core.layouts import PromptFormat
from nimble_core.learned import LearnedField, row_owners
from nimble_core.questions import Question
from nimble_core.schema import Schema, parse_schema
from nimble_core.wording import Wording

CONTRACT = "schema_config.json"
FORMAT_VERSION = 2

_FORM_KEYS = {"orders": int, "policy": str, "pooling": str} | dict.fromkeys(
    ("text_share", "scale", "neutral_cosine"), int | float
)
_KEYS = (
    *("format_version", "base_model", "base_revision", "layout", "codes", "wording"),
    *("max_input_tokens", "schema", "learned_tokens", "trained", "pointer"),
    *("sort_choices", *_FORM_KEYS),
)
_VERSION_1 = {"sort_choices": False, "text_share": 0}  # what that version implies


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
    trained: bool = False  # whether the weights were trained on this form, so that further training keeps it
    pointer: bool = False  # whether the folder has no weights, and stands for `base_model`


def read_contract(file: Path, content: dict[str, Any]) -> Contract:
    """Read the file in Nimble's own format."""
    if check_version(file, content, FORMAT_VERSION) == 1:
        content = _VERSION_1 | content
    words = setting(file, content, "wording", dict, {})
    slots = [slot.name for slot in fields(Wording)]
    for key in (*(content.keys() - _KEYS), *(words.keys() - slots)):
        raise ModelError(f"{file} has the unknown key {key!r}.")
    wording = Wording(**{key: setting(file, words, key, str, "") for key in words})
    layout, codes = setting(file, content, "layout", str, "text-first"), setting(file, content, "codes", str, "words")
    schema = setting(file, content, "schema", dict)
    tokens = setting(file, content, "learned_tokens", dict, {})
    showing = {key: setting(file, content, key, kind, getattr(PromptFormat(), key)) for key, kind in _FORM_KEYS.items()}
    showing["sort_choices"] = content.get("sort_choices") is not False
    try:
        questions = () if schema is None and codes != "learned" else parse_schema(schema)
        learned = tuple(_learned_field(question, tokens) for question in questions) if codes == "learned" else ()
        form = PromptFormat(layout, codes, wording, learned, **showing)
    except NimbleError as error:
        raise ModelError(f"{file}: {error}") from None
    return Contract(
        form,
        setting(file, content, "base_model", str),
        setting(file, content, "base_revision", str),
        setting(file, content, "max_input_tokens", int),
        schema,
        trained=content.get("trained") is not False,
        pointer=content.get("pointer") is True,
    )


def contract_json(contract: Contract) -> dict[str, Any]:
    """Return the file's content. All the wording is written out, so that new defaults never change a saved model."""
    form = contract.form
    content = {
        "format_version": FORMAT_VERSION,
        "base_model": contract.base_model,
        "base_revision": contract.base_revision,
        "layout": form.layout,
        "codes": form.codes,
        "wording": asdict(form.wording),
        "sort_choices": form.sort_choices,
        "orders": form.orders,
        "text_share": form.text_share,
        "policy": form.policy or None,
        **{key: getattr(form, key) for key in ("pooling", "scale", "neutral_cosine") if form.layout == "vectors"},
        "max_input_tokens": contract.max_input_tokens,
        "schema": contract.schema,
        "learned_tokens": {field.question.name: list(field.tokens) for field in form.learned} or None,
        "trained": None if contract.trained else False,
        "pointer": contract.pointer or None,
    }
    return {key: value for key, value in content.items() if value is not None}


def _learned_field(question: Question, tokens: dict[str, Any]) -> LearnedField:
    own = tokens.get(question.name)
    ids = [token for token in own if type(token) is int and token >= 0] if isinstance(own, list) else []
    if ids != own or not len(ids) == len(set(ids)) == len(row_owners(question)):
        raise ModelError(f"learned_tokens must give field {question.name!r} a token id of its own for each choice.")
    return LearnedField(question, tuple(ids))
