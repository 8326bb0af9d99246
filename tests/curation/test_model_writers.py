import json
import subprocess
import sys
import threading

import pytest
from fake_endpoint import SOURCE, Endpoint, careful

from nimble_core import InputError
from nimble_curation import curate, replay, steps, verify_dataset

KEY = "sk-not-a-real-key"


@pytest.fixture
def server(monkeypatch):
    with Endpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield endpoint
        endpoint.shutdown()


@pytest.fixture
def run(server, tmp_path):
    (tmp_path / "refund.json").write_text(json.dumps(SOURCE))
    return lambda output="run", **options: curate(
        tmp_path / "refund.json", tmp_path / output, **{"writer": "w", "pairs": 3} | options
    )


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.json*")}


def test_a_pair_takes_at_most_six_calls_and_the_checker_is_blind(run, server, tmp_path):
    report = run(pairs=1, checker="c")
    assert (report["kept"], report["calls"], report["tokens"]) == (1, 6, 6000)
    assert [request["model"] for request in server.requests] == list("wwcccc")
    for request in server.requests[2:]:
        assert json.loads(request["messages"][1]["content"]).keys() == {
            "policy",
            "facts",
            "records",
            "question",
            "answers",
        }
    rows = [json.loads(line) for line in (tmp_path / "run" / "train.jsonl").read_text().splitlines()]
    assert [(row["text"][-7:], row["labels"]["decision"]) for row in rows] == [("by Ana.", True), (" by Bo.", False)]
    assert (rows[0]["certificate"]["written"], rows[0]["certificate"]["checked"]) == ("model w", "model c")
    assert verify_dataset(tmp_path / "run")["pairs"] == 1


def judged(**change):
    return lambda reply: {"records": [one | change for one in reply["records"]]}


@pytest.mark.parametrize(
    ("step", "spoil", "reason"),
    [
        (
            "rules",
            lambda reply: reply | {"rules": [*reply["rules"], {"when": [], "answer": "true"}]},
            "rules are faulty",
        ),
        ("pair", lambda reply: "I cannot help with that.", "reply to pair is malformed"),
        ("pair", lambda reply: reply | {"edited": "Bo " + "word " * 8}, "edit is not of 1 to 8 words"),
        ("pair", lambda reply: reply | {"edited": "It was signed by Ana."}, "fact is not as planned"),
        ("pair", lambda reply: reply | {"kept": "Only Ana may, and Ana did."}, "fact is not as planned"),
        ("pair", lambda reply: reply | {"before": ["Ana is the approver."], "kept": "Hello."}, "sentence is enough"),
        ("check", judged(consistent=False), "inconsistent"),
        ("check", judged(hints=True), "hints at the answer"),
        ("check", judged(facts={}), "reply to check is malformed"),
    ],
)
def test_each_rejection_has_its_reason(run, server, tmp_path, step, spoil, reason):
    server.behave = lambda asked, inputs: (spoil if asked == step else dict)(careful(asked, inputs))
    assert run(pairs=1)["kept"] == 0
    assert reason in json.loads((tmp_path / "run" / "rejected.jsonl").read_text())["reason"]
    assert (tmp_path / "run" / "train.jsonl").read_text() == ""


def test_a_killed_run_pays_for_no_stored_call_again(run, server, tmp_path):
    calls = run("whole")["calls"]
    server.requests.clear()
    reached, killed = threading.Event(), threading.Event()

    def stall(step, inputs):
        if len(server.requests) == 8:
            reached.set()
            killed.wait(60)
        return careful(step, inputs)

    server.behave = stall
    options = ["--output", tmp_path / "run", "--writer", "w", "--pairs", "3", "--concurrency", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "nimble_app", "curate", tmp_path / "refund.json", *options]
    ) as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    run()
    assert len(server.requests) == calls + 1  # the one that was never answered
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


@pytest.mark.parametrize(("cap", "most"), [({"max_calls": 7}, 7), ({"max_tokens": 12_000}, 12)])
def test_a_cap_stops_the_calls_and_the_run_replays_and_goes_on(run, server, tmp_path, cap, most):
    assert run(**cap)["unfinished"] > 0 and 0 < len(server.requests) <= most
    replay(tmp_path / "run", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "run")
    report = run()
    assert report["kept"] == 3 and len(server.requests) == report["calls"]


def test_replay_needs_no_endpoint_and_outlives_our_prompts(run, server, tmp_path, monkeypatch):
    run()
    server.requests.clear()
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setitem(steps.PROMPTS, "check", "Something new.")
    replay(tmp_path / "run", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "run") and not server.requests


def test_failures_are_retried_or_reported_and_the_key_is_never_written(run, server, tmp_path):
    failures = [429, 500]
    server.behave = lambda step, inputs: failures.pop() if failures else careful(step, inputs)
    assert run()["kept"] == 3 and server.keys == {f"Bearer {KEY}"}
    server.behave = lambda step, inputs: 401
    with pytest.raises(InputError, match=r"401.*\[key\]"):
        run(seed=1)
    assert verify_dataset(tmp_path / "run")["pairs"] == 3
    server.behave = lambda step, inputs: f"Your key is {KEY}"
    run(seed=2)
    assert not any(KEY.encode() in content for content in contents(tmp_path / "run").values())


def test_the_writers_key_does_not_go_to_another_endpoint(run):
    with Endpoint() as other:
        assert run(checker="c", checker_url=other.url)["kept"] == 3
        other.shutdown()
    assert other.keys == {"Bearer none"}
