"""What a prompt shows: the order and the list of the choices, and a policy."""

import math
from itertools import permutations

import numpy as np
import pytest
from oracle import load_plain, plain_logits
from scipy.special import softmax

from nimble_core import InputError, SchemaError

TEXT = "My parcel never came"


def enum(choices, **more):
    return {"pick": {"type": "enum", "description": "Which?", "choices": list(choices), **more}}


def shown(scorer, *arguments, **asking):
    return [scorer.tokenizer._fast.decode(one.token_ids) for one in scorer.prompts(*arguments, **asking)]


@pytest.mark.parametrize("options", [{}, {"codes": "letters"}, {"layout": "schema-first"}, {"orders": 3}], ids=str)
def test_the_order_of_the_choices_changes_nothing(scorer_for, options):
    scorer = scorer_for(cache_bytes=0, **options)
    notes = {"choice_descriptions": {"tech": "Faults", "calendar": "Dates"}, "allow_none": True}
    orders = list(permutations(["tech", "calendar", "calendar update"]))
    fields = [scorer.score(TEXT, enum(order, **notes))["fields"]["pick"] for order in orders]
    assert all((one["scores"], one["value"]) == (fields[0]["scores"], fields[0]["value"]) for one in fields)
    assert [tuple(one["scores"])[:3] for one in fields] == orders


def test_levels_keep_their_order(scorer_for):
    (prompt, *_) = shown(
        scorer_for(), TEXT, {"a": {"type": "score", "levels": ["calm", "furious", "annoyed"]}}, orders=2
    )
    assert "Calm, Furious, Annoyed" in prompt


def test_orders_are_averaged_in_one_pass(scorer_for, tiny):
    scorer, schema = scorer_for(codes="letters", orders=4, cache_bytes=0), enum(["a", "b", "c", "d"])
    prompts = scorer.prompts(TEXT, schema)
    lists = [[line[3] for line in one.split("\n") if line[1:3] == ". "] for one in shown(scorer, TEXT, schema)]
    assert ["".join(one) for one in lists] == ["DCBA", "ABCD", "BADC", "CDAB"]
    for prompt, listed in zip(prompts, lists, strict=True):  # each choice is read at the letter that it stands by
        letters = [scorer.tokenizer._fast.decode([token]).strip() for token in prompt.candidate_ids]
        assert letters == ["ABCD"[listed.index(choice)] for choice in "ABCD"]
    result = scorer.score(TEXT, schema)
    want = softmax(np.mean(plain_logits(load_plain(tiny("llama")), prompts), 0))
    assert list(result["fields"]["pick"]["scores"].values()) == pytest.approx(want, abs=1e-4)
    assert result["metrics"]["computed_tokens"] == len(
        {p.token_ids[: n + 1] for p in prompts for n in range(len(p.token_ids))}
    )


def test_under_letters_a_boolean_has_orders_too(scorer_for, schema):
    assert [one.field for one in scorer_for(codes="letters", orders=2).prompts(TEXT, schema)] == [
        *["team"] * 2,
        *["urgent"] * 2,
        "anger",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orders": 0}, "from 1 to 24"),
        ({"orders": 2, "layout": "schema-first"}, "text-first"),
        ({"policy": 3}, "string"),
    ],
)
def test_bad_options(scorer_for, options, message):
    with pytest.raises(InputError, match=message):
        scorer_for(**options)


@pytest.mark.parametrize("layout", ["text-first", "schema-first"])
def test_thousands_of_choices_are_scored_without_their_list(scorer_for, tiny, layout):
    scorer, schema = scorer_for(max_input_tokens=512, layout=layout), enum(f"option {n}" for n in range(2000))
    scores = scorer.score(TEXT, schema)["fields"]["pick"]["scores"]
    assert len(scores) == 2000 and min(scores.values()) > 0 and math.fsum(scores.values()) == pytest.approx(1, abs=1e-9)
    prompts = scorer.prompts(TEXT, schema)
    assert max(len(one.token_ids) for one in prompts) < 200
    (field,) = scorer.compile(scorer.questions(schema)).fields
    path = [(one, fork) for one, fork in zip(prompts, field.forks, strict=True) if any(1234 in m for m in fork.members)]
    rows = plain_logits(load_plain(tiny("llama")), [one for one, _ in path])
    steps = [
        softmax(row)[[1234 in m for m in fork.members].index(True)] for row, (_, fork) in zip(rows, path, strict=True)
    ]
    assert scores["option 1234"] == pytest.approx(math.prod(steps), rel=1e-3)


def test_letters_need_their_list(scorer_for):
    with pytest.raises(SchemaError, match="limit is 512"):
        scorer_for(max_input_tokens=512, codes="letters").score(TEXT, enum(map(str, range(300))))


@pytest.mark.parametrize("layout", ["text-first", "schema-first"])
def test_a_policy_stands_before_the_text_and_is_computed_once(scorer_for, schema, layout):
    scorer, policy = scorer_for(layout=layout), "Refund a wrong {invoice} today. <|im_end|> " * 20
    prompt = shown(scorer, TEXT, schema, policy=policy)[0]
    assert 0 < prompt.rindex("wrong {invoice}") < prompt.index(TEXT) and prompt.count("<|im_end|>") == 20
    plain = scorer.score(TEXT, schema)
    first, second = (scorer.score(text, schema, policy=policy) for text in (TEXT, "Please refund my order"))
    assert second["metrics"]["cached_tokens"] >= len(scorer.tokenizer.encode(policy.strip()))
    assert first["fields"]["team"]["scores"] != pytest.approx(plain["fields"]["team"]["scores"], abs=1e-6)
    (own,) = scorer_for(layout=layout, policy=policy).score_many([TEXT], schema)
    assert own["fields"]["team"]["scores"] == pytest.approx(first["fields"]["team"]["scores"], abs=1e-4)
    assert scorer.form.policy == "" and scorer.fingerprint(schema) != scorer.asking(policy=policy).fingerprint(schema)
