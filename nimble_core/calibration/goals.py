"""What the user wants of a calibration."""

import math
from dataclasses import asdict, dataclass
from numbers import Real

from nimble_core.errors import InputError

CONFIDENCE = 0.95

_COSTS = ("error_cost", "review_cost")


@dataclass(frozen=True, slots=True)
class Goals:
    max_error: float | None = None  # among accepted answers
    coverage: float = 0.95  # how often `set` holds the right choice
    flag_errors: float | None = None  # the share of all errors to flag
    error_cost: float | None = None
    review_cost: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
            if value is None and name != "coverage":
                continue
            if name in _COSTS and not 0 < number < math.inf:
                raise InputError(f"{name} must be a number above 0, not {value!r}.")
            if name not in _COSTS and not 0 < number < 1:
                raise InputError(f"{name} is a share between 0 and 1, such as 0.05 for 5%, not {value!r}.")
        if (self.error_cost is None) != (self.review_cost is None):
            raise InputError("Give both error_cost and review_cost, or neither.")

    @property
    def notes(self) -> list[str]:
        """The keys that these goals add to a field's result, besides `set`."""
        goals = {"accepted": self.max_error, "flagged": self.flag_errors, "action": self.error_cost}
        return [key for key, goal in goals.items() if goal is not None]

    @property
    def act_from(self) -> float | None:
        """The probability from which an error's expected cost is no more than a review's."""
        return max(1 - self.review_cost / self.error_cost, 0.0) if self.error_cost and self.review_cost else None
