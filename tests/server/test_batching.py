"""Requests that meet: merging, cutting in, dropping, overload, failure and shutdown."""

import json
import random
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from server_tools import EXACT, Passes, asking, metric, serving, until

from nimble_core import ParallelScorer

YES_NO = {"q": {"type": "boolean", "description": "Is work blocked?"}}
WORDS = ["parcel", "never", "came", "refund", "my", "order", "today", "invoice", "wrong"]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def long_text(scorer, seed):
    """A text of over four passes."""
    return words(5000 * 100 // len(scorer.tokenizer.encode(words(100))), seed)


def score(client, text, schema=YES_NO):
    return client.post("/v1/score", json={"text": text, "schema": schema})


def same(reply, want):
    got = reply.raise_for_status().json()["fields"]
    return all(got[name]["scores"] == pytest.approx(one["scores"], abs=1e-4) for name, one in want["fields"].items())


def begin(url, text):
    """Send a request on a connection that the test can close."""
    body = json.dumps(asking(text)).encode()
    head = "POST /v1/systemone HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
    connection = socket.create_connection((url.host, url.port))
    connection.sendall(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def test_waiting_requests_share_a_pass_and_a_bad_one_fails_alone(client, alone, schema, pool):
    wide = {"q": {"type": "enum", "choices": [f"queue {number}" for number in range(40)]}}
    asked = [("first", YES_NO), ("second", wide), ("third", {"anger": schema["anger"]}), ("fourth", YES_NO)]
    with Passes(client) as passes:
        held = pool.submit(score, client, "held")
        until(lambda: passes.seen)
        replies = [pool.submit(score, client, *one) for one in asked]
        assert score(client, "bad", {"q": {"type": "enum"}}).status_code == 422
        until(lambda: metric(client, "queue_depth") == 4)
        passes.go.set()
        assert all(same(reply.result(), alone.score(*one)) for reply, one in zip(replies, asked, strict=True))
    assert held.result().status_code == 200 and len(passes.seen) == 2


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_a_short_request_cuts_in_on_a_long_one(tiny, pool, family):
    alone = ParallelScorer(tiny(family), **EXACT)
    texts = [long_text(alone, 1), words(5, 1)]  # which begin alike
    with serving(tiny(family)) as client, Passes(client) as passes:
        replies = [pool.submit(score, client, texts[0])]
        until(lambda: passes.seen)
        replies.append(pool.submit(score, client, texts[1]))
        until(lambda: metric(client, "queue_depth"))
        passes.go.set()
        assert all(same(reply.result(), alone.score(text, YES_NO)) for reply, text in zip(replies, texts, strict=True))
        assert passes.seen[:3] == [0, 1, 0]
        assert score(client, texts[0]).json()["metrics"]["cached_tokens"] > 4000


def test_a_short_request_does_not_wait_for_a_request_of_many_texts(client, pool):
    finished = []
    with Passes(client) as passes:
        body = {"texts": [words(30, seed) for seed in range(300)], "schema": YES_NO}
        many = pool.submit(client.post, "/v1/score", json=body)
        until(lambda: passes.seen)
        short = pool.submit(score, client, "short")
        until(lambda: metric(client, "queue_depth"))
        passes.check = lambda work: finished.append(sum(passes.seen) > 250 and short.result().status_code)
        passes.go.set()
        assert len(many.result().json()["results"]) == 300 and finished[-1] == 200


def test_the_work_of_a_client_that_left_is_dropped(client, alone):
    with Passes(client) as passes:
        running = begin(client.base_url, long_text(alone, 2))
        until(lambda: passes.seen)
        waiting = begin(client.base_url, "waiting")
        until(lambda: metric(client, "queue_depth"))
        (call,) = client.server.engine.worker._calls
        running.close()
        waiting.close()
        until(call.abandoned.is_set)
        passes.go.set()
        until(lambda: metric(client, "requests_in_hand") == 0)
    assert passes.seen == [0]
    assert same(score(client, long_text(alone, 2)), alone.score(long_text(alone, 2), YES_NO))


def test_a_full_queue_answers_at_once(tiny, pool):
    with serving(tiny("llama"), queue=2) as client, Passes(client) as passes:
        held = [pool.submit(score, client, text) for text in ("one", "two")]
        until(lambda: metric(client, "requests_in_hand") == 2)
        refused = score(client, "three")
        assert (refused.status_code, refused.headers["retry-after"]) == (529, "1")
        assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
        passes.go.set()
        assert [reply.result().status_code for reply in held] == [200, 200]
        assert score(client, "three").status_code == client.get("/ready").status_code == 200


def test_a_failure_in_a_shared_pass_hits_one_request_and_logs_no_text(tiny, alone, pool, capfd):
    (poison,) = set(alone.tokenizer.encode("a ~")) - set(alone.tokenizer.encode("a "))

    def check(work):
        if any(poison in node.tokens for node in work.nodes):
            raise RuntimeError(secret)

    secret = "private ~ words"
    with serving(tiny("llama")) as client, Passes(client) as passes:
        passes.check = check
        pool.submit(score, client, "held")
        until(lambda: passes.seen)
        bad, good = (pool.submit(score, client, text) for text in (secret, "private words"))
        until(lambda: metric(client, "queue_depth") == 2)
        passes.go.set()
        assert bad.result().status_code == 500 and bad.result().json()["detail"]["error_type"] == "api_error"
        for reply in (good.result(), score(client, "private words")):
            assert same(reply, alone.score("private words", YES_NO))
        assert client.get("/health").status_code == 200
    logged = "".join(capfd.readouterr())
    assert "RuntimeError" in logged and "private" not in logged


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_worker_fails_the_health_check_and_nothing_hangs(tiny, pool):
    with serving(tiny("llama")) as client, Passes(client) as passes:
        passes.check = sys.exit
        replies = [pool.submit(score, client, "running")]
        until(lambda: passes.seen)
        replies.append(pool.submit(score, client, "waiting"))
        until(lambda: metric(client, "queue_depth"))
        passes.go.set()
        assert [reply.result().status_code for reply in replies] == [503, 503]
        assert score(client, "later").status_code == client.get("/health").status_code == 503


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_a_crowd_gets_its_solo_answers_within_the_cache_budget(tiny, schema, pool, family):
    alone, budget = ParallelScorer(tiny(family), cache_bytes=0, **EXACT), 400_000
    texts = [words(random.Random(seed).choice([1, 5, 20, 300]), seed) for seed in range(80)]
    with serving(tiny(family), cache_bytes=budget) as client:
        replies = list(pool.map(lambda text: score(client, text, schema), texts))
        assert 0 < client.server.engine.find(None).scorer.backend.cache.nbytes <= budget
        assert not client.server.engine.worker._unanswered
    assert all(same(reply, alone.score(text, schema)) for reply, text in zip(replies, texts, strict=True))


def test_sigterm_finishes_the_work_in_hand(tiny, pool):
    command = [sys.executable, "-m", "nimble_app", "serve", "--model", tiny("llama"), "--port", "0", "--backend", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                body = {"texts": [words(50, seed) for seed in range(500)], "schema": YES_NO}
                reply = pool.submit(client.post, "/v1/score", json=body)
                until(lambda: "nimble_requests_in_hand 1.0" in client.get("/metrics").text)
                process.send_signal(signal.SIGTERM)
                assert len(reply.result().json()["results"]) == 500
            assert process.wait(60) == 0 and process.stderr.read() == ""
        finally:
            process.kill()
