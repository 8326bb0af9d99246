import json
import random

import pytest

from nimble_core import InputError
from nimble_core.labelled import Example, Label, read_labelled, text_digest
from nimble_core.labelled.units import split_off
from nimble_core.schema import parse_schema, schema_of


@pytest.fixture
def write(tmp_path):
    def write(content, name=None):
        file = tmp_path / (name or ("rows.csv" if isinstance(content, str) else "rows.jsonl"))
        file.write_text(content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content))
        return file

    return write


def choices(dataset):
    return [{name: label.choice for name, label in row.labels.items()} for row in dataset.examples]


def test_a_table_as_people_write_it(write, schema):
    file = write(
        "Export of tickets\n\nText;TEAM;Urgent;anger;Weight;group\n"
        "a; Billing ;YES;Furious;2;g\n;;;;;\nb;tech;0;1.0;;g\nc;;;calm;;\nd;;;;;\n"
    )
    dataset = read_labelled(file, schema)
    assert choices(dataset) == [
        {"team": 0, "urgent": 1, "anger": 2},
        {"team": 2, "urgent": 0, "anger": 1},
        {"anger": 0},
    ]
    assert [(row.weight, row.group) for row in dataset.examples] == [(2, "g"), (1, "g"), (1, None)]
    assert dataset.unlabelled == 1


def test_numbered_levels_are_names_in_a_table_and_indices_under_labels(write):
    schema = {"stars": {"type": "score", "levels": ["1", "2", "3"]}}
    assert choices(read_labelled(write("text,stars\na,1\nb,3\n"), schema)) == [{"stars": 0}, {"stars": 2}]
    assert choices(read_labelled(write([{"text": "a", "labels": {"stars": 1}}]), schema)) == [{"stars": 1}]
    with pytest.raises(InputError, match="row 2: the label '0'"):
        read_labelled(write("text,stars\na,0\n"), schema)


def test_soft_labels_are_shares_or_votes(write, schema):
    rows = [
        {"text": "a", "soft": {"team": {"tech": 3, "billing": 1}}},
        {"text": "b", "labels": {"anger": 0}, "soft": {"anger": [0.5, 0.5, 0]}},
    ]
    first, second = read_labelled(write(rows), schema).examples
    assert first.labels == {"team": Label(2, (0.25, 0, 0.75))}
    assert second.labels == {"anger": Label(0, (0.5, 0.5, 0))}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"text": "b", "labels": {"team": "biling"}},
            "'biling' is not a choice of field 'team'. Did you mean 'billing'",
        ),
        ({"text": "b", "labels": {"anger": 3}}, "'3' is not a choice of field 'anger'"),
        ({"text": "b", "labels": {"urgnt": True}}, "label for 'urgnt'.*Did you mean 'urgent'"),
        ({"text": "b", "labels": ["tech"]}, "labels must be an object"),
        ({"text": " ", "labels": {"team": "tech"}}, "text is empty"),
        ({"text": "b\ud83d", "labels": {"team": "tech"}}, "lone surrogate"),
        ({"text": "b", "labels": {"team": "tech"}, "weight": -1}, "weight must be a number"),
        ({"text": "b", "soft": {"team": {"tech": 0}}}, "sum to 0"),
        ({"text": "b", "labels": {"x": "a"}, "schema": {"x": {"type": "enum"}}}, "Field 'x': choices must"),
    ],
)
def test_a_bad_row_is_named(write, schema, row, message):
    with pytest.raises(InputError, match=rf"rows.jsonl, row 2: .*{message}.* fault: 1 \(row 3\)"):
        read_labelled(write([{"text": "a", "labels": {"team": "tech"}}, row, row]), schema)


def test_one_field_takes_the_only_other_column_and_a_missing_one_is_named(write, schema):
    file = write("id,text,category\n1,a,tech\n")
    assert choices(read_labelled(file, {"team": schema["team"]})) == [{"team": 2}]
    with pytest.raises(InputError, match=r"no labels for 'team', 'urgent', 'anger'. It has: id, category"):
        read_labelled(file, schema)


