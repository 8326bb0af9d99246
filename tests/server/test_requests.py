"""The native routes, bad requests, and who may call."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from compression import zstd
from server_tools import EXACT, NOUL, asking, metric, packed, serving
from tiny_data import tickets

from nimble_app.server import Server, Settings
from nimble_core import InputError, ParallelScorer

JSON = {"content-type": "application/json"}
HALF = "great \ud83d"


def post(client, path, body, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return client.post(path, content=content, headers=JSON | headers)


def test_one_text_and_many_give_the_python_result(client, alone, schema):
    texts = ["My parcel never came", "", {"subject": "发票"}, HALF, 7]
    many = post(client, "/v1/score", {"texts": texts, "schema": schema}).json()["results"]
    one = post(client, "/v1/score", {"text": texts[0], "schema": schema}).json()
    want = list(alone.score_many(texts, schema))
    assert [result.get("error") for result in many] == [result.get("error") for result in want]
    for got, expected in ((one, want[0]), (many[0], want[0]), (many[2], want[2])):
        assert got.keys() == expected.keys() and got["output"] == expected["output"]
        assert got["fields"]["team"]["scores"] == pytest.approx(expected["fields"]["team"]["scores"], abs=1e-4)


def test_a_table_comes_back_with_its_answers(client, alone, schema):
    file = packed("\ufeffid;Text\n1;My parcel never came\n2;\n3;发票错了\n".encode(), "Tickets.CSV")
    reply = post(client, "/v1/table", {"file": file, "schema": schema})
    rows = list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))
    assert (reply.headers["x-nimble-rows"], reply.headers["x-nimble-errors"]) == ("3", "1")
    assert [row["id"] for row in rows] == ["1", "2", "3"]
    assert rows[2]["team"] == alone.score("发票错了", schema)["output"]["team"]
    refused = post(client, "/v1/table", {"file": packed(b"a,b\n1,2\n"), "schema": schema}).json()["detail"][0]["msg"]
    assert "tickets.csv" in refused and "nimble-" not in refused


@pytest.mark.parametrize(
    ("body", "place", "words"),
    [
        (asking(HALF), "state", "U+D83D"),
        (asking({"note": [HALF]}), "state", "U+D83D"),
        (asking(q={"type": "noul", "instructions": HALF}), "questions", "U+D83D"),
        (asking(q={"type": "choice", "criteria": {HALF: None, "b": None}}), "questions", "U+D83D"),
        (asking(**{HALF: NOUL}), "questions", "U+D83D"),
        (asking(" "), "state", "empty"),
        (asking("word " * 9000), "state", "the limit is 8192"),
        (asking(q={"type": "noul", "instructions": "word " * 100_000}), "questions", "'q': its prompt has over"),
        (asking() | {"assets": {"photo": {}}}, "assets", "at most 0"),
        (asking(q={"type": "box"}), "questions", "'box'"),
        (b'{"model": "m", "model": "n"}', None, "'model' appears twice"),
        (b'{"state": [NaN]}', None, "finite"),
        (b'{"state": [1e999]}', None, "finite"),
        (b"[" * 100_000, None, "not valid JSON"),
        (b"\xff{}", None, "not valid JSON"),
        (b"", None, "not valid JSON"),
    ],
    ids=range(16),
)
def test_a_bad_request_is_told_where_and_why(client, body, place, words):
    reply = post(client, "/v1/systemone", body)
    (fault,) = reply.json()["detail"]
    assert reply.status_code == 422 and reply.headers["x-typesafe-request-id"]
    assert fault["loc"][:2] == ["body", place][: 2 if place else 1] and words in fault["msg"]


def test_native_requests_refuse_what_they_would_ignore(client, schema):
    for body in ({"text": "a", "texts": ["b"]}, {}, {"text": "a", "shema": schema}, {"texts": ["a"] * 1001}):
        assert post(client, "/v1/score", {"schema": schema} | body).status_code == 422
    assert "holds no schema" in post(client, "/v1/score", {"text": "a"}).text
    assert client.post("/v1/score", content=b"{}", headers={"content-type": "text/plain"}).status_code == 415


def test_a_text_is_cut_only_for_the_request_that_asks(client):
    body = {"text": "word " * 9000, "schema": {"q": {"type": "boolean"}}}
    assert post(client, "/v1/score", body | {"truncate": True}).json()["truncated"]["to_tokens"] <= 8192
    assert post(client, "/v1/score", body).status_code == 422


def test_the_size_limit_holds_after_decompression(tiny):
    small, large = (json.dumps(asking()).encode() + b" " * size for size in (0, 5000))
    with serving(tiny("llama"), max_body_bytes=1000) as client:
        for encoding, compress in {"identity": bytes, "gzip": gzip.compress, "zstd": zstd.compress}.items():
            header = {"content-encoding": encoding}
            assert post(client, "/v1/systemone", compress(small), **header).status_code == 200
            assert post(client, "/v1/systemone", compress(large), **header).status_code == 413
            assert post(client, "/v1/systemone", compress(small)[:-9], **header).status_code in (400, 422)
        assert client.post("/v1/systemone", content=iter([small, large]), headers=JSON).status_code == 413
        assert post(client, "/v1/systemone", small, **{"content-encoding": "br"}).status_code == 415


def test_other_sites_are_refused(tiny):
    with serving(tiny("llama"), allowed_hosts=["nimble.test"]) as client:
        for headers, status in [
            ({"origin": client.server.url}, 200),
            ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
            ({"host": "[::1]:1"}, 200),
            ({"host": "Nimble.test"}, 200),
            ({"origin": "https://nimble.test"}, 200),
            ({"origin": "http://other.test"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
            ({"host": "other.test", "origin": "http://other.test"}, 403),
            ({"host": "["}, 403),
        ]:
            assert post(client, "/v1/systemone", asking(), **headers).status_code == status, headers


def test_a_key_guards_all_but_the_page_and_the_probes(tiny, tmp_path):
    with serving(tiny("llama"), api_key="right", runs=tmp_path) as client:
        for path in ("/", "/page/main.js", "/health", "/ready", "/docs", "/docs/static/swagger-ui.css"):
            assert client.get(path).status_code == 200
        for path in ("/v1/models", "/v1/runs", "/v1/features", "/metrics"):
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"authorization": "Bearer wröng".encode()}).status_code == 401
            assert client.get(path, headers={"authorization": "Bearer right"}).status_code == 200


def test_an_open_address_a_taken_port_and_a_blank_key_are_refused_before_loading(client):
    with pytest.raises(InputError, match="Set NIMBLE_API_KEY"):
        Server("no/model", Settings(host="0.0.0.0"))
    with pytest.raises(InputError, match=r"Cannot listen .* in use"):
        Server("no/model", Settings(port=client.base_url.port), **EXACT)
    with pytest.raises(InputError, match="API key"):
        Settings(api_key="")


def test_metrics_count_answers_and_show_recent_drift(safe_router):
    like = [row["text"] for seed in range(4, 9) for row in tickets(200, seed)]
    with serving(safe_router) as client:
        results = post(client, "/v1/score", {"texts": like}).json()["results"]
        accepted = sum(field["accepted"] for result in results for field in result["fields"].values())
        assert metric(client, "answers_total", model="safe", verdict="accepted") == accepted > 0
        assert metric(client, "tokens_total", model="safe", kind="cached") > 0
        assert metric(client, "drift", model="safe") == 0
        post(client, "/v1/score", {"texts": [f"wo bleibt paket {number}" for number in range(400)]})
        shown = client.get("/metrics").text
    assert 'nimble_drift{model="safe"} 1.0' in shown and "nimble_queue_depth 0.0" in shown
    assert 'nimble_request_seconds_bucket{le="+Inf",route="/v1/score",status="200"}' in shown


def test_another_endpoint_is_asked_with_its_own_key(tiny, alone, schema):
    body = {"text": "My parcel never came", "schema": schema}
    with serving(tiny("llama"), api_key="theirs") as other:
        with serving(tiny("llama"), compare_url=other.server.url, compare_key="theirs") as client:
            fields = post(client, "/v1/compare", body).json()["fields"]
        with serving(tiny("llama"), compare_url=other.server.url) as client:
            refused = post(client, "/v1/compare", body, authorization="Bearer theirs")
    for name, want in alone.score(body["text"], schema)["fields"].items():
        assert fields[name]["scores"] == pytest.approx(want["scores"], abs=1e-4)
    assert refused.status_code == 502 and "401" in refused.text


def test_the_agent_loop_hands_on_what_is_not_accepted(tiny, safe_router):
    row, script = next(tickets(1, seed=5)), Path(__file__).parents[2] / "examples" / "agent_loop.py"
    with serving([safe_router, tiny("llama")]) as client:
        lines = f"{row['text']}\n\n{'Wo bleibt mein Paket? ' * 30}\n"
        out = subprocess.check_output([sys.executable, script, client.server.url], input=lines, text=True)
    teams = [line.split("\t")[2:] for line in out.splitlines() if "\tteam\t" in line]
    assert teams[0] == [row["team"], "accepted"] and teams[1][1] == tiny("llama").name


def test_a_cascade_and_an_encoder_are_served(cascade, encoder):
    texts = [row["text"] for row in tickets(20, 1)]
    with serving([cascade, encoder("bert", "nli")]) as client:
        served = post(client, "/v1/score", {"texts": texts}).json()["results"]
        for got, want in zip(served, ParallelScorer(cascade, **EXACT).score_many(texts), strict=True):
            assert got["output"] == want["output"]
            assert got["fields"]["team"]["answered_by"] == want["fields"]["team"]["answered_by"]
        body = {"model": "jev-latest", "state": texts[0], "questions": {"urgent": {"type": "noul"}}}
        answer = post(client, "/v1/systemone", body).json()["answers"]["urgent"]
        assert answer["x_answered_by"] == served[0]["fields"]["urgent"]["answered_by"]
        assert (
            0
            < post(client, "/v1/systemone", body | {"model": encoder("bert", "nli").name}).json()["answers"]["urgent"][
                "noul"
            ]
            < 1
        )
