"""A run's settings. Those that are left out are chosen from the data and the model."""

import math
import tomllib
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from nimble_core.errors import InputError, did_you_mean
from nimble_core.layouts import ENCODER_LAYOUTS, PromptFormat
from nimble_core.settings import positive_whole

LOSSES = ("cross-entropy", "label-smoothing", "focal", "brier", "composite", "rlcd")

_WHOLE = ("rank", "layers", "batch_size", "max_input_tokens")
_POSITIVE = ("alpha", "learning_rate", "epochs", "schedule_epochs")
_NAMED = {
    "loss": LOSSES,
    "dtype": ("auto", "float32", "bfloat16"),
    "codes": ("learned", "words", "letters"),
    "layout": ("schema-first", "text-first", *ENCODER_LAYOUTS),
}


@dataclass(frozen=True, slots=True)
class Recipe:
    """docs/training.md describes each setting and its default."""

    rank: int | None = None
    alpha: float | None = None
    layers: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    epochs: float | None = None
    schedule_epochs: float | None = None
    warmup: float = 0.1
    loss: str = "cross-entropy"
    seed: int = 0
    dtype: str = "auto"
    codes: str | None = None
    layout: str | None = None
    max_input_tokens: int | None = None
    gradient_checkpointing: bool | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None:
                _check(name, value)
        if (self.schedule_epochs or math.inf) < (self.epochs or 0):
            raise InputError("epochs cannot exceed schedule_epochs, where the learning rate reaches 0.")

    def updated(self, settings: dict[str, Any]) -> "Recipe":
        """Return a copy with those of `settings` that are not None."""
        known = [field.name for field in fields(self)]
        for name in settings.keys() - known:
            raise InputError(f"{name!r} is not a setting of training.{did_you_mean(name, known)}")
        return replace(self, **{name: value for name, value in settings.items() if value is not None})

    def settled(self, rows: int, width: int, form: PromptFormat) -> "Recipe":
        """Fill in the numbers for this many training rows, a model of this hidden size, and its kind."""
        batch_size = self.batch_size or min(max(rows // 64, 4), 64 if form.layout == "vectors" else 32)
        usual_rows = 7000 if form.layout == "vectors" else 2000  # for three epochs
        epochs = self.epochs or self.schedule_epochs or min(max(round(3 * (usual_rows / rows) ** 0.3), 1), 8)
        # A step of Adam moves a layer's output in proportion to its width, and a small batch gives a noisier step.
        if form.is_encoder:
            rate = 2e-4 * min(384 / width, 2) ** 2 * min(batch_size / 64, 1) ** 0.5
        else:
            rate = (2e-3 if form.learned else 1e-3) * min(576 / width, 2) * min(batch_size / 32, 1) ** 0.5
        return replace(
            self,
            learning_rate=self.learning_rate or float(f"{rate:.2g}"),
            batch_size=batch_size,
            epochs=epochs,
            schedule_epochs=self.schedule_epochs or epochs,
        )


def read_recipe(path: str | PathLike[str]) -> dict[str, Any]:
    """Read settings from a TOML file."""
    try:
        settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        Recipe().updated(settings)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"Recipe {path}: {error}") from None
    return settings


def _check(name: str, value: Any) -> None:
    number = value if type(value) in (int, float) else math.nan
    if name in _WHOLE:
        positive_whole(value, name)
    elif name in _POSITIVE and not 0 < number < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    elif name in _NAMED and value not in _NAMED[name]:
        known = _NAMED[name]
        raise InputError(f"{name} must be one of {', '.join(known)}, not {value!r}.{did_you_mean(value, known)}")
    elif name == "warmup" and not 0 <= number < 1:
        raise InputError(f"warmup is a share of the schedule, from 0 to below 1, not {value!r}.")
    elif name == "seed" and not (type(value) is int and 0 <= value < 2**32):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {value!r}.")
    elif name == "gradient_checkpointing" and not isinstance(value, bool):
        raise InputError(f"gradient_checkpointing must be true or false, not {value!r}.")
