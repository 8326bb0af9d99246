"""Pydantic models, JSON Schema and data frames."""

import subprocess
import sys
from enum import Enum, IntEnum
from pathlib import Path
from typing import Literal

import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict, Field

from nimble_core import InputError, SchemaError
from nimble_core.schema import parse_schema, schema_of

TEXT = "My parcel never came"


class Tag(Enum):
    DELAY = "delay"
    DAMAGE = "damage"


class Stars(IntEnum):
    """How many stars?"""

    ONE = 1
    TWO = 2


class Ticket(BaseModel):
    model_config = ConfigDict(strict=True)

    team: Literal["billing", "tech"] | None = Field(description="Who handles it?")
    urgent: bool = Field(alias="isUrgent")
    tags: list[Tag] = Field(description="What went wrong?")
    stars: Stars
    queue: Literal["a"] | Literal["b"] = Field(json_schema_extra={"depends_on": "team"})


NATIVE = {
    "team": {"type": "enum", "description": "Who handles it?", "choices": ["billing", "tech"], "allow_none": True},
    "isUrgent": {"type": "boolean"},
    "tags": {"type": "multi", "description": "What went wrong?", "choices": ["delay", "damage"]},
    "stars": {"type": "enum", "description": "How many stars?", "choices": ["1", "2"], "values": [1, 2]},
    "queue": {"type": "enum", "choices": ["a", "b"], "depends_on": "team"},
}


def test_a_model_gives_an_instance_with_probabilities(scorer_for):
    assert schema_of(parse_schema(Ticket)) == schema_of(parse_schema(Ticket.model_json_schema())) == NATIVE
    scorer = scorer_for(cache_bytes=0)
    decision, want = scorer.decide(TEXT, Ticket), scorer.score(TEXT, NATIVE)
    assert isinstance(decision.value, Ticket) and isinstance(decision.value.stars, Stars)
    assert decision.value.model_dump(mode="json", by_alias=True) == want["output"]
    assert decision.probabilities == {name: field["scores"] for name, field in want["fields"].items()}
    with pytest.raises(InputError, match="Pydantic model"):
        scorer.decide(TEXT, NATIVE)


def test_mypy_sees_the_type(tmp_path):
    (tmp_path / "use.py").write_text(
        "from pydantic import BaseModel\nfrom nimble_core import ParallelScorer\n"
        "class Ticket(BaseModel):\n    urgent: bool\n"
        "reveal_type(ParallelScorer().decide('a', Ticket).value)\nParallelScorer().score('a', Ticket)\n"
    )
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {Path(__file__).parents[2]}\nfollow_imports = silent\n"
        "[mypy-transformers.*,torch.*,numpy.*,huggingface_hub.*,narwhals.*,openpyxl.*]\nfollow_imports = skip\n"
    )
    found = subprocess.run([sys.executable, "-m", "mypy", "use.py"], cwd=tmp_path, capture_output=True, text=True)
    assert '"use.Ticket"' in found.stdout and found.returncode == 0, found.stdout


def test_json_schema_as_people_write_it():
    properties = {
        "type": {"type": ["string", "null"], "enum": ["a", "b", None]},
        "size": {"oneOf": [{"const": "s", "description": "Small"}, {"const": "l"}]},
    }
    assert schema_of(parse_schema({"properties": properties})) == {
        "type": {"type": "enum", "choices": ["a", "b"], "allow_none": True},
        "size": {"type": "enum", "choices": ["s", "l"], "choice_descriptions": {"s": "Small"}},
    }
    assert parse_schema({"properties": {"type": "boolean"}})[0].name == "properties"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "string"}, "cannot be listed"),
        ({"type": "object", "properties": {}}, "cannot be listed"),
        ({"type": "array", "items": {"type": "number"}}, "cannot be listed"),
        ({"anyOf": [{"const": "a"}, {"type": "string"}]}, "cannot be listed"),
        ({"$ref": "#/properties/a"}, "cannot be listed"),
        ({"$ref": "other.json"}, "not in this schema"),
        ({"type": "array", "items": {"enum": ["a"]}, "minItems": 1}, "minItems cannot be kept to"),
        (True, "cannot be listed"),
    ],
)
def test_what_cannot_be_answered_is_named(spec, message):
    with pytest.raises(SchemaError, match=f"Field 'a': .*{message}"):
        parse_schema({"type": "object", "properties": {"a": spec}})


def test_a_pandas_column_keeps_its_index(scorer_for, schema, shapes):
    scorer, schema = scorer_for(), schema | shapes
    frame = scorer.score_frame(pd.Series([TEXT, None, "Refund it", float("nan")], index=[7, 3, 7, "x"]), schema)
    assert list(frame.index) == [7, 3, 7, "x"] and list(frame["error"].notna()) == [False, True, False, True]
    assert (frame["urgent"].dtype, frame["anger"].dtype) == ("boolean", "Int64")
    want = scorer.score("Refund it", schema)
    assert frame["tags"].iloc[2] == want["output"]["tags"] and frame["anger"].iloc[2] == want["output"]["anger"]
    assert frame["team_probability"].iloc[2] == pytest.approx(want["fields"]["team"]["probability"], abs=1e-4)
    assert list(scorer.score_frame(pd.Series([], dtype=str), schema)) == list(frame)
    with pytest.raises(InputError, match="one column"):
        scorer.score_frame(frame, schema)


def test_a_polars_column(scorer_for, shapes):
    scorer = scorer_for()
    frame = scorer.score_frame(pl.Series([None, TEXT, "Late. Broken."]), shapes, evidence=True)
    assert isinstance(frame, pl.DataFrame) and frame["error"].is_null().to_list() == [False, True, True]
    assert {name: frame.row(1, named=True)[name] for name in shapes} == scorer.score(TEXT, shapes)["output"]
