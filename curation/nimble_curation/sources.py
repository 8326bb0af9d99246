"""Sources: a policy and a question, perhaps with their rules, and with patterns for the template writer."""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from nimble_core.errors import InputError, NimbleError, first_line
from nimble_core.questions import Question
from nimble_core.schema import parse_schema
from nimble_curation.rules import Rule, Rulebook, check_rules
from nimble_curation.shapes import Shape, Words, checked

FIELD = "decision"

_SUFFIXES = (".toml", ".json")


class Numbers(Shape):
    start: int
    stop: int  # the last
    step: PositiveInt = 1


Values = str | list[Words] | Numbers  # the name of a built-in list, a list from low to high, or a range


class Fact(Shape):
    """For the template writer, a `left` and a `right` sentence each give a value, and the fact compares them."""

    statement: Words
    relation: Literal["same", "at_most", "at_least"] = "same"
    values: Values | None = None
    left: list[Words] = Field(default_factory=list)
    right: list[Words] = Field(default_factory=list)


class SourceFile(Shape):
    id: Words
    family: Words | None = None  # sources that are variants of each other
    domain: str = ""
    split: Literal["train", "eval"] | None = None
    policy: Words | list[Words] = Field(min_length=1)  # or several wordings of it
    question: dict[str, Any]
    facts: dict[str, Fact] = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)
    slots: dict[str, Values] = Field(default_factory=dict)  # each has one value in a text
    filler: list[Words] = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Source:
    file: SourceFile
    question: Question
    rulebook: Rulebook | None

    @property
    def family(self) -> str:
        return self.file.family or self.file.id

    @property
    def policies(self) -> list[str]:
        return [self.file.policy] if isinstance(self.file.policy, str) else self.file.policy


def parse_source(content: Any) -> Source:
    file = checked(SourceFile, content)
    (question,) = parse_schema({FIELD: file.question})
    if question.kind == "multi" or question.none:
        raise InputError("a pair needs a question with exactly one answer. Use an enum, a boolean or a score.")
    if "description" not in file.question:
        raise InputError("the question needs a description.")
    statements = {name: fact.statement for name, fact in file.facts.items()}
    return Source(file, question, check_rules(statements, file.rules, question) if file.facts or file.rules else None)


def read_sources(places: str | PathLike[str] | Sequence[str | PathLike[str]]) -> list[Source]:
    """Read TOML or JSON files, or folders of them. A source's id is by default its file's name."""
    found: dict[str, Source] = {}
    for place in map(Path, [places] if isinstance(places, str | PathLike) else places):
        for file in sorted(f for f in place.iterdir() if f.suffix.lower() in _SUFFIXES) if place.is_dir() else [place]:
            try:
                text = file.read_text(encoding="utf-8-sig")
                content = json.loads(text) if file.suffix.lower() == ".json" else tomllib.loads(text)
                source = parse_source({"id": file.stem} | content if isinstance(content, dict) else content)
            except OSError as error:
                raise InputError(f"Cannot read the source {file}: {error.strerror}.") from None
            except NimbleError as error:
                raise InputError(f"Source {file}: {error}") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"Source {file} is not valid TOML or JSON in UTF-8: {first_line(error)}.") from None
            if found.setdefault(source.file.id, source) is not source:
                raise InputError(f"Source {file}: another has the id {source.file.id!r}. Give each its own.")
    if not found:
        raise InputError("No source was found. Name .toml or .json files, or a folder of them.")
    return [found[name] for name in sorted(found)]
