"""Encoders against plain transformers, one text and one statement at a time."""

import json
import shutil

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from nimble_core import InputError, ModelError, ParallelScorer

TEXTS = ["My parcel never came", "Refund", "The invoice is wrong, and my order never came today", "My parcel is wrong"]
SCHEMA = {
    "team": {
        "type": "enum",
        "description": "Who?",
        "choices": ["billing", "tech_support"],
        "choice_descriptions": {"billing": "Invoices"},
        "allow_none": True,
    },
    "urgent": {"type": "boolean", "description": "Work is blocked."},
    "tags": {"type": "multi", "description": "What?", "choices": ["delay"]},
}
# The words of each choice that has any, and their description
SAID = {
    ("team", "billing"): ("billing: Invoices", "Who?"),
    ("team", "tech_support"): ("tech support", "Who?"),
    ("urgent", "true"): ("Work is blocked.", ""),
    ("tags", "delay"): ("delay", "What?"),
}


def check(folder, device, oracle):
    scorer = ParallelScorer(folder, backend=device, dtype="float32")
    scorer.backend.model._pass_tokens = 40
    for results in (scorer.score_many(TEXTS, SCHEMA), [scorer.score(text, SCHEMA) for text in TEXTS]):
        for text, result in zip(TEXTS, results, strict=True):
            got = {(name, key): one for name, field in result["fields"].items() for key, one in field["logits"].items()}
            assert got == pytest.approx({key: oracle(text, *SAID[key]) if key in SAID else 0 for key in got}, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "pooling"), [("bert", "mean"), ("bert", "cls"), ("roberta", "mean"), ("modernbert", "mean")]
)
@torch.no_grad()
def test_option_vectors(encoder, torch_device, family, pooling):
    folder = encoder(family, pooling)
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def vector(words, description=""):
        states = model(**tokenizer(words + f" ({description})" * bool(description), return_tensors="pt"))[0][0]
        return (
            states[0]
            if pooling == "cls"
            else states[: 1 + len(tokenizer.tokenize(words)) if description else None].mean(0)
        )

    check(
        folder,
        torch_device,
        lambda text, *said: 20 * (float(torch.cosine_similarity(vector(text), vector(*said), 0)) - 0.3),
    )


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", "bart"])
@torch.no_grad()
def test_cross_encoders(encoder, torch_device, family):
    folder = encoder(family, "nli")
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def oracle(text, words, description):
        inputs = tokenizer(text, f"{description} It is {words}." if description else words, return_tensors="pt")
        return float(model(**inputs).logits[0].double().softmax(0)[1].logit())

    check(folder, torch_device, oracle)


@pytest.fixture
def vectors(encoder):
    return ParallelScorer(encoder("bert", "mean"), backend="cpu", dtype="float32")


def test_a_text_is_encoded_once_and_a_choice_once_ever(vectors):
    def computed(text, choices):
        schema = SCHEMA | {"more": {"type": "enum", "description": "Who?", "choices": choices}}
        return vectors.score(text, schema)["metrics"]["computed_tokens"]

    assert computed("my order", ["calm"]) > 30
    assert computed("my parcel", ["calm"]) == len(["[", "my", "parcel", "]"])
    assert computed("my parcel", ["calm", "annoyed"]) == 4 + len(["[", "annoyed", "(", "who", "?", ")", "]"])


def test_descriptions_tell_fields_apart(vectors):
    kinds = ({"type": "boolean"}, {"type": "enum", "choices": ["yes", "no"]})
    for kind in kinds:
        schema = {name: kind | {"description": name} for name in ("Is work blocked?", "Is the invoice wrong?")}
        first, second = vectors.score(TEXTS[0], schema)["fields"].values()
        assert abs(max(first["logits"].values()) - max(second["logits"].values())) > 1e-3


def test_no_choice_is_cut_or_left_out(vectors):
    long = [f"{'parcel ' * 300}{end}" for end in ("billing", "shipping")]
    schema = {"a": {"type": "enum", "choices": [*long, *(f"option {n}" for n in range(9998))]}}
    field = vectors.score(TEXTS[0], schema)["fields"]["a"]
    assert field["logits"][long[0]] != field["logits"][long[1]]
    assert len(field["scores"]) == 10_000 and sum(field["scores"].values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["mean", "nli"])
def test_texts_stay_text_and_are_cut_only_on_request(encoder, shapes, kind):
    scorer = ParallelScorer(encoder("roberta", kind), backend="cpu", dtype="float32")
    compiled = scorer.compile(scorer.questions(shapes))
    assert compiled.body("a [SEP] b [CLS]").tokens.count(2) == compiled.body("a").tokens.count(2)
    with pytest.raises(InputError, match="the limit is 126"):
        scorer.score("parcel " * 200, shapes)
    assert scorer.score("parcel " * 200, shapes, truncate=True)["truncated"]["to_tokens"] == 126
    result = scorer.score("My parcel never came. Refund it.", shapes, policy="Be calm.", evidence=True, orders=2)
    assert result["fields"]["tags"]["scores"] != scorer.score(result["context"], shapes)["fields"]["tags"]["scores"]
    assert json.loads(json.dumps(result)) == result


def test_what_cannot_be_scored_is_refused(encoder, vectors, tmp_path):
    with pytest.raises(ModelError, match="Train it"):
        ParallelScorer(encoder("bert", "bare"))
    with pytest.raises(InputError, match="Leave out layout and codes"):
        ParallelScorer(encoder("bert", "mean"), codes="letters")
    with pytest.raises(ModelError, match="only on the cpu and cuda"):
        ParallelScorer(encoder("bert", "mean"), backend="mlx")
    with pytest.raises(InputError, match="for language models"):
        vectors.prompts("hello", SCHEMA)
    copy = shutil.copytree(encoder("bert", "mean"), tmp_path / "copy")
    (copy / "1_Pooling" / "config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(ModelError, match="pools by"):
        ParallelScorer(copy)
    (copy / "modules.json").write_text('[{"type": "Pooling", "path": "1_Pooling"}, {"type": "x.Dense", "path": "2"}]')
    with pytest.raises(ModelError, match="Dense module"):
        ParallelScorer(copy)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("model", "text"),
    [("all-MiniLM-L6-v2", "My parcel never came"), ("paraphrase-multilingual-MiniLM-L12-v2", "我的包裹一直没有送到")],
)
def test_real_models_route_with_no_training(model, text):
    schema = {
        "team": {"type": "enum", "description": "Which team?", "choices": ["billing", "parcel delivery", "login"]}
    }
    assert ParallelScorer(f"sentence-transformers/{model}").score(text, schema)["output"] == {"team": "parcel delivery"}


@pytest.mark.parametrize("kind", ["mean", "nli"])
def test_a_large_batch_and_bfloat16_agree_with_single_texts(encoder, torch_device, kind):
    exact, narrow = (
        ParallelScorer(encoder("bert", kind), backend=torch_device, dtype=one) for one in ("float32", "bfloat16")
    )
    texts = [f"{text} {number}" for number in range(8) for text in TEXTS]
    for text, batched, rounded in zip(
        texts, exact.score_many(texts, SCHEMA), narrow.score_many(texts, SCHEMA), strict=True
    ):
        want = exact.score(text, SCHEMA)["fields"]["team"]["scores"]
        assert batched["fields"]["team"]["scores"] == pytest.approx(want, abs=1e-4)
        assert rounded["fields"]["team"]["scores"] == pytest.approx(want, abs=0.05)
