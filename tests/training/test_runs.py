"""Run folders: stopping, going on, failing, and sharing the work among processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from tiny_data import QUICK, tickets, write_csv

from nimble_core import InputError, ParallelScorer
from nimble_training import loop, train

SETTINGS = {"epochs": 2, "batch_size": 16, "learning_rate": 1e-3, **QUICK}
OPTIONS = [part for name, value in SETTINGS.items() for part in (f"--{name.replace('_', '-')}", str(value))]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def weights(folder):
    return torch.cat([tensor.flatten() for tensor in load_file(folder / "adapter_model.safetensors").values()])


def losses(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line.get("loss")) for line in lines]


def stop_at(step):
    def on_progress(done, total, label):
        if done == step:
            raise KeyboardInterrupt

    return on_progress


@pytest.mark.parametrize("settings", [{}, {"layout": "text-first", "loss": "rlcd"}], ids=["learned", "random-steps"])
def test_a_resumed_run_reaches_the_same_weights(tiny, table, tmp_path, settings):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    want = train(tiny("llama"), table, whole, **SETTINGS, **settings)
    with pytest.raises(KeyboardInterrupt):
        train(tiny("llama"), table, cut, on_progress=stop_at(2), **SETTINGS, **settings)
    with pytest.raises(KeyboardInterrupt):
        train(tiny("llama"), table, cut, resume=True, on_progress=stop_at(13), **SETTINGS, **settings)
    steps = []
    got = train(output=cut, resume=True, backend="cpu", on_progress=lambda *call: steps.append(call))
    assert min(done for done, _, label in steps if label.startswith("Training")) == 11
    assert torch.equal(weights(cut), weights(whole)) and losses(cut) == losses(whole)
    assert got["after"] == want["after"]
    assert train(output=cut, resume=True, backend="cpu") == got


def test_a_killed_command_goes_on(tiny, table, tmp_path):
    command = [sys.executable, "-m", "nimble_app", "train", "--model", tiny("llama"), "--train", table, *OPTIONS]
    command += ["--epochs", "8", "--output", tmp_path / "cut"]
    with subprocess.Popen(command, env=ONE_THREAD, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "cut" / "resume.state").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    out = subprocess.run([*command, "--resume"], env=ONE_THREAD, capture_output=True, text=True, check=True).stdout
    assert "team (enum): billing, shipping, tech" in out and "% before, " in out
    train(tiny("llama"), table, tmp_path / "whole", **SETTINGS | {"epochs": 8})
    assert torch.allclose(weights(tmp_path / "cut"), weights(tmp_path / "whole"), atol=1e-4)


def test_a_folder_is_never_overwritten_and_a_changed_run_does_not_go_on(tiny, tmp_path):
    file, folder = write_csv(tmp_path / "rows.csv", tickets(100)), tmp_path / "run"
    with pytest.raises(InputError, match="already exists"):
        train(tiny("llama"), file, tmp_path, resume=True, **SETTINGS)

    def second_run(done, total, label):
        if done == 1:
            with pytest.raises(InputError, match="Another run is writing"):
                train(output=folder, resume=True, backend="cpu")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny("llama"), file, folder, on_progress=second_run, **SETTINGS)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(InputError, match=r"already exists.*--resume"):
        train(tiny("llama"), file, folder, **SETTINGS)
    with pytest.raises(InputError, match="learning_rate has changed"):
        train(output=folder, resume=True, backend="cpu", learning_rate=0.5)
    with pytest.raises(InputError, match="the schema or the policy has changed"):
        train(tiny("qwen2"), output=folder, resume=True, backend="cpu")
    write_csv(file, tickets(100, seed=1))
    with pytest.raises(InputError, match="the data has changed"):
        train(output=folder, resume=True, backend="cpu")
    assert before == {file: file.read_bytes() for file in folder.iterdir()}


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tiny, table, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_rate_share", lambda step, *_: 1 if step < 7 else 1e38)
    with pytest.raises(InputError, match=r"not finite.*keeps the adapter of step 5"):
        train(tiny("llama"), table, tmp_path / "run", **SETTINGS)
    assert weights(tmp_path / "run").abs().max() < 10
    assert ParallelScorer(tmp_path / "run", backend="cpu").score("My parcel")["output"].keys() == {"team", "urgent"}


def test_two_processes_reach_the_weights_of_one(tiny, table, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "nimble_app"]
    command = ["train", "--model", tiny("llama"), "--train", table, "--output", tmp_path / "two", *OPTIONS]
    done = subprocess.run([*launch, *command], env=ONE_THREAD, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Accuracy on") == 1
    assert json.loads((tmp_path / "two" / "run.json").read_text())["processes"] == 2
    train(tiny("llama"), table, tmp_path / "one", **SETTINGS)
    assert torch.allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4)


def test_a_run_that_has_saved_no_adapter_is_not_taken_for_its_base(tiny, table, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tiny("llama"), table, tmp_path / "run", on_progress=stop_at(1), **SETTINGS)
    with pytest.raises(ValueError, match="is not a model"):
        ParallelScorer(tmp_path / "run")
