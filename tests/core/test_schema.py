import pytest

from nimble_core import InputError, SchemaError, read_schema
from nimble_core.schema import parse_schema
from nimble_core.texts import as_string

ENUM = {"type": "enum", "choices": ["LOW", "HIGH"]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("enum", "it is a str. Give a mapping"),
        ({"description": "Why?"}, "type is missing. Use one of enum, boolean, score"),
        ({"type": "bool"}, "type 'bool' is unknown.*Did you mean 'boolean'"),
        ({"type": ["enum"]}, "is unknown"),
        ({"type": "enum", "choises": ["a"]}, "no key 'choises'.*Did you mean 'choices'"),
        ({"type": "score", "choices": ["a", "b"]}, "no key 'choices'. It takes type, description, levels"),
        ({"type": "enum", "choices": []}, "choices must be a list of 1 or more"),
        ({"type": "enum", "choices": "abc"}, "choices must be a list"),
        ({"type": "enum", "choices": ["a", 2]}, "entry 2 of choices must be a string, not 2. Put it in quotes"),
        ({"type": "enum", "choices": ["a", " "]}, "entry 2 of choices is blank"),
        ({"type": "enum", "choices": ["a", "b", "a"]}, "lists 'a' twice. Remove"),
        ({"type": "enum", "choices": ["a", "b\ud83d"]}, "entry 2 of choices has half a character"),
        ({"type": "enum", "choices": list(map(str, range(10_001)))}, "10001 choices; the limit is 10000"),
        ({"type": "score", "levels": ["only"]}, "levels must be a list of 2 or more"),
        ({"type": "boolean", "choices": [0, 1]}, "can only be false and true"),
        (ENUM | {"description": " "}, "description is blank"),
        (ENUM | {"choice_descriptions": ["x"]}, "must map choices to strings"),
        (ENUM | {"choice_descriptions": {"HIGHT": "x"}}, "names 'HIGHT', which is not one.*Did you mean 'HIGH'"),
    ],
)
def test_an_error_names_the_field_the_cause_and_the_fix(spec, message):
    with pytest.raises(SchemaError, match=f"^Field 'priority': .*{message}"):
        parse_schema({"fine": ENUM, "priority": spec})


@pytest.mark.parametrize("schema", [None, {}, [], "schema.json"])
def test_a_schema_is_a_mapping(schema):
    with pytest.raises(SchemaError, match="maps one or more field names"):
        parse_schema(schema)


def test_the_field_limit():
    assert len(parse_schema({f"f{i}": ENUM for i in range(1024)})) == 1024
    with pytest.raises(SchemaError, match="1025 fields; the limit is 1024"):
        parse_schema({f"f{i}": ENUM for i in range(1025)})


def test_booleans_keep_their_order_and_take_either_kind_of_key():
    spec = {"type": "boolean", "choices": [True, False], "choice_descriptions": {True: "Full", "false": "Room"}}
    (question,) = parse_schema({"full": spec})
    assert question.description == "full"
    assert [(c.key, c.value, c.description) for c in question.choices] == [
        ("true", True, "Full"),
        ("false", False, "Room"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_schema_files_in_any_unicode_encoding(tmp_path, encoding):
    (tmp_path / "s.json").write_text('{"é": {"type": "boolean"}}', encoding=encoding)
    assert read_schema(tmp_path / "s.json") == {"é": {"type": "boolean"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"a": {"type": "boolean"}, "a": {"type": "boolean"}}', "'a' appears twice"), ('{"a": ,}', "line 1 column 7")],
)
def test_bad_schema_files(tmp_path, content, message):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(SchemaError, match=message):
        read_schema(tmp_path / "s.json")


def nested(depth):
    state = ["x"]
    for _ in range(depth - 1):
        state = {"in": state}
    return state


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "empty"),
        (" \n", "empty"),
        (7, "not int"),
        (b"bytes", "not bytes"),
        ("great \ud83d", "U\\+D83D.* position 6"),
        ({"note": "\ud83d"}, "lone surrogate"),
        ({"when": object()}, "cannot be written as JSON"),
        (nested(65), "over 64 deep"),
    ],
)
def test_bad_texts(text, message):
    with pytest.raises(InputError, match=message):
        as_string(text)


def test_state_is_shown_as_json():
    assert as_string({"城市": [1, None]}) == '{"城市": [1, null]}'
    assert as_string(nested(64)).count("{") == 63
