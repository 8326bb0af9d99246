"""Layouts: the order in which a prompt gives the text and the questions, as strings."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from nimble_core.errors import InputError, did_you_mean
from nimble_core.learned import LearnedField
from nimble_core.questions import Choice, Question
from nimble_core.texts import broken_character
from nimble_core.wording import Wording

ENCODER_LAYOUTS = ("vectors", "cross")  # see statements.py
LAYOUTS = ("text-first", "schema-first", "nimble", *ENCODER_LAYOUTS)
POOLINGS = ("mean", "cls")
CODES = ("words", "letters", "learned")
MAX_ORDERS = 24


@dataclass(frozen=True, slots=True)
class PromptFormat:
    """Everything but the schema and the text that decides a prompt. It belongs to the checkpoint."""

    layout: str = "text-first"
    codes: str = "words"
    wording: Wording = field(default_factory=Wording)
    learned: tuple[LearnedField, ...] = ()
    sort_choices: bool = True  # so that their order in the schema cannot matter
    orders: int = 1  # how many orders of the choices to average over
    text_share: float = 0.25  # of the token limit; a list of choices that would leave less for the text is left out
    policy: str = ""
    # For option vectors: a logit is scale * (cosine - neutral_cosine), so none wins when no choice is nearer than that.
    pooling: str = "mean"
    scale: float = 20.0
    neutral_cosine: float = 0.3
    # What Bespoke's checkpoints fix besides
    wide_system: str = ""  # the system prompt when a field has more than 26 choices
    max_choices: int | None = None
    letters: tuple[str, ...] = ()
    letter_tokens: tuple[int, ...] = ()

    @property
    def is_encoder(self) -> bool:
        return self.layout in ENCODER_LAYOUTS

    @property
    def asks_fields_apart(self) -> bool:
        """Whether a field's answer is the same whatever else is in the schema."""
        return self.layout == "text-first" or self.codes == "learned" or self.is_encoder

    @property
    def preamble(self) -> str:
        return self.wording.policy.format(policy=self.policy.strip()) if self.policy.strip() else ""

    def __post_init__(self) -> None:
        named = (("layout", self.layout, LAYOUTS), ("codes", self.codes, CODES), ("pooling", self.pooling, POOLINGS))
        for name, value, known in named:
            if value not in known:
                raise InputError(
                    f"{name} must be one of {', '.join(known)}, not {value!r}.{did_you_mean(value, known)}"
                )
        if type(self.orders) is not int or not 1 <= self.orders <= MAX_ORDERS:
            raise InputError(f"orders must be a whole number from 1 to {MAX_ORDERS}, not {self.orders!r}.")
        if self.orders > 1 and not self.asks_fields_apart:
            raise InputError(f"orders needs the text-first layout, and this is {self.layout}. Leave orders out.")
        if not isinstance(self.policy, str):
            raise InputError(f"The policy must be a string, not {type(self.policy).__name__}.")
        if cause := broken_character(self.policy):
            raise InputError(f"The policy {cause}")


@dataclass(frozen=True, slots=True)
class Script:
    """A user's message is `opening + escape(text) + bridge + ending`, with one ending for each field."""

    system: str
    opening: str
    bridge: str
    endings: list[str]
    escape: Callable[[str], str] = str


