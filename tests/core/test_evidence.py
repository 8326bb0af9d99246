import pytest

from nimble_core import InputError
from nimble_core.evidence import sentences

TEXT = "My parcel never came.  The invoice is wrong!\nPlease refund my order"


@pytest.mark.parametrize(
    "want",
    [
        ["Dr. J. Smith paid 3.50, e.g. by card.", "Why?!", 'He said "no."', "so did I.", "Fine"],
        ["包裹没到。", "请退款\uff01"],
        ["1. Refund it.\n", "2. Close it"],
    ],
)
def test_sentences(want):
    text = "  " + ("" if want[0].endswith("。") else " ").join(want) + "\n"
    assert [text[start:end] for start, end in sentences(text)] == [one.strip() for one in want]


def test_each_drop_is_that_of_scoring_the_text_without_the_sentence(scorer_for, schema, shapes):
    scorer, schema = scorer_for(cache_bytes=0), schema | shapes
    result, plain = scorer.score(TEXT, schema, evidence=True), scorer.score(TEXT, schema)
    shorter = {
        "My parcel never came.": "The invoice is wrong!\nPlease refund my order",
        "The invoice is wrong!": "My parcel never came.  Please refund my order",
        "Please refund my order": "My parcel never came.  The invoice is wrong!",
    }
    without = {sentence: scorer.score(text, schema)["fields"] for sentence, text in shorter.items()}
    assert result["output"] == plain["output"] and any(field["evidence"] for field in result["fields"].values())
    for question in scorer.questions(schema):
        field = result["fields"][question.name]
        chosen = field["value"] if question.kind == "multi" else [field["value"]]
        drops = {
            (choice.value, sentence): field["scores"][choice.key] - other[question.name]["scores"][choice.key]
            for choice in question.choices
            for sentence, other in without.items()
            if choice.value in chosen
        }
        found = {(one["choice"], TEXT[one["start"] : one["end"]]): one["drop"] for one in field["evidence"]}
        assert {key: found.get(key, 0) for key in drops} == pytest.approx(
            {k: max(d, 0) for k, d in drops.items()}, abs=1e-5
        )
    assert result["metrics"]["computed_tokens"] < 4 * plain["metrics"]["computed_tokens"]


def test_evidence_in_a_batch_and_its_limits(scorer_for, schema):
    scorer = scorer_for(evidence=1, max_input_tokens=2000)
    one, many, lone = scorer.score_many([TEXT, "No. " * 300, "Fine"], schema)
    assert "over 256 sentences" in many["error"] and "evidence" in lone["fields"]["team"]
    assert max(len(field["evidence"]) for field in one["fields"].values()) == 1
    cut = scorer_for(max_input_tokens=200).score(TEXT + ". " + "word " * 500, schema, evidence=9, truncate=True)
    assert all(found["end"] < 1000 for field in cut["fields"].values() for found in field["evidence"])
    with pytest.raises(InputError, match="evidence must be"):
        scorer.score(TEXT, schema, evidence="yes")
