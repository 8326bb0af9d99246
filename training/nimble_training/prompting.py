"""Chooses the kind of adapter from the data, and so how it is prompted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from nimble_core.checkpoint import Checkpoint
from nimble_core.contract import Contract
from nimble_core.errors import InputError
from nimble_core.labelled import Example
from nimble_core.layouts import ENCODER_LAYOUTS, PromptFormat, choice_words, presentations
from nimble_core.learned import LearnedField, row_owners, same_question
from nimble_core.parts import tag_parts
from nimble_core.questions import Question
from nimble_core.schema import schema_of
from nimble_core.tokenizer import Tokenizer
from nimble_core.wording import Wording
from nimble_training.recipe import Recipe

# A longer list costs more in each step than it teaches: the rows of the head already start from the choices' words.
_MOST_LISTED = 12


def new_contract(
    parent: Checkpoint, tokenizer: Tokenizer, examples: Sequence[Example], recipe: Recipe, policy: str | None = None
) -> Contract:
    schemas = list({id(example.questions): example.questions for example in examples}.values())
    fixed = schemas[0] if all(schema == schemas[0] for schema in schemas) else None
    trained = parent.contract.trained
    if parent.contract.form.is_encoder or recipe.layout in ENCODER_LAYOUTS:
        form = _encoder_form(parent, recipe)
    else:
        form = _kept_form(parent, recipe) if trained else _chosen_form(fixed, recipe)
    form = replace(form, policy=parent.contract.form.policy if policy is None else policy)
    if form.codes == "learned":
        labelled = {(id(example.questions), name) for example in examples for name in example.labels}
        asked = [
            question
            for schema in schemas
            for question in schema
            if any((id(schema), one.name) in labelled for one in _labelled_as(question))
        ]
        if unlabelled := [q.name for q in fixed or () if q not in asked and q not in _questions(form)]:
            raise InputError(f"No training row has a label for field {unlabelled[0]!r}. Add some, or remove the field.")
        wording = form.wording if trained else replace(form.wording, learned_opening=_opening(form.wording, asked))
        form = replace(form, wording=wording, learned=_learned_fields(form.learned, asked, tokenizer))
        fixed = _questions(form)
    return Contract(
        form,
        base_model=parent.base_name,
        base_revision=parent.weights_revision,
        max_input_tokens=recipe.max_input_tokens or parent.contract.max_input_tokens,
        schema=None if fixed is None else schema_of(fixed),
        trained=True,
    )


def _chosen_form(fixed: Sequence[Question] | None, recipe: Recipe) -> PromptFormat:
    codes = recipe.codes or ("learned" if fixed and recipe.layout != "text-first" else "words")
    layout = recipe.layout or ("schema-first" if fixed else "text-first")
    if codes == "learned" and (layout != "schema-first" or not fixed):
        raise InputError("Learned codes need one schema for all rows, and the schema-first layout. Use words.")
    return PromptFormat(layout, codes)


def _encoder_form(parent: Checkpoint, recipe: Recipe) -> PromptFormat:
    form = parent.contract.form
    if not form.is_encoder or recipe.layout not in (None, *ENCODER_LAYOUTS):
        raise InputError(f"The vectors and cross layouts are for encoders alone, and {parent.name!r} is {form.layout}.")
    if recipe.codes or recipe.rank or recipe.alpha:
        raise InputError("An encoder's own weights are trained, with no adapter. Leave out codes, rank and alpha.")
    return replace(form, layout=recipe.layout or form.layout)


def _kept_form(parent: Checkpoint, recipe: Recipe) -> PromptFormat:
    form = parent.contract.form
    if recipe.codes not in (None, form.codes) or recipe.layout not in (None, form.layout):
        raise InputError(
            f"Model {parent.name!r} was trained on the {form.layout} layout with codes {form.codes!r}, and goes on "
            "with them. Leave out layout and codes, or start from its base model."
        )
    return form


def _labelled_as(question: Question) -> Iterable[Question]:
    return tag_parts(question) if question.kind == "multi" else [question]


def _questions(form: PromptFormat) -> tuple[Question, ...]:
    return tuple(field.question for field in form.learned)


def _opening(words: Wording, questions: Iterable[Question]) -> str:
    lines = ["Label the text."]
    for question in questions:
        line = question.name + (f": {question.description}" if question.description != question.name else "")
        if len(question.choices) <= _MOST_LISTED:
            shown = presentations(PromptFormat(), question)[0]
            choices = zip(choice_words(words, shown), (c.description for c in shown.choices), strict=True)
            line += f" ({', '.join(f'{word}: {note}' if note else word for word, note in choices)})"
        lines.append(line)
    return "\n".join(lines) + "\n\n" + words.before_text


def _learned_fields(
    earlier: Sequence[LearnedField], asked: Sequence[Question], tokenizer: Tokenizer
) -> tuple[LearnedField, ...]:
    """Give each new choice a rare token. A choice that was trained before keeps its own."""
    fields = {field.question.name: field for field in earlier}
    taken = {token for field in earlier for token in field.tokens}
    free = (token for token in tokenizer.rare_tokens() if token not in taken)
    done: dict[str, Question] = {}
    for question in asked:
        if not same_question(done.setdefault(question.name, question), question):
            raise InputError(
                f"The rows ask different questions under the name {question.name!r}, and a model with learned codes "
                "has one for each name. Start from its base model."
            )
        old = fields.get(question.name)
        kept = {} if old is None else dict(zip(_row_names(old.question), old.tokens, strict=True))
        new = [label for label in _row_names(question) if label not in kept]
        kept.update(zip(new, islice(free, len(new)), strict=False))
        if not all(label in kept for label in new):
            raise InputError("The schema has more choices than the model has tokens. Split it, or use words as codes.")
        fields[question.name] = LearnedField(question, tuple(kept[label] for label in _row_names(question)))
    return tuple(fields.values())


def _row_names(question: Question) -> list[str]:
    return [choice.label if choice else "" for choice in row_owners(question)]
