"""The whole benchmark, on tiny models."""

import io
import json

import pytest
import torch
from rich.console import Console

from nimble_app.bench_view import show_bench
from nimble_core import ParallelScorer
from nimble_core.errors import InputError, ModelError
from nimble_evaluation.speed import bench
from nimble_evaluation.speed.shapes import SHAPES

SCHEMA = {
    "late": {"type": "boolean", "description": "Is the parcel late?"},
    "team": {
        "type": "enum",
        "description": "Who should answer?",
        "choices": ["billing", "shipping", "shipping_claims"],
    },
}
REQUEST = {"text": "My parcel has not come.", "schema": SCHEMA, "dtype": "float32", "repeats": 1}


@pytest.fixture(scope="module")
def steps():
    return []


@pytest.fixture(scope="module")
def report(bench_model, steps):
    return bench(
        bench_model("llama"),
        backend="cpu",
        dtype="float32",
        shapes=["short", "long"],
        peers=["transformers-cached", "llama.cpp", "mlx-lm"],
        repeats=2,
        threads=1,
        on_progress=lambda *step: steps.append(step),
    )


def drawn(report):
    console = Console(file=io.StringIO(), width=80)
    show_bench(report, console)
    return console.file.getvalue()


def test_the_report_says_what_was_run(report):
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert (report["backend"], report["dtype"], report["threads"]) == ("cpu", "float32", 1)
    assert report["versions"]["torch"]
    assert report["hardware"]["cpu"]
    assert "mlx-lm" in report["left_out"]
    assert {name: shape["fields"] for name, shape in report["shapes"].items()} == {"short": 1, "long": 17}


def test_everyone_computed_the_same_thing(report):
    for shape in report["shapes"].values():
        assert shape["tokens"]["computed"] == shape["tokens"]["distinct"] <= shape["tokens"]["prompts"]
        assert shape["nimble"]["runs"] == shape["floor"]["runs"] == 2
        assert all(peer["probability_gap"] < 0.01 for peer in shape["peers"].values())
        fastest = min(peer["median_ms"] for peer in shape["peers"].values())
        assert shape["ratio"] == pytest.approx(fastest / shape["nimble"]["median_ms"])


def test_a_new_question_finds_the_text_cached(report):
    new = report["shapes"]["long"]["new_question"]
    assert new["cached_tokens"] >= 1990
    assert new["computed_tokens"] < 200
    assert new["ratio"] == pytest.approx(new["cold"]["median_ms"] / new["cached"]["median_ms"])


@pytest.mark.usefixtures("report")
def test_progress_counts_up_to_its_total(steps):
    assert [(done, total) for done, total, _ in steps] == [(done, len(steps) - 1) for done in range(len(steps))]


def test_the_table_fits_80_columns(report):
    wide = json.loads(json.dumps(report))
    slow = {"median_ms": 987_654.0, "best_ms": 500_000.0, "runs": 100, "ratio": 123.4, "probability_gap": 0.01}
    wide["shapes"]["long"]["peers"]["transformers-per-field"] = slow
    text = drawn(wide)
    assert "…" not in text
    assert all(
        part in text for part in ("987,654", "123.40x", "0.0100", "varied", "floor", "new question", "was left out")
    )


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_have_their_size_in_the_models_own_tokens(bench_model, name):
    scorer = ParallelScorer(str(bench_model("llama")), backend="cpu")
    shape = SHAPES[name]
    request = shape.request(scorer)
    prompt = scorer.prompts(request.text, request.schema)[0].token_ids
    size = len(prompt if shape.counts_prompt else scorer.tokenizer.encode(request.text))
    assert shape.tokens - 5 <= size <= shape.tokens
    assert len(request.schema) == shape.fields


@pytest.mark.usefixtures("bench_model")
def test_a_users_request_on_a_random_model():
    threads = torch.get_num_threads()
    report = bench("random:tiny", backend="cpu", threads=1, **REQUEST)
    assert torch.get_num_threads() == threads
    assert list(report["shapes"]) == ["custom"]
    assert list(report["left_out"]) == ["llama.cpp"]
    gaps = [peer["probability_gap"] for peer in report["shapes"]["custom"]["peers"].values()]
    assert gaps == pytest.approx([0, 0], abs=1e-4)


def test_mlx_has_its_own_peer_and_no_floor(bench_model):
    pytest.importorskip("mlx_lm")
    report = bench(bench_model("llama"), backend="mlx", **REQUEST)
    shape = report["shapes"]["custom"]
    assert (list(shape["peers"]), shape["floor"], report["threads"]) == (["mlx-lm"], None, None)
    assert shape["peers"]["mlx-lm"]["probability_gap"] < 1e-4
    assert "mlx-lm" in drawn(report)


def test_nimble_can_be_timed_alone(bench_model):
    report = bench(bench_model("llama"), backend="cpu", peers=[], **REQUEST)
    assert report["shapes"]["custom"]["ratio"] is None
    assert "nimble" in drawn(report)


def test_an_adapter_is_refused(bench_model, tmp_path):
    peft = pytest.importorskip("peft")
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(str(bench_model("llama")))
    peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="merge-adapter"):
        bench(tmp_path, backend="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ["lnog"]}, "Did you mean 'long'"),
        ({"shapes": []}, "No shape"),
        ({"peers": ["llamacpp"]}, "Did you mean 'llama.cpp'"),
        ({"repeats": 0}, "repeats must be"),
        ({"threads": 0}, "threads must be"),
        ({"text": "Hello"}, "both a text and a schema"),
        ({"text": "Hello", "schema": SCHEMA, "shapes": ["short"]}, "not both"),
    ],
)
def test_bad_options_are_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        bench(tmp_path / "missing", **options)
