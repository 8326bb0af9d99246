import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import gguf
import pytest
import urllib3
from fake_engines import fake_engine
from server_tools import serving
from tiny_data import tickets, write_csv

from nimble_backends.remote.backend import waves
from nimble_core import InputError, ModelError, ParallelScorer
from nimble_core.calibration import calibrate
from nimble_core.hub import locate
from nimble_core.tree import Readout
from nimble_evaluation.quality import evaluate
from nimble_evaluation.speed.peers.gguf_file import write_gguf
from nimble_training import merge_adapter

EXACT = {"backend": "cpu", "dtype": "float32"}
TEXTS = ["My parcel never came", "Please refund my order today. " * 12]
NESTED = {"nested": {"type": "enum", "choices": ["calendar", "calendar update", "发票", "账单"]}}
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def check_alike(remote, local, schema, tolerance):
    for got, want in zip(remote.score_many(TEXTS, schema), local.score_many(TEXTS, schema), strict=True):
        for name, field in want["fields"].items():
            assert got["fields"][name]["scores"] == pytest.approx(field["scores"], abs=tolerance)


@pytest.fixture
def engine(tiny):
    with fake_engine(tiny("llama")) as state:
        yield state


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_an_engine_gives_the_local_probabilities(engine, tiny, schema, shapes, name):
    options, wide = {"codes": "letters"}, {"wide": {"type": "enum", "choices": list(map(str, range(200)))}}
    remote = ParallelScorer(tiny("llama"), backend=f"{name}:{engine.url}/v1/")
    check_alike(remote, ParallelScorer(tiny("llama"), **EXACT), schema | shapes | NESTED, 1e-4)
    assert len(engine.ports) < engine.calls / 2 and remote.score("hello", schema)["backend"] == name
    remote = ParallelScorer(tiny("llama"), backend=f"{name}:{engine.url}", **options)
    check_alike(remote, ParallelScorer(tiny("llama"), **EXACT, **options), wide, 1e-4)


def test_more_candidates_than_one_request_takes(engine, tiny):
    readout = Readout(((5, 6, 7),), tuple(range(300)))
    got, want = (
        ParallelScorer(tiny("llama"), **one).backend.read([readout])[0].logits
        for one in ({"backend": f"vllm:{engine.url}"}, EXACT)
    )
    assert [one - got[0] for one in got] == pytest.approx([one - want[0] for one in want], abs=1e-4)


def test_a_shared_prefix_is_sent_first():
    opening, first, second, short = (tuple(range(start, start + size)) for start, size in enumerate((40, 50, 60, 5)))
    readouts = [Readout((opening, text, (field,)), (1,)) for text in (first, second, short) for field in (1, 2)]
    assert waves(readouts) == [[0], [1, 2, 4, 5], [3]]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("vllm", lambda reply: reply["choices"][0]["logprobs"]["top_logprobs"][0].popitem(), "no probability for 1 of"),
        ("sglang", lambda reply: reply["scores"][0].__setitem__(0, 0.0), "no probability for 1 of"),
        ("vllm", lambda reply: reply["usage"].update(prompt_tokens=9), "did not read"),
        ("sglang", lambda reply: reply["usage"].update(prompt_tokens=9), "did not read"),
        ("vllm", dict.clear, "another form"),
    ],
)
def test_nothing_is_guessed(engine, tiny, schema, name, spoil, message):
    scorer = ParallelScorer(tiny("llama"), backend=f"{name}:{engine.url}")
    engine.spoil = spoil
    with pytest.raises(ModelError, match=message):
        scorer.score(TEXTS[0], schema)


def test_connecting_checks_the_server(engine, tiny, router, monkeypatch):
    backend = f"vllm:{engine.url}"
    with pytest.raises(ModelError, match=r"does not hold the weights.*merge-adapter"):
        ParallelScorer(router[0], backend=backend)
    engine.statuses, engine.key, engine.models = [503, 429], "secret", ["m", "other"]
    with pytest.raises(ModelError, match="NIMBLE_ENGINE_KEY"):
        ParallelScorer(tiny("llama"), backend=backend)
    monkeypatch.setenv("NIMBLE_ENGINE_KEY", "secret")
    with pytest.raises(ModelError, match="has m, other"):
        ParallelScorer(tiny("llama"), backend=backend)
    assert (
        not engine.statuses
        and ParallelScorer(tiny("llama"), backend=f"{backend}#other").backend.engine.model == "other"
    )
    engine.spoil = lambda reply: reply.get("tokens", []).append(1)
    with pytest.raises(ModelError, match="another tokenizer"):
        ParallelScorer(tiny("llama"), backend=f"{backend}#m")
    for bad in ("vllm", "vllm:127.0.0.1:1", "vllm:http://me:secret@127.0.0.1:1"):
        with pytest.raises(InputError, match="plain address") as caught:
            ParallelScorer(tiny("llama"), backend=bad)
        assert "secret" not in str(caught.value)
    monkeypatch.setitem(sys.modules, "urllib3", None)
    with pytest.raises(ModelError, match=r"needs urllib3.*'remote' extra"):
        ParallelScorer(tiny("llama"), backend=backend)


def test_calibrating_evaluating_and_serving_on_an_engine(router, tmp_path):
    merge_adapter(router[0], tmp_path / "merged")
    with fake_engine(tmp_path / "merged") as engine:
        backend, rows = f"sglang:{engine.url}", write_csv(tmp_path / "rows.csv", tickets(60, 7))
        calibrate(router[0], rows, tmp_path / "safe", max_error=0.3, backend=backend)
        report = evaluate(tmp_path / "safe", write_csv(rows, tickets(20, 8)), tmp_path / "report", backend=backend)
        assert report["sets"][0]["models"][0]["metrics"]["accepted"]["value"] > 0.5
        with serving([tmp_path / "safe"], options={"backend": backend}) as client:
            result = client.post("/v1/score", json={"text": "10 my the invoice calm"}).json()
        assert (result["backend"], result["fields"]["team"]["calibration"]) == ("sglang", "fit")


@contextmanager
def llama_server(weights, file):
    def add_vocabulary(writer):
        saved = json.loads((weights / "tokenizer.json").read_text())
        tokens = sorted(saved["model"]["vocab"], key=saved["model"]["vocab"].get)
        special = {one["content"] for one in saved["added_tokens"]}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types([gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens])
        writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in saved["model"]["merges"]])
        writer.add_eos_token_id(tokens.index("<|im_end|>"))

    write_gguf(weights, file, "float32", add_vocabulary)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "llama-server",
        "--model",
        file,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--ctx-size",
        "512",
        "--parallel",
        "2",
        "--threads",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            patience = urllib3.Retry(300, status_forcelist=[503], backoff_factor=0.1, backoff_max=0.2)
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=patience)
            yield f"llama.cpp:http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.hub
@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's server")
def test_the_real_llama_cpp_server(schema, tmp_path):
    with llama_server(locate(SMALL, None)[0], tmp_path / "small.gguf") as backend:
        remote = ParallelScorer(SMALL, backend=backend)
        check_alike(remote, ParallelScorer(SMALL, **EXACT), schema | NESTED, 0.02)
        assert remote.score(TEXTS[1], schema)["metrics"]["cached_tokens"] > 100
        with pytest.raises(ModelError, match="context size"):
            remote.score("word " * 600, schema)
