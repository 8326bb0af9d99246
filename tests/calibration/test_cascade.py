import json
import shutil

import numpy as np
import pytest
from tiny_data import shaped_tickets, tickets, write_csv

from nimble_core import InputError, ModelError, ParallelScorer
from nimble_core.calibration import calibrate
from nimble_core.calibration.thresholds import Answers, find_acceptance
from nimble_core.tables import score_table
from nimble_evaluation.quality import evaluate

EXACT = {"backend": "cpu", "dtype": "float32"}


def draw_chain(rng, rows):
    """A weak model and a strong one, both overconfident, which find the same rows hard."""
    ease = rng.random(rows)
    chances = np.array([0.4 + 0.6 * ease**0.7, 0.6 + 0.4 * ease**0.3])
    return Answers(np.where(rng.random(rows) < 0.02, -1, chances**0.5), rng.random((2, rows)) > chances)


def walk(answers, threshold):
    """Return whether each accepted answer is wrong."""
    passes = answers.probability >= threshold
    return answers.wrong[passes.argmax(0), np.arange(answers.rows)][passes.any(0)]


def test_a_chains_counts_are_those_of_walking_it():
    answers, thresholds = draw_chain(np.random.default_rng(0), 500), np.linspace(1, 0, 30)
    counts, errors, _ = answers.above(thresholds)
    assert [*zip(counts, errors, strict=True)] == [(len(own := walk(answers, t)), own.sum()) for t in thresholds]


def test_one_budget_holds_for_the_whole_chain():
    rng = np.random.default_rng(0)
    world = draw_chain(rng, 200_000)
    found = [find_acceptance(draw_chain(rng, 300), draw_chain(rng, 700), 0.08).threshold for _ in range(200)]
    taken = [walk(world, threshold) for threshold in found if threshold is not None]
    assert sum(own.mean() > 0.08 for own in taken) <= 0.05 * 200
    assert len(taken) > 150 and np.mean([len(own) for own in taken]) > 0.5 * world.rows


def test_each_field_stops_at_the_first_model_that_accepts_it(cascade, tmp_path):
    rows = list(tickets(80, 1))
    texts, scorer = [row["text"] for row in rows], ParallelScorer(cascade, **EXACT)
    first = shutil.copytree(cascade, tmp_path / "first", ignore=shutil.ignore_patterns("cascade.json"))
    alone = [list(ParallelScorer(folder, **EXACT).score_many(texts)) for folder in (first, cascade / "stage_2")]
    results, stops = list(scorer.score_many(texts)), set()
    for result, *own in zip(results, *alone, strict=True):
        for name, field in result["fields"].items():
            passes = [
                one["fields"][name]["probability"] >= field["threshold"] and "reason" not in one["fields"][name]
                for one in own
            ]
            stage = 0 if passes[0] else 1
            assert (field["answered_by"], field["accepted"]) == (("small", "router")[stage], any(passes))
            assert field["scores"] == pytest.approx(own[stage]["fields"][name]["scores"], abs=1e-4)
            assert result["output"][name] == field["value"] and "set" not in field
            stops.add(stage)
    assert stops == {0, 1} and scorer.score(texts[0])["output"] == results[0]["output"]
    metrics = evaluate(cascade, write_csv(tmp_path / "test.csv", rows), tmp_path / "out", **EXACT)["sets"][0]["models"][
        0
    ]["metrics"]
    assert metrics["accepted"]["value"] > 0.5 and metrics["accepted_error"]["value"] <= 0.15
    score_table(scorer, None, tmp_path / "test.csv", tmp_path / "scored.csv")
    assert "team_accepted,nimble_team_answered_by" in (tmp_path / "scored.csv").read_text()


def test_what_the_guarantee_does_not_cover_goes_to_the_end(cascade):
    scorer = ParallelScorer(cascade, **EXACT)
    long, empty = scorer.score_many(["invoice " * 300, ""])
    assert "empty" in empty["error"]
    assert all((one["stage"], one["accepted"]) == (2, False) for one in long["fields"].values())
    changed = scorer.score("10 my the invoice calm", policy="Be kind.")["fields"]["team"]
    assert changed["stage"] == 2 and "accepted" not in changed and "not calibrated" in changed["reason"]


def test_linked_fields_go_on_together(encoder, tiny, shapes, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", shaped_tickets(200))
    found = calibrate([encoder("bert", "mean"), tiny("llama")], rows, tmp_path / "out", shapes, max_error=0.9, **EXACT)
    assert [rule.fields for rule in found.rules] == [("queue", "team"), ("tags",)]
    for result in ParallelScorer(tmp_path / "out", **EXACT).score_many(row["text"] for row in shaped_tickets(30, 1)):
        team, queue, _ = result["fields"].values()
        assert (team["stage"], team["accepted"]) == (queue["stage"], queue["accepted"])
        assert queue["value"] in shapes["queue"]["allowed"].get(team["value"], [None])


def test_a_chain_is_calibrated_only_as_a_whole(cascade, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", tickets(100, 5))
    with pytest.raises(InputError, match="needs max_error"):
        calibrate(cascade, rows, tmp_path / "a", **EXACT)
    again = calibrate(cascade, rows, tmp_path / "b", max_error=0.3, **EXACT)
    assert [stage.name for stage in again.stages] == ["small", "router"]
    assert json.loads((tmp_path / "b" / "cascade.json").read_text())["max_error"] == 0.3
    calibrate(tmp_path / "b" / "stage_2", rows, tmp_path / "b" / "stage_2", seed=1, **EXACT)
    with pytest.raises(ModelError, match=r"Stage 2 .* calibrated anew"):
        ParallelScorer(tmp_path / "b", **EXACT)
