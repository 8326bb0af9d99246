"""A result as an instance of the user's Pydantic model."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nimble_core.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel


@dataclass(frozen=True, slots=True)
class Decision[T]:
    value: T
    probabilities: dict[str, dict[str, float]]  # by field, then by choice
    result: dict[str, Any]  # all that `score` returns


def as_decision[T: BaseModel](model: type[T], result: dict[str, Any]) -> Decision[T]:
    try:
        value = model.model_validate_json(json.dumps(result["output"]))
    except ValueError as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[1:3])
        raise InputError(f"{model.__name__} refuses the answers {result['output']}: {cause}") from error
    return Decision(value, {name: field["scores"] for name, field in result["fields"].items()}, result)
