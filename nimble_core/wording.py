"""The words of a prompt. They are data, so that a checkpoint can keep the ones that it was trained with."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Wording:
    """Templates for `str.format`. Users' text only ever fills their slots.

    A reply is the opening of the model's own turn. It has the one slot `{code}`.

    The text that follows the user's text ends in a space, where tokens never join: so each field's question is
    tokenised once, apart from any text.
    """

    system: str = ""
    before_text: str = "Text: "
    after_text: str = "\n\nQuestion: "

    # Under word codes. `notes` has a `note` for each choice that is described.
    option: str = "{label}"
    option_separator: str = ", "
    note: str = "\n{label}: {description}"
    enum_question: str = "{description} (for example {options}, etc.){notes}"
    enum_reply: str = "Category: {code}"
    score_question: str = "{description} (for example {options}, etc.)"
    score_reply: str = 'The answer is "{code}"'
    boolean_question: str = "{description}{notes}\nAnswer Yes or No."
    boolean_reply: str = "{code}"
    yes: str = "Yes"
    no: str = "No"

    # Under letter codes, for every type
    letter_option: str = "{code}. {label}"
    letter_note: str = ": {description}"
    letter_question: str = "{description}\n\nOptions:\n{options}\n\nAnswer with the option's code."
    letter_reply: str = "Answer: {code}"

    # The schema-first layout lists every question, then gives the text and one field's marker.
    schema_opening: str = "You will be asked one of these questions about a text.\n\n{questions}\n\n"
    schema_question: str = "Question {name}: {question}"
    schema_marker: str = "{name}"
