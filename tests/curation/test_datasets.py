"""The template writer, replay and verification."""

import hashlib
import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from tiny_data import QUICK

from nimble_core import InputError, ParallelScorer
from nimble_curation import curate, replay, verify_dataset
from nimble_curation.edits import changed_words
from nimble_curation.scorer_checker import ScorerChecker
from nimble_curation.shapes import fingerprint
from nimble_evaluation.quality import evaluate
from nimble_training import train

ROOT = Path(__file__).parents[2]
SOURCES, RECORDED = ROOT / "curation" / "sources", ROOT / "examples" / "curated"
REFUND = tomllib.loads((SOURCES / "refund_approval.toml").read_text())


@pytest.fixture(scope="module")
def curated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curated") / "run"
    return folder, curate(SOURCES, folder, pairs=6)


def rows_of(folder, split="train"):
    return [json.loads(line) for line in (folder / f"{split}.jsonl").read_text().splitlines()]


def write_dataset(folder, splits, **manifest):
    folder.mkdir()
    for split, rows in splits.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    counts = {"training_rows": len(splits["train"]), "eval_rows": len(splits["eval"])}
    (folder / "manifest.json").write_text(json.dumps({"file_sha256": digests} | counts | manifest))
    return folder


def test_every_shipped_source_yields_pairs_by_construction(curated):
    folder, report = curated
    train, held = rows_of(folder), rows_of(folder, "eval")
    assert report["rejected"] == report["calls"] == 0 and len({row["domain"] for row in train + held}) >= 10
    assert {row["source_family"] for row in train}.isdisjoint(row["source_family"] for row in held)
    assert {row["schema"]["decision"]["type"] for row in train} == {"boolean", "enum", "score"}
    assert {row["certificate"]["checked"] for row in train} == {"by construction"}
    assert verify_dataset(folder) == {"train": 192, "eval": 48, "pairs": 120, "uncertified": 0}


def test_labels_agree_with_a_plain_reading_of_the_text(tmp_path):
    curate(SOURCES / "refund_approval.toml", tmp_path / "run", pairs=60)
    for row in rows_of(tmp_path / "run"):
        record = row["text"].partition("Record: ")[2]

        def said(pattern, text=record):
            return next(filter(None, re.search(pattern, text).groups()))

        same = said(r"Only (\w+) may|account \d+ is (\w+)") == said(r"approved by (\w+)|(\w+) signed off")
        within = int(said(r"is for (\d+)|to get (\d+)")) <= int(said(r"limit is (\d+)|up to (\d+)"))
        assert row["labels"]["decision"] is (same and within)


def test_a_pattern_that_gives_the_answer_away_is_rejected(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(REFUND | {"filler": ["So the answer is true."]}))
    assert curate(tmp_path / "s.json", tmp_path / "run", pairs=10)["reasons"].keys() == {"a text hints at the answer"}
    assert not any("answer is" in row["text"] for row in rows_of(tmp_path / "run"))


def test_the_rows_go_straight_into_training_and_evaluation(curated, tiny, tmp_path):
    train(tiny("llama"), curated[0] / "train.jsonl", tmp_path / "model", epochs=0.1, **QUICK)
    report = evaluate(tmp_path / "model", curated[0] / "eval.jsonl", tmp_path / "report", backend="cpu")
    assert report["sets"][0]["groups"] == 24 and "pair_accuracy" in report["sets"][0]["models"][0]["metrics"]


def test_a_scorer_as_the_checker(tiny, tmp_path):
    scorer = ParallelScorer(tiny("llama"))
    inputs = {"policy": "Be kind.", "question": "Kind?", "facts": {"a": "It rains."}, "records": [["It is wet."]]}
    (judgement,) = ScorerChecker(scorer).answer("check", inputs, "").content["records"]
    asked = {"type": "enum", "description": "Going by the record alone, is this true, false or not stated? It rains."}
    said = scorer.score(
        "Policy: Be kind.\n\nRecord: It is wet.", {"a": asked | {"choices": ["true", "false", "not stated"]}}
    )
    assert judgement["facts"]["a"] == {"true": "supported", "false": "refuted"}.get(said["output"]["a"], "unknown")
    report = curate(SOURCES / "refund_approval.toml", tmp_path / "run", pairs=2, scorer=tiny("llama"))
    assert report["rejected"] == 2  # random weights cannot pass


def test_the_recorded_example_replays_to_the_same_bytes(tmp_path):
    replay(RECORDED, tmp_path / "again")
    for file in RECORDED.rglob("*.json*"):
        assert (tmp_path / "again" / file.relative_to(RECORDED)).read_bytes() == file.read_bytes()


