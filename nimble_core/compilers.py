"""Finds the compiler for a model's kind."""

from collections.abc import Sequence

from nimble_core.compiled import Compiled
from nimble_core.layouts import PromptFormat
from nimble_core.prompts import CompiledSchema
from nimble_core.questions import Question
from nimble_core.statements import CrossSchema, VectorSchema
from nimble_core.tokenizer import Tokenizer


def compile_schema(
    tokenizer: Tokenizer, form: PromptFormat, questions: Sequence[Question], limit: int, spare: int = 0
) -> Compiled:
    """A prompt is worded for `limit` tokens, and may then go over that by `spare`."""
    if form.is_encoder:
        return (VectorSchema if form.layout == "vectors" else CrossSchema)(tokenizer, form, questions, limit)
    return CompiledSchema(tokenizer, form, questions, limit, spare)
