"""Checking the shape of what is read from a file or a model."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from nimble_core.errors import InputError

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def checked[Checked: BaseModel](shape: type[Checked], content: Any) -> Checked:
    try:
        return shape.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{place}{': ' * bool(place)}{first['msg'].removeprefix('Value error, ')}.") from None


def canonical(content: Any) -> bytes:
    return json.dumps(content, ensure_ascii=False, sort_keys=True).encode(errors="surrogatepass")


def fingerprint(content: Any) -> str:
    return hashlib.sha256(canonical(content)).hexdigest()
