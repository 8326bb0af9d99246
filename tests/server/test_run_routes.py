"""The runs folder over HTTP. The page's tests train a run to its end."""

import shutil

import pytest
from server_tools import packed, serving, until
from tiny_data import tickets, write_csv


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def trainer(tiny, folder):
    with serving(tiny("llama"), runs=folder) as client:
        yield client


def test_there_are_no_runs_without_a_folder(client):
    assert client.get("/v1/runs").status_code == client.post("/v1/runs", json={}).status_code == 404


def test_a_run_from_the_command_line_is_shown_and_served(trainer, folder, router):
    shutil.copytree(router[0], folder / "mine")
    run = trainer.get("/v1/runs/mine").json()
    assert (run["state"], run["served"], run["loss"][-1][0]) == ("finished", False, router[1]["steps"])
    assert run["validation"][0]["accuracy"] == router[1]["before"]["accuracy"]
    assert trainer.post("/v1/runs/mine/serve").json()["served"]
    assert trainer.post("/v1/score", json={"model": "mine", "text": "invoice"}).json()["output"]["team"] == "billing"
    assert trainer.post("/v1/runs/mine/serve").status_code == trainer.post("/v1/runs/mine/stop").status_code == 409
    assert trainer.post("/v1/runs", json={"name": "mine", "file": packed(b"text,a\n")}).status_code == 409


def test_a_bad_file_says_why_and_a_running_run_can_be_stopped(trainer, folder, tmp_path):
    def run():
        return trainer.get("/v1/runs/one").json()

    trainer.post("/v1/runs", json={"name": "one", "file": packed(b"a,b\n1,2\n")}).raise_for_status()
    until(lambda: run()["state"] == "failed")
    assert "text" in run()["error"] and str(folder) not in run()["error"]
    file = packed(write_csv(tmp_path / "many.csv", tickets(20_000)).read_bytes())
    trainer.post("/v1/runs", json={"name": "one", "file": file}).raise_for_status()
    assert "still training" in trainer.post("/v1/runs", json={"name": "two", "file": file}).text
    until(lambda: run()["loss"])
    assert trainer.post("/v1/runs/one/serve").status_code == 409
    assert trainer.post("/v1/runs/one/stop").json()["state"] == "unfinished"


def test_nothing_outside_the_folder_is_reached(trainer, folder, router, tmp_path):
    (folder / "link").symlink_to(router[0])
    shutil.copytree(router[0], folder / "partly", ignore=shutil.ignore_patterns("metrics.jsonl"))
    (folder / "partly" / "metrics.jsonl").symlink_to(router[0] / "metrics.jsonl")
    assert [run["name"] for run in trainer.get("/v1/runs").json()["runs"]] == ["partly"]
    for name in ("link", "partly"):
        assert trainer.get(f"/v1/runs/{name}").status_code == trainer.post(f"/v1/runs/{name}/serve").status_code == 403
    file = packed(b"text,a\n")
    for name in ("..", "../out", str(tmp_path / "out"), ".uploads", "a\n", ""):
        assert trainer.post("/v1/runs", json={"name": name, "file": file}).status_code == 422
    assert trainer.post("/v1/runs", json={"name": "a", "file": file, "model": str(router[0])}).status_code == 404
    trainer.post("/v1/runs", json={"name": "a", "file": file | {"name": "../../../out.csv"}}).raise_for_status()
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
