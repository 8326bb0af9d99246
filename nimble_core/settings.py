"""Settles a scorer's options against what its checkpoint prescribes."""

import math
import re
from dataclasses import replace
from numbers import Integral, Real

from nimble_core.checkpoint import Checkpoint
from nimble_core.contract import Contract
from nimble_core.errors import InputError
from nimble_core.layouts import PromptFormat

_LIMIT_WITHOUT_WINDOW = 8192


def prompt_format(contract: Contract, layout: str | None, codes: str | None) -> PromptFormat:
    own = contract.form
    layout, codes = own.layout if layout is None else layout, own.codes if codes is None else codes
    form = replace(own, layout=layout, codes=codes, orders=own.orders if layout == own.layout else 1)
    if form != own and (own.is_encoder or form.is_encoder):
        raise InputError(f"This model has the {own.layout} layout, which is its kind. Leave out layout and codes.")
    if form != own and own.layout == "nimble":
        raise InputError("This checkpoint was trained on the nimble layout with letters. Leave out layout and codes.")
    if form != own and own.codes == "learned":
        raise InputError("This checkpoint was trained with learned codes, schema first. Leave out layout and codes.")
    if form != own and form.codes == "learned":
        raise InputError("Learned codes come from `nimble train`, and this model has none. Use words or letters.")
    if form != own and form.layout == "nimble":
        raise InputError("The nimble layout is only for Bespoke's checkpoints. Use text-first or schema-first.")
    return form


def token_limit(checkpoint: Checkpoint, asked: int | None) -> int:
    window = checkpoint.window
    if asked is None:
        limits = [limit for limit in (checkpoint.contract.max_input_tokens, window) if limit]
        return min(limits, default=_LIMIT_WITHOUT_WINDOW)
    return min(positive_whole(asked, "max_input_tokens"), window or asked)


def temperature_for(contract: Contract, asked: float | None, allow_uncalibrated: bool) -> float:
    if asked is None:
        return contract.temperature or 1.0
    if isinstance(asked, bool) or not isinstance(asked, Real) or not 0 < asked < math.inf:
        raise InputError(f"temperature must be a number above 0, not {asked!r}.")
    if asked == 1 and contract.needs_temperature and not allow_uncalibrated:
        raise InputError(
            f"This checkpoint is overconfident at temperature 1; its own is {contract.temperature:.3f}. "
            "Leave temperature out, or pass allow_uncalibrated=True."
        )
    return float(asked)


def positive_whole(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}.")
    return int(value)


def byte_count(size: object, name: str) -> int | None:
    """Read a number of bytes, or a size as Accelerate writes it."""
    if size is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])(I?)B)?", str(size).upper())
    if found is None:
        raise InputError(f"{name} must be a number of bytes or a size such as '20GiB', not {size!r}.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMG".index(found[2] or " "))
