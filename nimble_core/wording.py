"""The words of a prompt. They are data, so that a checkpoint can keep the ones that it was trained with."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Wording:
    """Templates for `str.format`. Users' text only ever fills their slots.

    The text that follows the user's text ends in a space, where tokens never join: so each field's question is
    tokenised once, apart from any text.
    """

    system: str = ""
    before_text: str = "Text: "
    after_text: str = "\n\nQuestion: "

    # Questions about enums and scores, and booleans under letter codes
    question: str = "{description}\n\nOptions:\n{options}\n\nAnswer with one of the options."
    option: str = "- {label}{note}"
    option_separator: str = "\n"
    note: str = ": {description}"
    reply: str = 'The answer is "'
    reply_end: str = '"'
    letter_question: str = "{description}\n\nOptions:\n{options}\n\nAnswer with the option's code."
    letter_option: str = "{code}. {label}{note}"
    letter_reply: str = "Answer: "

    # Booleans under word codes. `notes` has a line for each described answer.
    yes_no_question: str = "{description}\n{notes}Answer Yes or No."
    yes_no_reply: str = ""
    yes: str = "Yes"
    no: str = "No"

    # The schema-first layout lists every question, then gives the text and one field's marker.
    schema_opening: str = "You will be asked one of these questions about a text.\n\n{questions}\n\n"
    schema_question: str = "Question {name}: {question}"
    schema_marker: str = "{name}"
