"""Files that release 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest
from tiny_data import QUICK

from nimble_core import ParallelScorer
from nimble_evaluation.quality import redraw
from nimble_training import train

STORED = Path(__file__).parent / "version_1"


@pytest.mark.hub
def test_a_calibrated_model_answers_as_it_did():
    want = json.loads((STORED / "answer.json").read_text())["team"]
    got = ParallelScorer(STORED / "calibrated", dtype="float32").score("My parcel never came.")["fields"]["team"]
    assert got.keys() == want.keys() and got["calibration"] == "fit"
    for key, value in want.items():
        assert got[key] == (pytest.approx(value, abs=1e-3) if key in ("scores", "logits", "probability") else value)


def test_an_evaluation_is_drawn_again(tmp_path):
    shutil.copytree(STORED / "evaluation", tmp_path / "copy")
    want = json.loads((STORED / "evaluation" / "report.json").read_text())["sets"][0]["models"][0]["metrics"]
    got = redraw(tmp_path / "copy")["sets"][0]["models"][0]["metrics"]
    assert {name: one["value"] for name, one in got.items()} == pytest.approx(
        {n: one["value"] for n, one in want.items()}
    )


def test_a_stopped_run_goes_on_with_its_own_prompt(tiny, table, tmp_path):
    def stop(done, total, label):
        if done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny("llama"), table, tmp_path, layout="text-first", epochs=1, batch_size=16, on_progress=stop, **QUICK)
    file, old = tmp_path / "schema_config.json", json.loads((STORED / "calibrated" / "schema_config.json").read_text())
    now = json.loads(file.read_text())
    file.write_text(
        json.dumps({key: now[key] for key in old if key in now} | {"format_version": 1, "wording": old["wording"]})
    )
    assert train(output=tmp_path, resume=True, backend="cpu")["steps"] == 10
    scorer = ParallelScorer(tmp_path, backend="cpu", dtype="float32")
    assert not scorer.form.sort_choices and scorer.score("hello")["fields"]["team"]["calibration"] == "fit"
