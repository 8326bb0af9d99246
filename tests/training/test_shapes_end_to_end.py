"""None of these, multi and dependent fields, and a policy, from training to a report."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import f1_score
from tiny_data import QUICK, shaped_tickets, write_csv

from nimble_core import ParallelScorer
from nimble_core.calibration import calibrate
from nimble_core.labelled import read_labelled
from nimble_core.tables import score_table
from nimble_evaluation.quality import evaluate
from nimble_training import train

EXACT = {"backend": "cpu", "dtype": "float32"}


@pytest.fixture(scope="module")
def trained(tiny, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    rows = write_csv(folder / "rows.csv", shaped_tickets(400))
    settings = {"learning_rate": 5e-3, "batch_size": 16, "epochs": 8, "layers": 3, **QUICK}
    train(tiny("llama"), rows, folder / "run", shapes, policy="Be calm.", **settings)
    calibrate(
        folder / "run", write_csv(folder / "held.csv", shaped_tickets(400, 2)), folder / "safe", max_error=0.1, **EXACT
    )
    return folder / "safe"


def right_answers(row):
    tags = [tag for tag in ("delay", "damage") if tag in row["tags"]]
    return {"team": row["team"], "queue": row["queue"], "tags": tags} | (
        {"team": None, "queue": None} if row["team"] == "oos" else {}
    )


def test_each_shape_is_learned_and_accepted(trained):
    scorer, rows = ParallelScorer(trained, **EXACT), list(shaped_tickets(100, 1))
    results = list(scorer.score_many(row["text"] for row in rows))
    for name in ("team", "queue", "tags"):
        right = np.array(
            [one["output"][name] == right_answers(row)[name] for one, row in zip(results, rows, strict=True)]
        )
        accepted = np.array([one["fields"][name]["accepted"] for one in results])
        assert right.mean() > 0.85 and accepted.mean() > 0.7 and right[accepted].mean() > 0.85
    tags = results[0]["fields"]["tags"]
    assert tags["value"] == [tag for tag in tags["scores"] if tags["scores"][tag] >= tags["thresholds"][tag]]
    assert all(0.1 <= threshold < 0.5 for threshold in tags["thresholds"].values())
    assert len({one.token_ids for one in scorer.prompts("hello") if one.field == "tags"}) == 1


def test_a_guarantee_needs_all_that_decided_the_answer(trained, shapes):
    scorer, text = ParallelScorer(trained, **EXACT), "15 refund never calm"
    assert scorer.form.policy == "Be calm."
    assert not any("accepted" in field for field in scorer.score(text, policy="Be furious.")["fields"].values())
    turned = {name: spec | {"choices": spec["choices"][::-1]} for name, spec in reversed(shapes.items())}
    for name, field in scorer.score(text, turned)["fields"].items():
        assert field["fit"] == scorer.score(text)["fields"][name]["fit"]
    alone = scorer.score(text, {"team": shapes["team"]})["fields"]["team"]
    assert alone["fit"] != scorer.score(text)["fields"]["team"]["fit"]


def test_a_report_has_the_usual_macro_f1(tiny, shapes, tmp_path):
    rows = list(shaped_tickets(80, 1))
    data = write_csv(tmp_path / "test.csv", rows)
    calibrate(
        tiny("llama"),
        write_csv(tmp_path / "held.csv", shaped_tickets(150, 2)),
        tmp_path / "m",
        shapes,
        max_error=0.97,
        **EXACT,
    )
    (model,) = evaluate(tmp_path / "m", data, tmp_path / "report", **EXACT)["sets"][0]["models"]
    fields = [
        one["fields"]["tags"] for one in ParallelScorer(tmp_path / "m", **EXACT).score_many(row["text"] for row in rows)
    ]
    said = np.array([[tag in field["value"] for tag in ("delay", "damage")] for field in fields])
    truth = np.array([[tag in row["tags"] for tag in ("delay", "damage")] for row in rows])
    accepted, whole = np.array([field["accepted"] for field in fields]), (said == truth).all(1)
    metrics = {name: one["value"] for name, one in model["by"]["type"]["multi"]["metrics"].items()}
    assert metrics["macro_f1"] == pytest.approx(f1_score(truth, said, average="macro"))
    assert metrics["whole_sets"] == pytest.approx(whole.mean())
    assert metrics["accepted_error"] == pytest.approx(1 - whole[accepted].mean())
    assert model["metrics"]["flip_rate"]["value"] == 0 and "none of these" in model["confusion"]["team"]


def test_a_scored_table_reads_back_as_labels(trained, shapes, tmp_path):
    scorer, texts = ParallelScorer(trained, **EXACT), [{"text": row["text"]} for row in shaped_tickets(20, 1)]
    score_table(scorer, None, write_csv(tmp_path / "in.csv", texts), tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert "none of these" in {row["team"] for row in rows} and [] in [json.loads(row["tags"]) for row in rows]
    assert all(len(row.labels) == 4 for row in read_labelled(tmp_path / "out.csv", shapes).examples)


def test_a_general_adapter_learns_them_too(tiny, shapes, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", shaped_tickets(60))
    result = train(
        tiny("llama"), rows, tmp_path / "run", shapes, layout="text-first", epochs=1, learning_rate=5e-3, **QUICK
    )
    assert result["after"]["log_loss"] < result["before"]["log_loss"]
    assert set(ParallelScorer(tmp_path / "run", **EXACT).score("hello")["output"]) == set(shapes)
