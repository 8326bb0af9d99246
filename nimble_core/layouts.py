"""Layouts: the order in which a prompt gives the text and the questions, as strings."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nimble_core.errors import InputError, did_you_mean
from nimble_core.learned import LearnedField, find_learned
from nimble_core.schema import Question
from nimble_core.wording import Wording

LAYOUTS = ("text-first", "schema-first", "nimble")
CODES = ("words", "letters", "learned")


@dataclass(frozen=True, slots=True)
class PromptFormat:
    """Everything but the schema and the text that decides a prompt. It belongs to the checkpoint."""

    layout: str = "text-first"
    codes: str = "words"
    wording: Wording = field(default_factory=Wording)
    learned: tuple[LearnedField, ...] = ()
    # What Bespoke's checkpoints fix besides
    wide_system: str = ""  # the system prompt when a field has more than 26 choices
    max_choices: int | None = None
    letters: tuple[str, ...] = ()
    letter_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, value, known in (("layout", self.layout, LAYOUTS), ("codes", self.codes, CODES)):
            if value not in known:
                raise InputError(
                    f"{name} must be one of {', '.join(known)}, not {value!r}.{did_you_mean(value, known)}"
                )


@dataclass(frozen=True, slots=True)
class Script:
    """A user's message is `opening + escape(text) + bridge + ending`, with one ending for each field."""

    system: str
    opening: str
    bridge: str
    endings: list[str]
    escape: Callable[[str], str] = str


def write_script(form: PromptFormat, questions: Sequence[Question], codes: Sequence[Sequence[str]]) -> Script:
    """Word the prompts. `codes` holds, for each question, the code of each choice."""
    if form.layout == "nimble":
        return _nimble_script(form, questions, codes)
    words = form.wording
    if form.codes == "learned":
        names = [find_learned(form.learned, question).question.name for question in questions]
        return Script("", words.learned_opening, "", [words.learned_marker.format(name=name) for name in names])
    asked = [_ask(form, question, own) for question, own in zip(questions, codes, strict=True)]
    if form.layout == "text-first":
        return Script(words.system, words.before_text, words.after_text, asked)
    listed = "\n\n".join(
        words.schema_question.format(name=question.name, question=text)
        for question, text in zip(questions, asked, strict=True)
    )
    opening = words.schema_opening.format(questions=listed) + words.before_text
    markers = [words.schema_marker.format(name=question.name) for question in questions]
    return Script(words.system, opening, words.after_text, markers)


def reply_around(form: PromptFormat, question: Question) -> tuple[str, str]:
    """Return the words of the model's reply before a code, and after it."""
    words = form.wording
    if form.layout == "nimble":
        return "", ""
    reply = words.boolean_reply if question.kind == "boolean" else words.reply
    before, _, after = (words.letter_reply if form.codes == "letters" else reply).partition("{code}")
    return before, after


def choice_words(words: Wording, question: Question) -> list[str]:
    """Return the choices as a person would write them, which is how a stock model knows them."""
    if question.kind == "boolean":
        return [words.yes if choice.value else words.no for choice in question.choices]
    labels = [choice.label for choice in question.choices]
    spaced = [" ".join(label.replace("_", " ").split()) for label in labels]
    written = [label[:1].upper() + label[1:] for label in spaced]
    return written if all(written) and len(set(written)) == len(labels) else labels


def _ask(form: PromptFormat, question: Question, codes: Sequence[str]) -> str:
    words = form.wording
    choices = list(zip(codes, choice_words(words, question), (c.description for c in question.choices), strict=True))
    if form.codes == "letters":
        lines = (
            words.letter_option.format(code=code, label=label)
            + (words.letter_note.format(description=note) if note else "")
            for code, label, note in choices
        )
        return words.letter_question.format(description=question.description, options="\n".join(lines))
    return (words.boolean_question if question.kind == "boolean" else words.question).format(
        description=question.description,
        options=words.option_separator.join(label for _, label, _ in choices),
        notes="".join(words.note.format(label=label, description=note) for _, label, note in choices if note),
    )


def _nimble_script(form: PromptFormat, questions: Sequence[Question], codes: Sequence[Sequence[str]]) -> Script:
    """Bespoke's layout: the text and the whole schema as one JSON object, then the name of one field."""
    fields = []
    for question, own in zip(questions, codes, strict=True):
        choices = []
        for choice, code in zip(question.choices, own, strict=True):
            # It has no score type: levels are an enum of their numbers.
            value, note = (choice.key, choice.label) if question.kind == "score" else (choice.value, choice.description)
            choices.append({"code": code, "value": value} | ({"description": note} if note else {}))
        fields.append({"name": question.name, "description": question.description, "choices": choices})
    wide = any(len(question.choices) > 26 for question in questions)
    return Script(
        system=form.wide_system if wide else form.wording.system,
        opening='{"context": "',
        bridge=f'", "schema": {_safe_json(fields)}}}\n\nRequested field: ',
        endings=[_safe_json(question.name) for question in questions],
        escape=lambda text: _safe_json(text)[1:-1],
    )


def _safe_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c").replace(">", "\\u003e")
