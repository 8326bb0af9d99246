"""None of these, multi fields and dependent fields."""

import json
import math
import random
from itertools import chain, product
from types import SimpleNamespace

import pytest

from nimble_core import InputError, SchemaError
from nimble_core.combining import combine
from nimble_core.decisions import decide
from nimble_core.labelled import read_labelled
from nimble_core.labelled.examples import chosen_tags, part_label
from nimble_core.parts import parts_of
from nimble_core.schema import parse_schema, schema_of

TEXT = "My parcel never came"


def random_forest(rng):
    schema = {}
    for name in "abcd":
        choices = [f"{name}{n}" for n in range(rng.randint(1, 3))]
        spec = {"type": "enum", "choices": choices, "allow_none": rng.random() < 0.3}
        if schema and rng.random() < 0.8:
            spec["depends_on"] = parent = rng.choice(list(schema))
            allowed = {key: [c for c in choices if rng.random() < 0.5] for key in schema[parent]["choices"]}
            allowed[rng.choice(list(allowed))] = choices
            spec["allowed"] = allowed if rng.random() < 0.8 else None
        schema[name] = spec
    return dict(rng.sample(list(schema.items()), 4))


@pytest.mark.parametrize("seed", range(60))
def test_linked_fields_match_a_search_of_every_combination(seed):
    rng = random.Random(seed)
    schema = random_forest(rng)
    questions = parse_schema(schema)
    assert parse_schema(json.loads(json.dumps(schema_of(questions)))) == questions
    parts = parts_of(questions)
    answers = {p.name: decide(p, [rng.gauss(0, 1) for _ in p.choices], 1.0) for p in chain(*parts.values())}
    joint = {}
    for choices in product(*(question.choices for question in questions)):
        keys = dict(zip(schema, (choice.key for choice in choices), strict=True))
        names = (f"{q.name}[{q.parent}={keys[q.parent]}]" if q.parent else q.name for q in questions)
        joint[choices] = math.prod(answers[n]["scores"].get(c.key, 0) for n, c in zip(names, choices, strict=True))
    fields = combine(SimpleNamespace(questions=questions, parts=parts), answers.values())
    assert [field["value"] for field in fields.values()] == [choice.value for choice in max(joint, key=joint.get)]
    for place, question in enumerate(questions):
        marginals = {c.key: sum(p for own, p in joint.items() if own[place] == c) for c in question.choices}
        assert fields[question.name]["scores"] == pytest.approx(marginals)
        value, allowed = fields[question.name]["value"], schema[question.name].get("allowed")
        assert not allowed or value is None or value in allowed[fields[question.parent]["value"]]


@pytest.mark.parametrize("options", [{}, {"codes": "letters"}, {"layout": "schema-first"}], ids=str)
def test_every_shape_in_one_pass(scorer_for, shapes, options):
    scorer = scorer_for(**options)
    result, slow = scorer.score(TEXT, shapes), scorer.score(TEXT, shapes, mode="independent")
    team, queue, tags = result["fields"].values()
    for name, field in result["fields"].items():
        assert field["scores"] == pytest.approx(slow["fields"][name]["scores"], abs=1e-4)
    assert team["none_probability"] == team["scores"]["none of these"] == pytest.approx(queue["none_probability"])
    assert queue["scores"]["outage"] == pytest.approx(team["scores"]["tech"])
    assert tags["value"] == [tag for tag, score in tags["scores"].items() if score >= 0.5]
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_a_tag_is_the_boolean_that_its_prompt_words(scorer_for, shapes):
    scorer = scorer_for()
    alone = {"a": {"type": "boolean", "description": 'What went wrong?\nDoes "damage" apply?'}}
    want = scorer.score(TEXT, alone)["fields"]["a"]["scores"]["true"]
    assert scorer.score(TEXT, shapes)["fields"]["tags"]["scores"]["damage"] == pytest.approx(want, abs=1e-5)


def test_booleans_and_scores_depend_and_are_depended_on(scorer_for):
    schema = {
        "late": {"type": "boolean"},
        "anger": {"type": "score", "levels": ["calm", "annoyed", "furious"], "depends_on": "late"},
        "refund": {"type": "boolean", "depends_on": "anger", "allowed": {"calm": [False], "1": [False], 2: [True]}},
    }
    schema["anger"]["allowed"] = {"false": ["calm"], True: [1, "furious"]}
    result = scorer_for().score(TEXT, schema)
    assert tuple(result["output"].values()) in [(False, 0, False), (True, 1, False), (True, 2, True)]
    anger = result["fields"]["anger"]
    assert anger["expected"] == pytest.approx(anger["scores"]["1"] + 2 * anger["scores"]["2"])