def test_a_schema_is_inferred_from_the_columns_that_look_like_labels(write):
    lines = [
        f"{i},t{i},{['Tech', 'tech ', 'tech', 'billing'][i % 4]},{['yes', 'No'][i % 2]},{9 + i % 2},u{i},en"
        for i in range(12)
    ]
    file = write("\n".join(["id,text,team,urgent,stars,customer,language", *lines]))
    dataset = read_labelled(file, infer=True)
    assert schema_of(dataset.inferred) == {
        "team": {"type": "enum", "choices": ["billing", "tech"]},
        "urgent": {"type": "boolean"},
        "stars": {"type": "enum", "choices": ["9", "10"]},
    }
    assert dataset.ignored_columns == ("id", "customer", "language")
    assert [q.name for q in read_labelled(file, infer=True, label_columns=["Team"]).inferred] == ["team"]
    with pytest.raises(InputError, match="No column looks like labels"):
        read_labelled(write("id,text\n1,a\n"), infer=True)


def test_bespokes_records(write):
    def record(question, target):
        given = {"state": {"a": "é"}, "questions": {"decision": {"instructions": "Well?"} | question}}
        return {"id": "f-base", "family": "f", "source_family": "s", "input": given, "reference": {"target": target}}

    rows = [
        record({"type": "choice", "criteria": {"x": "Ex", "y": None}}, "y"),
        record({"type": "noul", "criteria": {"true": "It is"}}, False),
        record({"type": "score", "criteria": ["low", "high"]}, 1),
    ]
    dataset = read_labelled(write(rows))
    assert choices(dataset) == [{"decision": 1}, {"decision": 0}, {"decision": 1}]
    assert [row.questions[0].kind for row in dataset.examples] == ["enum", "boolean", "score"]
    assert {(row.text, row.group, row.family) for row in dataset.examples} == {('{"a": "é"}', "f", "s")}


def test_a_folder_brings_its_own_schema(write, schema, tmp_path):
    write([{"text": "a", "labels": {"urgent": True}}], "test.jsonl")
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    assert choices(read_labelled(tmp_path, split="test")) == [{"urgent": 1}]


def test_a_schema_survives_being_written_out(schema):
    schema["flipped"] = {"type": "boolean", "choices": [True, False], "choice_descriptions": {"true": "It is"}}
    assert parse_schema(json.loads(json.dumps(schema_of(parse_schema(schema))))) == parse_schema(schema)


@pytest.mark.parametrize("seed", range(20))
def test_parts_share_no_text_group_or_family(seed):
    rng = random.Random(seed)

    def some(count):
        return rng.choice([None, None, str(rng.randrange(count))])

    texts = [rng.choice(["Text {}", "text  {}"]).format(rng.randrange(400)) for _ in range(200)]
    rows = [Example(text, (), {}, str(row), group=some(90), family=some(90)) for row, text in enumerate(texts)]
    parts = split_off(rows, [20, 20], seed)
    assert sorted(int(row.where) for part in parts for row in part) == list(range(200))
    assert len(parts[0]) >= 100 and min(map(len, parts)) >= 20
    for key in (lambda row: text_digest(row.text), lambda row: row.group, lambda row: row.family):
        sets = [set(map(key, part)) - {None} for part in parts]
        assert len(set.union(*sets)) == sum(map(len, sets))


def test_a_label_typed_another_way_is_not_a_new_choice(write):
    labels = ["tech", "tech", "Tech.", "\uff54\uff45\uff43\uff48", "sales", "sales"]
    dataset = read_labelled(write("text,team\n" + "".join(f"t{n},{one}\n" for n, one in enumerate(labels))), infer=True)
    assert [choice.label for choice in dataset.inferred[0].choices] == ["sales", "tech"]
    assert [row["team"] for row in choices(dataset)] == [1, 1, 1, 1, 0, 0]
