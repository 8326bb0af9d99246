import random

import pytest
import torch
from safetensors.torch import load_file
from tiny_data import shaped_tickets, tickets, write_csv

from nimble_core import InputError, ParallelScorer
from nimble_core.calibration import calibrate
from nimble_core.labelled import Example, Label
from nimble_core.schema import parse_schema
from nimble_evaluation.quality import evaluate
from nimble_training import train
from nimble_training.batches import sample_choices

SETTINGS = {"dtype": "float32", "learning_rate": 3e-3, "batch_size": 16}


@pytest.mark.parametrize(("family", "kind"), [("bert", "mean"), ("bert", "bare"), ("modernbert", "bare")])
def test_an_encoder_trains_calibrates_and_is_evaluated(encoder, torch_device, table, tmp_path, family, kind):
    run, exact = tmp_path / "run", {"backend": torch_device, "dtype": "float32"}
    result = train(encoder(family, kind), table, run, backend=torch_device, epochs=12, **SETTINGS)
    assert result["after"]["log_loss"] < 0.5 * result["before"]["log_loss"]
    calibrate(run, write_csv(tmp_path / "held.csv", tickets(200, 2)), tmp_path / "safe", max_error=0.2, **exact)
    report = evaluate(tmp_path / "safe", write_csv(tmp_path / "test.csv", tickets(60, 1)), tmp_path / "report", **exact)
    metrics = report["sets"][0]["models"][0]["metrics"]
    assert metrics["accuracy"]["value"] > 0.85 and metrics["accepted"]["value"] > 0.5
    other = {"team": {"type": "enum", "choices": ["billing", "calendar"]}}
    scorer = ParallelScorer(tmp_path / "safe", **exact)
    own, changed = (scorer.score("10 my the invoice calm", one)["fields"]["team"] for one in (None, other))
    assert changed["logits"]["billing"] == pytest.approx(own["logits"]["billing"], abs=1e-4)
    assert "calendar" in changed["scores"] and "accepted" in own and "accepted" not in changed


def test_a_sentence_model_can_become_a_cross_encoder(encoder, table, tmp_path):
    result = train(
        encoder("bert", "mean"),
        table,
        tmp_path,
        layout="cross",
        backend="cpu",
        epochs=3,
        **SETTINGS | {"dtype": "bfloat16"},
    )
    assert result["after"]["log_loss"] < result["before"]["log_loss"]
    scorer = ParallelScorer(tmp_path, backend="cpu", dtype="float32")
    assert scorer.form.layout == "cross" and scorer.score("my invoice")["fields"]["team"]["calibration"] == "fit"


def test_every_shape_is_learned_and_a_resumed_run_ends_alike(encoder, shapes, tmp_path):
    def stop(done, total, label):
        if done == 50:
            raise KeyboardInterrupt

    rows, settings = write_csv(tmp_path / "rows.csv", shaped_tickets(300)), SETTINGS | {"backend": "cpu", "epochs": 10}
    assert train(encoder("bert", "mean"), rows, tmp_path / "whole", shapes, **settings)["after"]["accuracy"] > 0.9
    with pytest.raises(KeyboardInterrupt):
        train(encoder("bert", "mean"), rows, tmp_path / "cut", shapes, on_progress=stop, **settings)
    train(output=tmp_path / "cut", resume=True, backend="cpu")
    whole, cut = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], cut[name]) for name in whole)
    output = ParallelScorer(tmp_path / "cut", backend="cpu").score("11 calendar never calm")["output"]
    assert output == {"team": None, "queue": None, "tags": ["delay"]}


def test_a_step_meets_the_right_choices_a_few_others_and_none():
    questions = parse_schema({"pick": {"type": "enum", "choices": list(map(str, range(100)))}})
    soft = tuple(0.5 * (place in (7, 8)) for place in range(100))
    rows = [Example("a", questions, {"pick": label}) for label in (Label(50), Label(7, soft))]
    first, second = sample_choices(rows, 3, random.Random(0))
    choices = first.questions[0].choices
    assert len(choices) == 7 and choices[-1].value is None and second.questions is first.questions
    assert choices[first.labels["pick"].choice].key == "50"
    assert {one.key for one, share in zip(choices, second.labels["pick"].soft, strict=True) if share} == {"7", "8"}


def test_settings_of_the_other_kind_are_refused(encoder, tiny, table, tmp_path):
    with pytest.raises(InputError, match="no adapter"):
        train(encoder("bert", "mean"), table, tmp_path / "a", rank=4)
    with pytest.raises(InputError, match="for encoders alone"):
        train(tiny("llama"), table, tmp_path / "b", layout="vectors")