@pytest.mark.parametrize(
    ("logits", "value", "unsure"), [([0, 0, 3], None, False), ([3, 2.9, 0], "cat", True), ([0, 3, 0], "dog", False)]
)
def test_none_is_not_unsure(logits, value, unsure):
    (question,) = parse_schema({"pet": {"type": "enum", "choices": ["cat", "dog"], "allow_none": True}})
    answer = decide(question, logits, 1.0)
    assert (answer["value"], answer["unsure"]) == (value, unsure)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"team": {"depends_on": "queue"}}, "forms a cycle"),
        ({"team": {"depends_on": "team"}}, "forms a cycle"),
        ({"queue": {"depends_on": "teem"}}, "not a field. Did you mean 'team'"),
        ({"queue": {"depends_on": "tags"}}, "a multi field"),
        ({"queue": {"depends_on": None}}, "allowed needs depends_on"),
        ({"queue": {"allowed": {"billing": ["refund", "invoice", "outage"]}}}, "leaves out 'tech'"),
        ({"queue": {"allowed": {"billing": ["refund"], "tech": ["outage"]}}}, "never lists 'invoice'"),
        ({"queue": {"allowed": {"billing": ["refnd"]}}}, "'refnd', which is not a choice of 'queue'. Did you mean"),
        ({"queue": {"allowed": {"billing": "refund"}}}, "to a list"),
        ({"team": {"allow_none": "tech"}}, "both a choice and the name of none"),
        ({"team": {"allow_none": 1}}, "must be a string"),
        ({"team": {"values": [1, 1]}}, "of its own"),
        ({"tags": {"allow_none": True}}, "no key 'allow_none'"),
    ],
)
def test_schema_errors(shapes, change, message):
    with pytest.raises(SchemaError, match=message):
        parse_schema({name: spec | change.get(name, {}) for name, spec in shapes.items()})


def test_too_many_combinations_are_refused(scorer_for):
    wide = {"type": "enum", "choices": list(map(str, range(5000)))}
    with pytest.raises(SchemaError, match="over the limit"):
        scorer_for().score(TEXT, {"a": wide, "b": wide | {"depends_on": "a"}})


def rows_of(tmp_path, content, schema, name="rows.csv", **options):
    (tmp_path / name).write_text(content)
    return read_labelled(tmp_path / name, schema, **options)


def tags_of(row):
    return chosen_tags(row, parts_of(row.questions)["tags"])


@pytest.mark.parametrize(
    ("cell", "want"),
    [
        ('"[""damage"", ""delay""]"', ["delay", "damage"]),
        ("\"['delay', 'damage']\"", ["delay", "damage"]),
        ('"Delay, damage"', ["delay", "damage"]),
        ("delay|damage", ["delay", "damage"]),
        ("damage", ["damage"]),
        ("[]", []),
        ("None", []),
        ("", None),
    ],
)
def test_tags_as_people_write_them(tmp_path, shapes, cell, want):
    (row,) = rows_of(tmp_path, f"text,team,tags\nhello,tech,{cell}\n", shapes).examples
    assert tags_of(row) == want


def test_tags_from_a_column_each_and_by_inference(tmp_path, shapes):
    first, second = rows_of(tmp_path, "text,Delay,damage\na,1,0\nb,no,\n", shapes).examples
    assert tags_of(first) == ["delay"] and tags_of(second) is None and len(second.labels) == 1
    lines = [json.dumps({"text": str(tags), "labels": {"tags": tags}}) for tags in (["b", "a"], [])]
    dataset = rows_of(tmp_path, "\n".join(lines), None, "rows.jsonl", infer=True)
    assert schema_of(dataset.inferred) == {"tags": {"type": "multi", "choices": ["a", "b"]}}
    assert list(map(tags_of, dataset.examples)) == [["a", "b"], []]


def test_none_needs_a_name_and_a_blank_is_no_label(tmp_path, shapes):
    dataset = rows_of(tmp_path, "text,team\na,OOS\nb,\nc,none\n", shapes)
    assert [row.questions[0].choices[row.labels["team"].choice].value for row in dataset.examples] == [None, None]
    assert dataset.unlabelled == 1
    assert rows_of(tmp_path, "text,team\na,spam\n", {"team": shapes["team"] | {"allow_none": "spam"}}).examples
    with pytest.raises(InputError, match="give the field allow_none"):
        rows_of(tmp_path, "text,team\na,oos\n", {"team": shapes["team"] | {"allow_none": False}})


def test_a_child_is_labelled_under_its_parents_answer(tmp_path, shapes):
    for row in rows_of(tmp_path, "text,team,queue\na,billing,invoice\nb,,invoice\n", shapes).examples:
        labels = [part_label(row, part) for part in parts_of(row.questions)["queue"]]
        assert [label and label.choice for label in labels] == [1, None, None]
    with pytest.raises(InputError, match="row 2: queue 'outage' is not allowed when team is 'billing'"):
        rows_of(tmp_path, "text,team,queue\na,billing,outage\n", shapes)
