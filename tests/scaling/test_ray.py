"""A real Ray cluster on loopback."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tiny_data import shaped_tickets

from nimble_app.cli import _with_ray_default
from nimble_app.cluster.crew import plan_crew
from nimble_core import InputError, ParallelScorer
from nimble_core.tables import score_table

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")
RECIPE = Path(__file__).parents[2] / "examples" / "ray_serve.py"
ROWS = 2400


@pytest.fixture(scope="module")
def job(tiny, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    texts = [row["text"] for row in shaped_tickets(ROWS)]
    texts[5], texts[700], texts[-1] = None, "word " * 500, " "
    table = pa.table({"id": range(ROWS), "Text": texts, "team": ["mine"] * ROWS})
    (folder / "in").mkdir()
    for part in range(3):
        pq.write_table(table.slice(800 * part, 800), folder / "in" / f"{part}.parquet")
    pq.write_table(table, folder / "whole.parquet")
    (folder / "schema.json").write_text(json.dumps({"team": shapes["team"], "late": {"type": "boolean"}}))
    command = [sys.executable, Path(__file__).with_name("ray_job.py"), folder, tiny("llama"), RECIPE]
    subprocess.run(
        command, check=True, timeout=400, env=os.environ | {"RAY_worker_niceness": "0"}
    )  # beside other tests
    return folder, json.loads((folder / "seen.json").read_text())


@needs_ray
def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(job, tiny):
    folder, seen = job
    files = sorted((folder / "out").iterdir())
    assert (seen["rows"], seen["workers"]) == (ROWS, 2) and seen["files_at_kill"] < len(files)
    scorer = ParallelScorer(tiny("llama"), backend="cpu", dtype="float32", max_input_tokens=400)
    score_table(
        scorer, json.loads((folder / "schema.json").read_text()), folder / "whole.parquet", folder / "one.parquet"
    )
    got, want = pa.concat_tables(map(pq.read_table, files)), pq.read_table(folder / "one.parquet")
    assert got.schema.equals(want.schema) and got["error"].null_count == ROWS - 3
    for name, cells in want.to_pydict().items():
        assert got[name].to_pylist() == (pytest.approx(cells, abs=1e-4) if "probability" in name else cells)


@needs_ray
def test_a_workers_error_is_plain_and_the_cluster_is_private(job):
    folder, seen = job
    assert seen["error"].startswith("Learned codes come from") and not (folder / "bad").exists()
    assert seen["listening"] and not [one for one in seen["listening"] if not one.endswith(("127.0.0.1", "::1"))]


@needs_ray
def test_requests_with_one_opening_go_to_one_replica(job):
    replies = job[1]["replies"]
    first, second, empty = replies[:6], replies[6:12], replies[12:]
    assert [one["replica"] for one in first] == [one["replica"] for one in second]
    assert {one["replica"] for one in first} == {0, 1}
    assert all(one["metrics"]["cached_tokens"] > 40 for one in second) and "empty" in empty[0]["detail"]


def test_the_crew_fits_the_cluster(tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(4 * 2**30)
    model, node = SimpleNamespace(folder=tmp_path, weights=tmp_path), {"CPU": 16, "memory": 48 * 2**30}
    assert plan_crew([node, node], model, "auto", None) == (8, 4, 0, 3)
    assert plan_crew([node, node | {"GPU": 2}], model, "auto", None) == (2, 8, 1, 7)
    assert plan_crew([{"CPU": 2}], model, "cpu", 2) == (2, 1, 0, 0.5)
    with pytest.raises(InputError, match="0 GPUs"):
        plan_crew([node], model, "cuda", None)


def test_the_address_may_be_left_out():
    assert _with_ray_default(["--ray", "--input", "a", "--ray"]) == ["--ray=local", "--input", "a", "--ray=local"]
    assert _with_ray_default(["--ray", "auto"]) == ["--ray", "auto"]
