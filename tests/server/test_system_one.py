"""The System One API, as its own clients and checkers see it."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from server_tools import NOUL, asking, serving
from tiny_adapters import write_bespoke
from tiny_data import TEAMS, tickets
from typesafe_sdk import Choice, Noul, Score, TypeSafeAuthenticationError, TypeSafeClient

from nimble_app.server import system_one

BIN = Path(sys.executable).parent
TEAM = {"type": "choice", "instructions": "Who?", "criteria": {"billing": "Invoices", "tech": None}}


def answers(client, **request):
    return client.post("/v1/systemone", json=asking(**request)).raise_for_status().json()["answers"]


@pytest.mark.parametrize("key", [None, "open-sesame"])
def test_jevcompat_passes_whole(tiny, tmp_path, key):
    # The tiny tokenizer spells 255 options almost letter by letter, so the model needs a wider window.
    config = shutil.copytree(tiny("llama"), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 16384}))
    with serving(config.parent, api_key=key) as client:
        command = [BIN / "jevcompat", "test", client.server.url, "--json", tmp_path / "r.json"]
        done = subprocess.run([*command, *(["--key", key] if key else [])], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    summary = json.loads((tmp_path / "r.json").read_text())["summary"]
    assert [(summary[level]["passed"], summary[level]["failed"]) for level in ("MUST", "SHOULD")] == [
        (32, 0),
        (15 if key else 13, 0),
    ], done.stdout


def test_the_sdk_gets_what_python_gets(tiny, alone, schema):
    text = "My parcel never came. " * 60  # long enough for the SDK to compress
    questions = {
        "team": Choice(
            instructions="Who should handle it?",
            criteria={"billing": "Invoices and refunds", "shipping": None, "tech": None},
        ),
        "urgent": Noul(instructions="Is work blocked?"),
        "anger": Score(instructions="How upset is the writer?", criteria=["calm", "annoyed", "furious"]),
    }
    with serving(tiny("llama"), api_key="right") as client:
        with TypeSafeClient(api_key="right", base_url=client.server.url) as sdk:
            reply = sdk.system_one(text, questions)
        with (
            TypeSafeClient(api_key="wrong", base_url=client.server.url) as sdk,
            pytest.raises(TypeSafeAuthenticationError),
        ):
            sdk.system_one(text, questions)
    want = alone.score(text, schema)
    assert reply.request_id
    assert reply.choices["team"].probabilities == pytest.approx(want["fields"]["team"]["scores"], abs=1e-4)
    assert reply.nouls["urgent"].noul == pytest.approx(want["fields"]["urgent"]["scores"]["true"], abs=1e-4)
    assert reply.scores["anger"].score == pytest.approx(want["fields"]["anger"]["expected"], abs=1e-4)
    assert want["metrics"]["computed_tokens"] <= reply.usage.input_tokens < want["metrics"]["prompt_tokens"]


def test_schemathesis_finds_no_server_error(tiny, tmp_path):
    with serving(tiny("llama")) as client:
        options = ["--checks", "not_a_server_error", "--max-examples", "25", "--seed", "0"]
        command = [BIN / "schemathesis", "run", f"{client.server.url}/openapi.json", *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_score_confidence_is_the_hosted_services():
    asked = system_one.Score(type="score", criteria=list("abcd"))
    field = {"scores": {"0": 0, "1": 0.1, "2": 0.89, "3": 0.01}, "value": 2, "expected": 1.91}
    assert system_one._answer(asked, field)["confidence"] == pytest.approx(0.89)


def test_one_choice_and_one_level_are_certain(client):
    got = answers(client, a={"type": "choice", "criteria": {"only": None}}, b={"type": "score", "criteria": [{"a": 1}]})
    assert got["a"] == {"type": "choice", "choice": "only", "confidence": 1, "probabilities": {"only": 1}}
    assert got["b"] == {
        "type": "score",
        "score": 0,
        "confidence": 1,
        "legend": {"0": {"a": 1}},
        "probabilities": {"0": 1},
    }


def test_many_probabilities_sum_to_one_with_no_false_zero(client):
    question = {"type": "choice", "criteria": dict.fromkeys(f"queue {number}" for number in range(60))}
    shares = answers(client, q=question)["q"]["probabilities"].values()
    assert math.fsum(shares) == pytest.approx(1, abs=1e-9) and min(shares) > 0


@pytest.mark.parametrize("layout", ["text-first", "nimble"])
def test_ids_and_other_questions_do_not_sway_an_answer(tiny, tmp_path, layout):
    write_bespoke(tiny("qwen3.5"), tmp_path / "bespoke")
    model = tmp_path / "bespoke" if layout == "nimble" else tiny("llama")
    unworded = {"type": "choice", "criteria": {"billing": None, "tech": None}}
    with serving(model) as client:
        first, second = answers(client, a=unworded), answers(client, z=TEAM, refund=unworded, y=NOUL)
    assert first["a"]["probabilities"] == pytest.approx(second["refund"]["probabilities"], abs=1e-4)


def test_a_calibrated_router_says_what_is_accepted(client):
    team, row = {"type": "choice", "criteria": dict.fromkeys(TEAMS)}, next(tickets(1, seed=5))
    got = answers(client, state=row["text"], model="safe", team=team, urgent={"type": "noul"})
    assert (got["team"]["choice"], got["team"]["x_accepted"]) == (row["team"], True)
    assert got["team"]["x_set"] in ([], [row["team"]]) and "x_accepted" in got["urgent"]
    strange = answers(client, state="Wo bleibt mein Paket? " * 30, model="safe", team=team)["team"]
    assert strange["x_accepted"] is False and strange["x_reason"]
    refused = client.post("/v1/systemone", json=asking(model="safe"))
    assert refused.status_code == 422 and "answers nothing else" in refused.text


def test_models_are_listed_without_their_paths(client, tiny):
    listed = client.get("/v1/models")
    assert [model["name"] for model in listed.json()["models"]] == [tiny("llama").name, "safe", "jev-latest"]
    assert str(tiny("llama").parent) not in listed.text
    assert client.post("/v1/systemone", json=asking(model="jev-1.13.0")).json()["model"] == tiny("llama").name
    assert "Did you mean 'safe'?" in client.post("/v1/systemone", json=asking(model="safer")).text
