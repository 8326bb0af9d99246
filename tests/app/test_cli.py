import csv
import io
import json
import subprocess
import sys

import pytest
from rich.console import Console

from nimble_app.bars import show_result
from nimble_app.cli import main
from nimble_core import ParallelScorer


@pytest.fixture
def nimble(tiny, schema, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has `s.json`, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.json").write_text(json.dumps(schema))
    model = ["--model", str(tiny("llama")), "--schema", "s.json", "--backend", "cpu", "--dtype", "float32"]

    def run(command, *arguments, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["nimble", command, *model, *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def scorer(tiny):
    return ParallelScorer(tiny("llama"), backend="cpu", dtype="float32")


def test_one_text_in_a_pipe_is_json(nimble, scorer, schema):
    want = scorer.score("My parcel never came", schema)["fields"]["team"]["scores"]
    for status, out, _ in (
        nimble("score", "My parcel never came"),
        nimble("score", "-", stdin=b"My parcel never came"),
    ):
        assert status == 0
        assert json.loads(out)["fields"]["team"]["scores"] == pytest.approx(want, abs=1e-5)


def test_bars_show_users_words_as_text(scorer):
    schema = {"[red]tag": {"type": "enum", "choices": ["[/bold]", "\x1b[2J", *map(str, range(10))]}}
    result = scorer.score("Hello", schema)
    result["fields"]["[red]tag"]["scores"] |= {"[/bold]": 0.5, "\x1b[2J": 0.4}
    console = Console(file=io.StringIO(), width=80)
    show_result(result, scorer.questions(schema), console)
    shown = console.file.getvalue()
    assert all(part in shown for part in ("[red]tag", "[/bold]", "█" * 12, "50.0%", "and 4 more"))
    assert "\x1b" not in shown


def test_a_table_keeps_its_rows_and_a_rerun_scores_none(nimble, scorer, schema, tmp_path):
    texts = ["filler " * 400 if number == 39 else f"Ticket {number}" for number in range(100)]
    (tmp_path / "in.csv").write_text("id;Text\n" + "".join(f"{i:03};{text}\n" for i, text in enumerate(texts)))
    command = ("score", "--input", "in.csv", "--output", "out.csv", "--max-input-tokens", "400")
    assert nimble(*command) == (0, "", "Rows: 100; errors: 1.\n")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [row["id"] for row in rows] == [f"{i:03}" for i in range(100)]
    assert "the limit is 400" in rows[39]["error"] and rows[39]["team"] == ""
    want = scorer.score("Ticket 99", schema)["fields"]["team"]
    assert (rows[99]["team"], float(rows[99]["team_probability"])) == (
        want["value"],
        pytest.approx(want["probability"], abs=1e-4),
    )
    assert "kept from an earlier run: 100" in nimble(*command)[2]
    assert "earlier run" not in nimble(*command, "--temperature", "2")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a text or --input"),
        (["Hi", "--output", "out.csv"], "are for tables"),
        ([" "], "The text is empty"),
        (["great \udcff"], "lone surrogate"),
        (["Hi", "--schema", "absent.json"], "Cannot read the schema file"),
        (["Hi", "--model", "./absent"], "was not found"),
        (["--input", "absent.csv"], "no such file"),
        (["Hi", "--temperature", "warm"], "--temperature"),
        (["Hi", "--colour"], "No such option"),
    ],
)
def test_bad_input_exits_2_with_one_line(nimble, arguments, message):
    status, out, err = nimble("score", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_bench_times_a_users_own_request(nimble):
    status, out, _ = nimble("bench", "My parcel never came", "--repeats", "1", "--json")
    shape = json.loads(out)["shapes"]["custom"]
    assert status == 0 and shape["fields"] == 3
    assert all(peer["probability_gap"] < 0.01 for peer in shape["peers"].values()) and len(shape["peers"]) >= 2


def test_a_real_process_reads_stdin_and_writes_jsonl(tiny, schema, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(schema))
    command = [sys.executable, "-m", "nimble_app", "score", "--model", tiny("llama"), "--schema", tmp_path / "s.json"]
    done = subprocess.run([*command, "--input", "-"], input=b'{"text": "Hi"}\n{"text": ""}\n', capture_output=True)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (0, b"Rows: 2; errors: 1.\n")
    assert list(first["output"]) == list(schema) and "empty" in second["error"]


def test_calibrate_then_score_then_evaluate(nimble, table, tmp_path):
    status, out, _ = nimble("calibrate", "--data", str(table), "--output", "safe", "--max-error", "0.05")
    assert status == 0 and "Calibrated on 200 rows" in out and "Nothing is accepted" in out
    (tmp_path / "new.csv").write_text("text\n" + "".join(f"Quite other words {n}\n" for n in range(40)))
    status, out, err = nimble("score", "--model", "safe", "--input", "new.csv")
    assert status == 0 and "Drift:" in err and "'anger': This question was not in the calibration data" in err
    assert json.loads(out.splitlines()[0])["fields"]["team"]["accepted"] is False
    status, out, _ = nimble("evaluate", "--model", "safe", "--data", str(table), "--output", "report", "--rows", "30")
    assert status == 0 and all(part in out for part in ("30 rows", "Accuracy", "safe against", "Warning, safe"))
    assert (tmp_path / "report" / "report.html").exists()


def test_every_shape_with_a_policy_and_evidence(nimble, scorer, shapes, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(shapes))
    (tmp_path / "policy.txt").write_text("Refund today.", encoding="utf-8-sig")
    text = "My parcel never came. The invoice is wrong."
    result = json.loads(nimble("score", text, "--policy", "policy.txt", "--orders", "2", "--evidence")[1])
    want = scorer.score(text, shapes, policy="Refund today.", orders=2)
    for name, field in want["fields"].items():
        assert result["fields"][name]["scores"] == pytest.approx(field["scores"], abs=1e-5)
    console = Console(record=True, file=io.StringIO())
    show_result(result, scorer.questions(shapes), console)
    assert all(
        words in console.export_text(clear=False) for words in ("none of these", "damage", "points less without")
    )
    assert "Cannot read the policy file" in nimble("score", text, "--policy", "Refund today.")[2]
