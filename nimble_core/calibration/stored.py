"""`calibration.json`. docs/calibration.md describes its keys."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from nimble_core.calibration.goals import Goals
from nimble_core.calibration.scaling import log_probabilities
from nimble_core.checkpoint import CALIBRATION
from nimble_core.errors import ModelError
from nimble_core.files import check_version, read_json, write_whole
from nimble_core.seen import unpack_digests

FORMAT_VERSION = 2  # which only adds keys to version 1


def _checked_digests(packed: str) -> str:
    unpack_digests(packed)
    return packed


Share = Annotated[float, Field(ge=0, le=1)]
Temperature = Annotated[float, Field(gt=0)]
Ids = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Acceptance(Stored):
    threshold: Share | None  # the least probability that is accepted; None if no threshold could be proved safe
    accepted: int = 0  # of the threshold rows
    errors: int = 0  # among those
    rows_needed: int | None = None  # about how many rows would prove one, if any number would


class Fit(Stored):
    """The calibration of one question.

    A multi or linked field has one for each part, which scales it, and one of its own, which judges the whole answer.
    """

    name: str = ""
    part_of: str | None = None
    prompt: str = ""  # a digest of its prompt without the text
    choices: tuple[str, ...]
    temperature: Temperature
    offsets: tuple[float, ...] | None = None
    fit_rows: int
    threshold_rows: int
    log_loss: tuple[float, float] | None = None  # on the threshold rows, before and after
    set_from: Share  # the least probability of a choice in the conformal set
    acceptance: Acceptance | None = None
    flag_up_to: Share | None = None
    chosen_from: Share | None = None  # for a choice of a multi field, the least probability that puts it in the answer
    probabilities: tuple[Share, ...] = ()  # a sample of the answers' probabilities, for the drift check

    @model_validator(mode="after")
    def _one_offset_a_choice(self) -> Self:
        if self.offsets is not None and len(self.offsets) != len(self.choices):
            raise ValueError("there must be one offset for each choice")
        return self

    def scores(self, logits: ArrayLike) -> np.ndarray:
        """Return calibrated probabilities for logits [rows, choices]."""
        return np.exp(log_probabilities(np.asarray(logits, float), self.temperature, self.offsets))

    def accepts(self, probability: ArrayLike) -> np.ndarray:
        """Tell whether answers of these calibrated probabilities pass the threshold."""
        threshold = self.acceptance and self.acceptance.threshold
        return np.asarray(probability) >= (np.inf if threshold is None else threshold)


class Vocabulary(Stored):
    """What the calibration texts are like."""

    words: tuple[int, ...]  # checksums
    counts: tuple[NonNegativeInt, ...]  # how many texts hold each
    most_novelty: Share
    lengths: tuple[int, int]  # the fewest and the most words of a familiar text
    novelties: tuple[Share, ...] = ()  # a sample of other texts', for the drift check


class Probe(Stored):
    token_ids: Ids
    candidate_ids: tuple[NonNegativeInt, ...]
    statements: tuple[tuple[tuple[Ids, NonNegativeInt], ...], ...] = ()  # an encoder's, in place of candidates
    probabilities: tuple[Share, ...]

    @model_validator(mode="after")
    def _one_probability_a_candidate(self) -> Self:
        if len(self.probabilities) != len(self.candidate_ids or self.statements) or not self.probabilities:
            raise ValueError("there must be one probability for each candidate")
        return self


class Calibration(Stored):
    format_version: int = FORMAT_VERSION
    goals: Goals
    weights: str  # a digest
    layout: str
    codes: str
    rows: int
    trained_rows: int  # left out, as the model was trained on them or on their group
    fits: tuple[Fit, ...]
    fallback: dict[str, Temperature]  # by type and number of choices
    vocabulary: Vocabulary
    probes: tuple[Probe, ...]
    texts: Annotated[str, AfterValidator(_checked_digests)]


def read_calibration(folder: Path) -> Calibration:
    return read_stored(folder / CALIBRATION, Calibration, FORMAT_VERSION)


def read_stored[T: Stored](file: Path, kind: type[T], newest: int) -> T:
    content = read_json(file)
    check_version(file, content, newest)
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise ModelError(f"{file} is damaged ({cause}). Run `nimble calibrate` again.") from None


def write_calibration(folder: Path, calibration: Calibration) -> None:
    write_whole(folder / CALIBRATION, calibration.model_dump_json().encode() + b"\n")
