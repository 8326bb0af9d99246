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

    # Under word codes. `notes` has a `note` for each choice that is described. Small models follow the order of a
    # formal list more than the text, and so choices are given in passing.
    question: str = "{description} (such as {options}, etc.){notes}"
    option_separator: str = ", "
    note: str = "\n{label}: {description}"
    reply: str = 'The best fit for this text would be "{code}"'
    boolean_question: str = "{description}{notes}"
    boolean_reply: str = "The answer is {code}"
    yes: str = "yes"
    no: str = "no"
    none: str = "None of these"
    unlisted_question: str = "{description}"  # when the choices would not fit

    # A policy stands before all else. The parts of a multi or dependent field have descriptions of their own.
    policy: str = "Policy: {policy}\n\n"
    tag: str = '{description}\nDoes "{label}" apply?'
    given: str = '{parent} The answer is "{answer}".\n{description}'

    # Under letter codes, for every type
    letter_option: str = "{code}. {label}"
    letter_note: str = ": {description}"
    letter_question: str = "{description}\n\nOptions:\n{options}\n\nAnswer with the option's code."
    letter_reply: str = "Answer: {code}"

    # The schema-first layout lists every question, then gives the text and one field's marker.
    schema_opening: str = "You will be asked one of these questions about a text.\n\n{questions}\n\n"
    schema_question: str = "Question {name}: {question}"
    schema_marker: str = "{name}"

    # Under learned codes there is no chat template, and the answer is read right after the marker. Training writes
    # the opening out whole, so it has no slots.
    learned_opening: str = "Text: "
    learned_marker: str = "\n{name}:"
    learned_given: str = "{name} if {answer}"

    # An encoder scores a statement for each choice. A vector is pooled over the choice's words, not their context.
    statement_note: str = "{label}: {description}"
    vector_context: str = " ({description})"
    hypothesis: str = "{description} It is {label}."
