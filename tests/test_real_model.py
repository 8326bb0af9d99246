"""The demo's model, with real weights."""

from pathlib import Path

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits

from nimble_core import ParallelScorer, read_schema
from nimble_core.calibration import calibrate

pytestmark = pytest.mark.hub

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def demo():
    return ParallelScorer("HuggingFaceTB/SmolLM2-1.7B-Instruct")


def test_the_demo_is_right(demo):
    result = demo.score((EXAMPLES / "ticket.txt").read_text().strip(), read_schema(EXAMPLES / "ticket.json"))
    assert result["output"] == {"team": "billing", "refund": True, "mood": 2}


def test_yes_and_no(demo):
    lamp = {"on": {"type": "boolean", "description": "Is the lamp on?"}}
    results = demo.score_many(["The lamp is on.", "The lamp is off."], lamp)
    assert [result["output"]["on"] for result in results] == [True, False]


def test_the_model_would_itself_write_one_of_the_candidates(demo):
    schema = {
        "team": {"type": "enum", "description": "Which team should handle this?", "choices": ["shipping", "billing"]}
    }
    (prompt,) = demo.prompts("My parcel never came", schema)
    with torch.no_grad():
        logits = load_plain(demo.checkpoint.weights, torch.bfloat16)(torch.tensor([prompt.token_ids])).logits
    assert logits[0, -1].float().softmax(0)[list(prompt.candidate_ids)].sum() > 0.5
    assert demo.score("My parcel never came", schema)["output"] == {"team": "shipping"}


def test_exactness_on_real_weights():
    exact, fast = (ParallelScorer(SMALL, backend="cpu", dtype=dtype) for dtype in ("float32", "bfloat16"))
    texts = [line.partition(",")[2] + "." for line in (EXAMPLES / "tickets.csv").read_text().splitlines()[1:]]
    prompts = [prompt for text in texts for prompt in exact.prompts(text, read_schema(EXAMPLES / "ticket.json"))]

    def probabilities(rows):
        return [torch.tensor(row).softmax(0).tolist() for row in rows]

    want = probabilities(plain_logits(load_plain(exact.checkpoint.weights), prompts))
    theirs = probabilities(plain_logits(load_plain(exact.checkpoint.weights, torch.bfloat16), prompts))
    assert largest_gap(probabilities(exact.read(prompts)), want) < 1e-4
    assert largest_gap(probabilities(fast.read(prompts)), want) <= largest_gap(theirs, want)


def test_a_calibrated_hub_model_is_only_a_pointer(tmp_path):
    schema = {"team": {"type": "enum", "choices": ["account", "billing", "shipping", "technical"]}}
    (tmp_path / "rows.csv").write_text("\n".join((EXAMPLES / "labelled.csv").read_text().splitlines()[:41]))
    calibrate(SMALL, tmp_path / "rows.csv", tmp_path / "out", schema)
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"calibration.json", "schema_config.json"}
    field = ParallelScorer(tmp_path / "out").score("My parcel never came")["fields"]["team"]
    stock = ParallelScorer(SMALL).score("My parcel never came", schema)["fields"]["team"]
    assert field["calibration"] == "fit" and field["logits"] == pytest.approx(stock["logits"])


def test_clear_tickets_get_the_same_answer_in_every_order(demo):
    texts = ["My parcel never came.", "The invoice shows the wrong amount."]
    for order in (["shipping", "billing", "technical support"], ["billing", "technical support", "shipping"]):
        schema = {"team": {"type": "enum", "description": "Which team should handle this?", "choices": order}}
        assert [result["output"]["team"] for result in demo.score_many(texts, schema)] == ["shipping", "billing"]


def test_a_boolean_agrees_with_an_enum(demo):
    asked = {"description": "Is the review positive?"}
    schema = {"boolean": asked | {"type": "boolean"}, "enum": asked | {"type": "enum", "choices": ["yes", "no"]}}
    glowing, scathing = demo.score_many(["A wonderful film. I loved it.", "A dreadful film. I hated it."], schema)
    assert (glowing["output"], scathing["output"]) == (
        {"boolean": True, "enum": "yes"},
        {"boolean": False, "enum": "no"},
    )


def test_none_fits_a_goldfish_and_a_pet_is_unsure(demo):
    schema = {
        "pet": {"type": "enum", "description": "Which animal is it?", "choices": ["cat", "dog"], "allow_none": True}
    }
    goldfish, pet = (result["fields"]["pet"] for result in demo.score_many(["my goldfish", "my pet"], schema))
    assert goldfish["value"] is None and not goldfish["unsure"]
    assert pet["unsure"]


def test_several_tags_or_none(demo):
    schema = {"tags": {"type": "multi", "description": "What went wrong?", "choices": ["delay", "damage", "price"]}}
    results = demo.score_many(["It came a week late and the box was crushed.", "All was fine, thank you."], schema)
    assert [result["output"]["tags"] for result in results] == [["delay", "damage"], []]


def test_the_sentence_that_asks_for_a_refund_is_the_evidence(demo):
    text = "Hello. I bought a lamp. It is blue. I want a refund. Bye."
    field = demo.score(text, {"a": {"type": "boolean", "description": "Is a refund wanted?"}}, evidence=1)["fields"][
        "a"
    ]
    (found,) = field["evidence"]
    assert field["value"] and text[found["start"] : found["end"]] == "I want a refund." and found["drop"] > 0.1
