import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from table_fakes import SCHEMA, SUFFIXES, FakeScorer, save, sizes

from nimble_core.errors import InputError
from nimble_core.tables import TableSummary, score_table

TEXTS = ["x" * n for n in range(10)]
SIZES = ["No text.", *range(1, 10)]


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "in.csv", ["other", "text"], *(["y", text] for text in TEXTS))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.csv"


def at_row(row, action):
    return lambda done, total: done == row and action()


def interrupt(source, output):
    def ctrl_c():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score_table(FakeScorer(), SCHEMA, source, output, on_progress=at_row(6, ctrl_c))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_the_rest_is_scored(source, output, suffix):
    output = output.with_suffix(suffix)
    interrupt(source, output)
    assert not output.exists()
    for resumed in (6, 10):
        scorer = FakeScorer()
        assert score_table(scorer, SCHEMA, source, output) == TableSummary(10, 1, resumed)
        assert scorer.seen == TEXTS[resumed:]
        assert sizes(output) == SIZES
    assert {path.name for path in output.parent.iterdir()} == {"in.csv", output.name, f".{output.name}.nimble"}


KILLED = """
import os, sys
from table_fakes import SCHEMA, FakeScorer
from nimble_core.tables import score_table
from nimble_core.tables.journal import Journal

def die(*_):
    os.kill(os.getpid(), 9)

source, output, moment = sys.argv[1:]
if moment != "scoring":
    setattr(Journal, moment, die)
score_table(FakeScorer(), SCHEMA, source, output, on_progress=lambda n, _: (moment, n) == ("scoring", 6) and die())
"""


@pytest.mark.parametrize(("moment", "resumed"), [("scoring", 6), ("answers", 10), ("add_receipt", 10), ("finish", 10)])
def test_kill_9(source, output, moment, resumed):
    killed = subprocess.run([sys.executable, "-c", KILLED, source, output, moment], cwd=Path(__file__).parent)
    assert killed.returncode == -signal.SIGKILL
    assert output.exists() == (moment == "finish")
    scorer = FakeScorer()
    assert score_table(scorer, SCHEMA, source, output) == TableSummary(10, 1, resumed)
    assert (scorer.seen, sizes(output)) == (TEXTS[resumed:], SIZES)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["model", "schema", "input", "column"])
def test_a_changed_job_reuses_nothing(source, output, change, finished):
    if finished:
        score_table(FakeScorer(), SCHEMA, source, output)
    else:
        interrupt(source, output)
    if change == "input":
        source.write_text(source.read_text().replace("y", "z"))
    scorer = FakeScorer("other" if change == "model" else "fake")
    schema = {**SCHEMA, "size": "reworded"} if change == "schema" else SCHEMA
    summary = score_table(scorer, schema, source, output, text_column="other" if change == "column" else None)
    assert (summary.resumed, len(scorer.seen)) == (0, 10)
    assert sizes(output) == ([1] * 10 if change == "column" else SIZES)


def test_input_edited_during_the_run(source, output):
    edit = at_row(10, lambda: save(source, ["other", "text"], ["y", "new"]))
    with pytest.raises(InputError, match="changed while it was scored"):
        score_table(FakeScorer(), SCHEMA, source, output, on_progress=edit)
    assert not output.exists()


def test_a_deleted_output_is_made_again(source, output):
    score_table(FakeScorer(), SCHEMA, source, output)
    output.unlink()
    score_table(FakeScorer(), SCHEMA, source, output)
    assert sizes(output) == SIZES


@pytest.mark.parametrize("was_ours", [False, True])
def test_someone_elses_work_is_not_replaced(source, output, was_ours):
    if was_ours:
        score_table(FakeScorer(), SCHEMA, source, output)
    output.write_text("my notes")
    with pytest.raises(InputError, match="--overwrite"):
        score_table(FakeScorer(), SCHEMA, source, output)
    assert output.read_text() == "my notes"
    score_table(FakeScorer(), SCHEMA, source, output, overwrite=True)
    assert sizes(output) == SIZES


def test_a_file_that_appears_during_the_run_is_not_replaced(source, output):
    with pytest.raises(InputError, match="--overwrite"):
        score_table(FakeScorer(), SCHEMA, source, output, on_progress=at_row(3, lambda: output.write_text("mine")))
    assert output.read_text() == "mine"
    assert score_table(FakeScorer(), SCHEMA, source, output, overwrite=True).resumed == 10


def test_bad_destinations(source, output):
    output.symlink_to(source)
    for destination, message in [
        (output, "is the input file"),
        (source.parent, "is not a file"),
        (source.with_suffix(".xls"), "must end in"),
        (source / "out.csv", "Cannot write"),
    ]:
        with pytest.raises(InputError, match=message):
            score_table(FakeScorer(), SCHEMA, source, destination, overwrite=True)


def test_a_second_run_is_turned_away(source, output):
    def second_run():
        with pytest.raises(InputError, match="Another run is writing"):
            score_table(FakeScorer("other"), SCHEMA, source, output)

    score_table(FakeScorer(), SCHEMA, source, output, on_progress=at_row(3, second_run))
    assert sizes(output) == SIZES


def test_unusable_resume_state(source, output):
    interrupt(source, output)
    state = output.with_name(".out.csv.nimble")
    with closing(sqlite3.connect(state)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="another version"):
        score_table(FakeScorer(), SCHEMA, source, output)
    state.write_text("not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        score_table(FakeScorer(), SCHEMA, source, output)
