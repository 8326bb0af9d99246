"""Calibration from a file to a folder, and in the results of a scorer that loads it."""

import csv
import json
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file
from tiny_adapters import write_bespoke
from tiny_data import QUICK, tickets, write_csv

from nimble_core import InputError, ModelError, ParallelScorer
from nimble_core.calibration import calibrate, check_drift
from nimble_core.labelled import text_digest
from nimble_core.seen import read_seen, unpack_digests
from nimble_core.tables import score_table
from nimble_training import merge_adapter, train

EXACT = {"backend": "cpu", "dtype": "float32"}
NEW = list(tickets(200, seed=5))
TEXT = NEW[0]["text"]
TEAM = {"type": "enum", "description": "Who should handle it?", "choices": ["billing", "shipping", "tech"]}


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "held.csv", tickets(300, seed=3))


@pytest.fixture(scope="module")
def safe(router, held, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated") / "safe"
    calibrate(router[0], held, folder, max_error=0.1, flag_errors=0.5, error_cost=10, review_cost=1, **EXACT)
    return folder


@pytest.fixture(scope="module")
def stock(tiny, held, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated") / "stock"
    calibrate(tiny("llama"), held, folder, {"team": TEAM}, max_error=0.1, **EXACT)
    return folder


def team(folder, schema=None, text=TEXT, **options):
    return next(iter(ParallelScorer(folder, **EXACT | options).score(text, schema)["fields"].values()))


def test_like_texts_are_accepted_within_the_budget(safe):
    fields = [result["fields"]["team"] for result in ParallelScorer(safe, **EXACT).score_many(r["text"] for r in NEW)]
    right = [field["value"] == row["team"] for field, row in zip(fields, NEW, strict=True) if field["accepted"]]
    assert len(right) > 150 and sum(right) >= 0.9 * len(right)
    for field in (field for field in fields if "reason" not in field):
        assert field["accepted"] == (field["probability"] >= field["threshold"])
        assert field["action"] == ("act" if field["probability"] >= 0.9 else "escalate")
        assert field["set"][:1] in ([], [field["value"]])
        assert sum(field["scores"].values()) == pytest.approx(1)


def test_unlike_and_cut_texts_are_not_accepted_however_sure_the_model_is(safe):
    for text, options, reason in (
        ("Bonjour, où est mon colis? invoice", {}, "words are new"),
        ("我的包裹 invoice", {}, "words are new"),
        ("the invoice " * 30, {}, "much longer"),
        (TEXT + " " + "." * 500, {"truncate": True, "max_input_tokens": 120}, "was cut"),
    ):
        field = team(safe, text=text, **options)
        assert (field["accepted"], field["action"], field["flagged"]) == (False, "escalate", True)
        assert reason in field["reason"]


def test_drift_is_found_in_a_changed_batch_only(safe):
    scorer = ParallelScorer(safe, **EXACT)
    assert not check_drift(scorer, scorer.score_many(["", *(row["text"] for row in NEW)])).drifted
    changed = check_drift(scorer, scorer.score_many(row["text"] + " kindly" for row in NEW))
    assert changed.rows == 200 and "the texts' words" in changed.changed


def test_a_new_process_gives_the_same_numbers(safe):
    command = [sys.executable, "-m", "nimble_app", "score", "--model", safe, "--backend", "cpu", "--dtype", "float32"]
    printed = subprocess.run([*command, TEXT], capture_output=True, check=True).stdout
    assert json.loads(printed)["fields"]["team"] == team(safe)


def test_a_refit_replaces_the_old_one_and_starts_from_raw_logits(stock, tiny, held, tmp_path):
    copy = shutil.copytree(stock, tmp_path / "copy")
    for model in (copy, tiny("llama")):
        calibrate(model, held, copy, {"team": TEAM}, **EXACT)
        assert "accepted" not in team(copy) and team(copy)["scores"] == pytest.approx(team(stock)["scores"])
    assert team(stock)["logits"] == pytest.approx(team(tiny("llama"), {"team": TEAM})["logits"], abs=1e-5)
    with pytest.raises(InputError, match="not a calibration of this model"):
        calibrate(tiny("qwen3"), held, copy, {"team": TEAM})


def test_a_fit_serves_only_its_own_prompt(stock, tiny):
    assert team(stock, {"renamed": TEAM})["scores"] == team(stock)["scores"]
    assert team(stock, {"team": TEAM | {"choices": TEAM["choices"][::-1]}})["fit"] == team(stock)["fit"]
    assert team(stock)["accepted"] is False and "surest answers are wrong" in team(stock)["reason"]
    for spec, options, reason in (
        (TEAM | {"description": "Who should not?"}, {}, "another wording"),
        (TEAM | {"choices": ["tech", "billing"]}, {}, "another wording"),
        (TEAM, {"policy": "Be kind."}, "another wording"),
        (TEAM, {"orders": 2}, "another wording"),
        (TEAM | {"choice_descriptions": {"tech": "Bugs"}}, {}, "another wording"),
        (TEAM, {"codes": "letters"}, "codes words"),
        (TEAM, {"layout": "schema-first"}, "layout text-first"),
        (TEAM, {"temperature": 2.0}, "a temperature was given"),
    ):
        field = team(stock, {"team": spec}, **options)
        assert reason in field["reason"] and not {"accepted", "set"} & field.keys()
        assert field["scores"] == pytest.approx(team(tiny("llama"), {"team": spec}, **options)["scores"], abs=1e-5)


def test_a_new_question_takes_the_temperature_of_its_kind(stock):
    fallback = json.loads((stock / "calibration.json").read_text())["fallback"]
    like = team(stock, {"pet": {"type": "enum", "choices": ["cat", "dog", "fish", "bird"]}})
    assert (like["calibration"], like["temperature"]) == ("fallback", fallback["enum 3-5"])
    assert like["temperature"] > 1 and "accepted" not in like
    assert team(stock, {"late": {"type": "boolean"}})["calibration"] == "none"


def test_offsets_follow_their_choices_into_any_order(router, tmp_path):
    rows = [row | {"team": "tech" if number % 2 else row["team"]} for number, row in enumerate(tickets(600, seed=4))]
    found = calibrate(router[0], write_csv(tmp_path / "rows.csv", rows), tmp_path / "out", **EXACT)
    assert max(found.fits[0].offsets) == found.fits[0].offsets[2] > 0.3
    reordered = {"team": {"type": "enum", "choices": ["tech", "billing", "shipping"]}}
    field = team(tmp_path / "out")
    assert team(tmp_path / "out", reordered)["scores"] == pytest.approx(field["scores"], abs=1e-5)
    assert list(field["scores"].values()) == pytest.approx(found.fits[0].scores([*field["logits"].values()]))


def test_other_weights_lose_the_fit_and_so_does_a_change_that_only_probes_can_see(safe, tmp_path):
    retrained, rescaled = (shutil.copytree(safe, tmp_path / name) for name in ("retrained", "rescaled"))
    file = retrained / "adapter_model.safetensors"
    save_file({name: tensor * 1.001 for name, tensor in load_file(file).items()}, file)
    config = json.loads((rescaled / "adapter_config.json").read_text())
    (rescaled / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": 1}))
    for folder, reason in ((retrained, "other weights"), (rescaled, "the tolerance is 0.05")):
        assert reason in team(folder)["reason"] and "accepted" not in team(folder)


def test_a_fit_survives_a_merge_and_another_backend(safe, tmp_path, backend_name):
    merge_adapter(safe, tmp_path / "merged")
    field = team(tmp_path / "merged", backend=backend_name)
    assert field["accepted"] and field["scores"] == pytest.approx(team(safe)["scores"], abs=1e-4)


def test_a_bespoke_checkpoint_keeps_its_prompt(tiny, held, tmp_path):
    write_bespoke(tiny("qwen3.5"), tmp_path / "bespoke")
    calibrate(tmp_path / "bespoke", held, tmp_path / "out", {"team": TEAM}, **EXACT)
    before, after = (team(tmp_path / name, {"team": TEAM}) for name in ("bespoke", "out"))
    assert after["calibration"] == "fit" and after["logits"] == pytest.approx(before["logits"], abs=1e-5)


def test_training_and_calibration_share_no_text(tiny, tmp_path):
    rows = list(tickets(100))
    file = write_csv(tmp_path / "rows.csv", rows + [row | {"text": row["text"].upper()} for row in rows])
    train(tiny("llama"), file, tmp_path / "run", epochs=0.2, max_error=0.05, **QUICK)
    seen = read_seen(tmp_path / "run")
    again = calibrate(tmp_path / "run", file, tmp_path / "again", max_error=0.05, **EXACT)
    for found in (ParallelScorer(tmp_path / "run", **EXACT).calibration.stored, again):
        used = unpack_digests(found.texts)
        assert used.isdisjoint(seen.training) and used | seen.training == {text_digest(row["text"]) for row in rows}
        assert (found.rows, found.fits[0].fit_rows, found.fits[0].threshold_rows) == (40, 20, 10)
    assert "It needs about" in team(tmp_path / "run")["reason"]
    trained = write_csv(tmp_path / "trained.csv", [row for row in rows if text_digest(row["text"]) in seen.training])
    with pytest.raises(InputError, match="trained on all 80 rows"):
        calibrate(tmp_path / "run", trained, tmp_path / "leaky")


def test_a_calibrated_stock_model_trains_like_the_stock_one(stock, table, tmp_path):
    train(stock, table, tmp_path / "run", epochs=0.1, **QUICK)
    assert ParallelScorer(tmp_path / "run", **EXACT).form.codes == "learned"


def test_tables_say_what_is_accepted(safe, tmp_path):
    source = write_csv(tmp_path / "in.csv", [{"text": TEXT}, {"text": "Guten Tag, wo bleibt es?"}])
    score_table(ParallelScorer(safe, **EXACT), None, source, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["team_accepted"] for row in rows] == ["true", "false"] and rows[1]["urgent_action"] == "escalate"


def test_an_unknown_label_names_its_row_and_the_nearest_choice(router, tmp_path):
    file = write_csv(tmp_path / "rows.csv", [*NEW[:5], NEW[5] | {"team": "shiping"}])
    with pytest.raises(InputError, match=r"row 7.*Did you mean 'shipping'"):
        calibrate(router[0], file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format_version 99"),
        ({"fallback": {"enum 2": 0}}, "damaged"),
        ({"texts": "?"}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused_by_name(safe, tmp_path, change, message):
    file = shutil.copytree(safe, tmp_path / "copy") / "calibration.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        ParallelScorer(file.parent, **EXACT)