def test_a_missing_or_altered_record_is_named(tmp_path):
    run = shutil.copytree(RECORDED, tmp_path / "run")
    file = min((run / "requests").iterdir())
    record = json.loads(file.read_text()) | {"reply": {}}
    resealed = record | {"sha256": fingerprint({key: part for key, part in record.items() if key != "sha256"})}
    for content, fault in ((record, "altered"), (resealed, "altered"), (None, "missing")):
        file.write_text(json.dumps(content)) if content else file.unlink()
        with pytest.raises(InputError, match=f"{file.name} (has been|is) {fault}"):
            replay(run, tmp_path / "again")
        assert not (tmp_path / "again").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda train, held: train[0].update(labels=train[1]["labels"]), "row 1: its label is .* certificate gives"),
        (lambda train, held: train[2].update(id=train[0]["id"]), "row 3: its id"),
        (lambda train, held: held[0].update(source_family=train[0]["source_family"]), "source family is in both"),
        (lambda train, held: held.append(train.pop()), "only one row"),
        (lambda train, held: held.append(train[0] | {"id": "x", "group": "y"}), "its text is in both"),
        (lambda train, held: train[1].update(text=train[1]["text"] + " more" * 9), "not 1 to 8"),
        (lambda train, held: train[0].update(text="Something else."), "lacks an evidence sentence"),
        (lambda train, held: train[0].pop("certificate"), "no 'certificate'"),
    ],
)
def test_faults_are_found_even_under_right_checksums(curated, tmp_path, spoil, message):
    splits = {split: rows_of(curated[0], split) for split in ("train", "eval")}
    spoil(*splits.values())
    with pytest.raises(InputError, match=message):
        verify_dataset(write_dataset(tmp_path / "data", splits, format_version=1))


def test_checksums_and_counts(curated, tmp_path):
    splits = {split: rows_of(curated[0], split) for split in ("train", "eval")}
    folder = write_dataset(tmp_path / "data", splits, format_version=1, eval_rows=3)
    with pytest.raises(InputError, match="has 48 rows, but the manifest says 3"):
        verify_dataset(folder)
    (folder / "train.jsonl").write_text("")
    with pytest.raises(InputError, match=r"train\.jsonl does not have the checksum"):
        verify_dataset(folder)


def test_bespokes_format(tmp_path):
    def pair(name, split):
        outcomes = {"supported": True, "refuted": False}
        rules = [{"when": [{"atom_id": "a", "state": state}], "target": label} for state, label in outcomes.items()]
        spec = {"atoms": [{"id": "a", "statement": "It is lit."}], "focus_atom": "a", "rules": rules}
        return [
            {"id": f"{name}-{state}", "family": name, "source_family": name, "split": split}
            | {"input": {"state": {name: state}, "questions": {"decision": {"type": "noul", "instructions": "Lit?"}}}}
            | {"reference": {"target": label}, "evidence_certificate": {"spec": spec, "fact_states": {"a": state}}}
            for state, label in outcomes.items()
        ]

    splits = {"train": pair("lámpa", "train"), "eval": pair("torch", "validation")}
    folder = write_dataset(tmp_path / "good", splits, train_sha256=fingerprint(splits["train"]))
    assert verify_dataset(folder) == {"train": 2, "eval": 2, "pairs": 2, "uncertified": 0}
    with pytest.raises(InputError, match="eval_record_fingerprint"):
        verify_dataset(write_dataset(tmp_path / "stale", splits, eval_record_fingerprint="0"))
    splits["eval"][0]["reference"]["target"] = False
    with pytest.raises(InputError, match="its certificate gives True"):
        verify_dataset(write_dataset(tmp_path / "bad", splits))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rules": [*REFUND["rules"], {"when": {"amount": "supported"}, "target": True}]}, "rules 2 and 4 conflict"),
        ({"rules": REFUND["rules"][1:]}, "no one fact flips"),
        ({"rules": [{"when": {"aprover": "refuted"}, "target": False}]}, "Did you mean 'approver'"),
        ({"filler": ["{clerk.__class__} came."]}, "unknown slot"),
        ({"facts": {}, "rules": []}, "or a --writer"),
        ({"polcy": "x"}, "polcy"),
    ],
)
def test_a_faulty_source_is_refused_before_anything_is_written(tmp_path, change, message):
    (tmp_path / "s.json").write_text(json.dumps(REFUND | change))
    with pytest.raises(InputError, match=message):
        curate(tmp_path / "s.json", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_edits_are_counted_in_words():
    assert changed_words("a b c d e", "a x c e f") == 3
    assert changed_words("a a", "a a a") == 1
    assert changed_words("退款由安娜批准。", "退款由鲍勃批准。") == 2


def test_edited_rows_are_not_replaced(tmp_path):
    run = shutil.copytree(RECORDED, tmp_path / "run")
    (run / "eval.jsonl").write_text("mine")
    with pytest.raises(InputError, match="has been edited"):
        curate(SOURCES, run, pairs=1)
    assert (run / "eval.jsonl").read_text() == "mine"
