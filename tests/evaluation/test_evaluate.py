import json
import re
import shutil

import pyarrow.parquet as pq
import pytest
from tiny_data import tickets, write_csv

from nimble_core import InputError, ParallelScorer
from nimble_evaluation.quality import evaluate, redraw

EXACT = {"backend": "cpu", "dtype": "float32"}
MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def rows():
    new = [row | {"Channel": MARKUP if n % 3 else "mail", "group": n // 2} for n, row in enumerate(tickets(60, seed=7))]
    return [row | {"text": row["text"] + f" {MARKUP}" * (n < 20)} for n, row in enumerate(new)]


@pytest.fixture(scope="module")
def compared(router, tiny, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    file = write_csv(folder / "rows.csv", rows)
    return folder / "report", evaluate([tiny("llama"), router[0]], file, folder / "report", by="channel", **EXACT)


def test_two_models_on_the_same_rows(compared, router, rows):
    folder, report = compared
    (found,) = report["sets"]
    base, trained = found["models"]
    assert json.loads((folder / "report.json").read_text()) == report
    assert (found["rows"], found["answers"], found["groups"]) == (60, 120, 30)
    results = list(ParallelScorer(router[0], **EXACT).score_many(row["text"] for row in rows))
    right = [result["output"]["team"] == row["team"] for result, row in zip(results, rows, strict=True)]
    assert trained["by"]["field"]["team"]["metrics"]["accuracy"]["value"] == pytest.approx(sum(right) / 60)
    assert sum(row.get(label, 0) for label, row in trained["confusion"]["team"].items()) == sum(right)
    assert {name: one["answers"] for name, one in base["by"]["channel"].items()} == {"mail": 40, MARKUP: 80}
    gain = found["comparisons"][0]["accuracy"]
    assert gain["difference"]["low"] > 0 and gain["p_value"] < 0.01
    assert trained["metrics"]["flip_rate"]["value"] == 0  # learned codes have no order
    assert "set_coverage" in trained["metrics"] and "set_coverage" not in base["metrics"]
    sure = [mistake["probability"] for mistake in base["mistakes"]]
    assert len(sure) == 20 and sure == sorted(sure, reverse=True)


def test_the_flip_rate_is_that_of_asking_in_the_other_order(tiny, tmp_path):
    rows = [row for row in tickets(60) if row["team"] != "tech"]
    schemas = [{"team": {"type": "enum", "choices": own}} for own in (["billing", "shipping"], ["shipping", "billing"])]
    model = shutil.copytree(tiny("llama"), tmp_path / "unsorted")
    (model / "schema_config.json").write_text('{"format_version": 2, "sort_choices": false}')
    scorer = ParallelScorer(model, codes="letters", **EXACT)
    flips = [len({scorer.score(row["text"], one)["output"]["team"] for one in schemas}) == 2 for row in rows]
    file = write_csv(tmp_path / "rows.csv", rows)
    report = evaluate(model, file, tmp_path / "out", schemas[0], codes="letters", **EXACT)
    assert 0 < report["sets"][0]["models"][0]["metrics"]["flip_rate"]["value"] == pytest.approx(sum(flips) / len(rows))


def test_the_page_stands_alone_and_shows_users_text_as_text(compared):
    page = (compared[0] / "report.html").read_text()
    for title in ("Reliability diagram", "Risk against coverage", "Confusion matrix: team", "Most confident mistakes"):
        assert title in page
    assert "&lt;img src=x" in page and not re.search(r"<(img|script|link)|https?:", page)


def test_a_report_is_redrawn_from_the_logits_alone(compared, tmp_path):
    shutil.copy(compared[0] / "logits.parquet", tmp_path)
    assert pq.read_table(tmp_path / "logits.parquet").num_rows == 240
    assert redraw(tmp_path, by=["channel"]) == compared[1]
    assert (tmp_path / "report.html").read_text() == (compared[0] / "report.html").read_text()
    assert redraw(tmp_path, by="urgent")["sets"][0]["models"][0]["by"]["urgent"].keys() == {"True", "False"}
    with pytest.raises(InputError, match=r"no column 'chanel'\. Did you mean 'Channel'"):
        redraw(tmp_path, by="chanel")


def test_rows_that_the_model_has_seen_are_warned_of(router, table, tmp_path):
    warnings = evaluate(router[0], table, tmp_path / "out", **EXACT)["sets"][0]["models"][0]["warnings"]
    assert warnings[0].startswith("160 of 200 rows were in the model's training data")
    assert warnings[1].startswith("40 of 200 rows were used to validate or calibrate")


def test_a_folder_of_sets_is_a_suite(tiny, schema, tmp_path):
    labels = {"soft": {"soft": {"anger": [1, 2, 5]}}, "plain": {"labels": {"urgent": True}}}
    for name, own in (labels | {"broken": {"labels": {"team": "sales"}}}).items():
        (tmp_path / "sets" / name).mkdir(parents=True)
        (tmp_path / "sets" / name / "schema.json").write_text(json.dumps(schema))
        lines = (json.dumps({"text": row["text"], **own}) + "\n" for row in tickets(9))
        (tmp_path / "sets" / name / "test.jsonl").write_text("".join(lines))
    report = evaluate(tiny("llama"), tmp_path / "sets", tmp_path / "out", rows=5, **EXACT)
    assert [(one["name"], one["rows"]) for one in report["sets"]] == [("plain", 5), ("soft", 5)]
    assert "ordinal_error" in report["sets"][1]["models"][0]["metrics"]
    assert re.match(r"broken: .*row 1: the label 'sales'", report["skipped"][0])
    with pytest.raises(InputError, match="the label 'sales'"):
        evaluate(tiny("llama"), tmp_path / "sets" / "broken", tmp_path / "other")
    with pytest.raises(InputError, match="holds no evaluation"):
        evaluate(tiny("llama"), tmp_path / "sets", tmp_path / "sets")