def presentations(form: PromptFormat, question: Question) -> list[Question]:
    """Return the question with its choices in each order that it is shown in: rotations, forwards and backwards."""
    named = [choice for choice in question.choices if choice.value is not None]
    last = [choice for choice in question.choices if choice.value is None]
    if form.sort_choices and form.layout != "nimble" and question.kind == "enum" and not question.shuffled:
        named.sort(key=lambda choice: (choice.label.casefold(), choice.label), reverse=True)  # yes, then no
    is_listed = question.kind == "enum" or (question.kind == "boolean" and form.codes == "letters")
    count = form.orders if is_listed else 1
    starts = [turn // 2 * len(named) // -(-count // 2) for turn in range(count)]
    orders = ((*(named[start:] + named[:start])[:: (-1) ** turn], *last) for turn, start in enumerate(starts))
    return [replace(question, choices=choices) for choices in (dict.fromkeys(orders) if count > 1 else orders)]


def write_script(
    form: PromptFormat, questions: Sequence[Question], codes: Sequence[Sequence[str]], unlisted: Collection[str] = ()
) -> Script:
    """Word the prompts. `codes` has the code of each question's choices; `unlisted` questions do not show theirs."""
    words, policy = form.wording, form.preamble
    if form.layout == "nimble":
        return _nimble_script(form, questions, codes, policy)
    if form.codes == "learned":
        return Script("", policy + words.learned_opening, "", [_marker(words, question) for question in questions])
    asked = [ask(form, one, own, one.name not in unlisted) for one, own in zip(questions, codes, strict=True)]
    if form.layout == "text-first":
        return Script(words.system, policy + words.before_text, words.after_text, asked)
    listed = "\n\n".join(
        words.schema_question.format(name=question.name, question=text)
        for question, text in zip(questions, asked, strict=True)
    )
    opening = policy + words.schema_opening.format(questions=listed) + words.before_text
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
    spaced = [words.none if choice.value is None else spoken(choice) for choice in question.choices]
    written = [label[:1].upper() + label[1:] for label in spaced]
    return written if all(written) and len(set(written)) == len(labels) else labels


def spoken(choice: Choice) -> str:
    return " ".join(choice.label.replace("_", " ").split())


def full_description(words: Wording, question: Question) -> str:
    """Word what a question asks. A part of a field also says which part it is."""
    if tag := question.tag:
        note = words.note.format(label=spoken(tag), description=tag.description) if tag.description else ""
        return words.tag.format(description=question.description, label=spoken(tag) or tag.label) + note
    if question.given:
        parent, answer = question.given
        said = {True: words.yes, False: words.no}[answer.value] if type(answer.value) is bool else spoken(answer)
        return words.given.format(parent=parent, answer=said, description=question.description)
    return question.description


def _marker(words: Wording, question: Question) -> str:
    """All the choices of a multi field are read at one marker."""
    name = question.field
    if question.given:
        name = words.learned_given.format(name=name, answer=question.given[1].label)
    return words.learned_marker.format(name=name)


def ask(form: PromptFormat, question: Question, codes: Sequence[str], listed: bool = True) -> str:
    words, description = form.wording, full_description(form.wording, question)
    if not listed:
        return words.unlisted_question.format(description=description)
    choices = list(zip(codes, choice_words(words, question), (c.description for c in question.choices), strict=True))
    if form.codes == "letters":
        lines = (
            words.letter_option.format(code=code, label=label)
            + (words.letter_note.format(description=note) if note else "")
            for code, label, note in choices
        )
        return words.letter_question.format(description=description, options="\n".join(lines))
    return (words.boolean_question if question.kind == "boolean" else words.question).format(
        description=description,
        options=words.option_separator.join(label for _, label, _ in choices),
        notes="".join(words.note.format(label=label, description=note) for _, label, note in choices if note),
    )


def _nimble_script(
    form: PromptFormat, questions: Sequence[Question], codes: Sequence[Sequence[str]], policy: str
) -> Script:
    """Bespoke's layout: the text and the whole schema as one JSON object, then the name of one field."""
    fields = []
    for question, own in zip(questions, codes, strict=True):
        choices = []
        for choice, code in zip(question.choices, own, strict=True):
            # It has no score type: levels are an enum of their numbers.
            value = choice.value if question.kind == "boolean" else choice.key
            note = choice.label if question.kind == "score" else choice.description
            choices.append({"code": code, "value": value} | ({"description": note} if note else {}))
        description = full_description(form.wording, question)
        fields.append({"name": question.name, "description": description, "choices": choices})
    wide = any(len(question.choices) > 26 for question in questions)
    return Script(
        system=form.wide_system if wide else form.wording.system,
        opening='{"context": "' + _safe_json(policy)[1:-1],
        bridge=f'", "schema": {_safe_json(fields)}}}\n\nRequested field: ',
        endings=[_safe_json(question.name) for question in questions],
        escape=lambda text: _safe_json(text)[1:-1],
    )


def _safe_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c").replace(">", "\\u003e")
