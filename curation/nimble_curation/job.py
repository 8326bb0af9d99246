"""`curation.json`: all that decides a run's requests, and so with their replies its every byte."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, PositiveInt

from nimble_core.errors import InputError
from nimble_curation.shapes import Shape, fingerprint
from nimble_curation.sources import Source

JOB_FILE = "curation.json"
FORMAT_VERSION = 1


class Maker(Shape):
    name: str
    identity: str


class Job(Shape):
    format_version: int = FORMAT_VERSION
    pairs: PositiveInt  # to try for each source
    seed: int
    eval_share: float = Field(ge=0, lt=1)
    writer: Maker
    checker: Maker
    prompts: dict[str, str]
    sources: list[dict[str, Any]]


def family_splits(sources: Sequence[Source], share: float, seed: int) -> dict[str, str]:
    """Put each family in one split: the one that it names, or by lot until about `share` of them are for evaluation."""
    named: dict[str, str] = {}
    for source in (source for source in sources if source.file.split):
        if named.setdefault(source.family, str(source.file.split)) != source.file.split:
            raise InputError(f"The sources of family {source.family!r} name both splits. Choose one.")
    families = sorted({source.family for source in sources}, key=lambda family: fingerprint([seed, family]))
    wanted = min(max(round(share * len(families)), share > 0), len(families) - 1) - [*named.values()].count("eval")
    free = [family for family in families if family not in named]
    return named | {family: "eval" if place < wanted else "train" for place, family in enumerate(free)}
