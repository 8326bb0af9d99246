"""A peer's time means something only if it computes what plain transformers does."""

import random
import sys
from collections import namedtuple

import pytest
import torch
from transformers import AutoModelForCausalLM

from nimble_evaluation.speed.peers import open_peers
from nimble_evaluation.speed.peers.protocol import LeftOut
from nimble_evaluation.speed.sequences import Plan

Prompt = namedtuple("Prompt", "token_ids candidate_ids")


def tokens(count, seed):
    return tuple(random.Random(seed).sample(range(1000), count))


TEXT = tokens(70, 0)
REQUESTS = [
    [Prompt(TEXT, (5, 6))],
    [
        Prompt(TEXT + tokens(9, 1), (5, 6, 7)),
        Prompt(TEXT + tokens(1, 2), (8, 9)),
        Prompt(TEXT + tokens(9, 1) + (5,), (10, 11)),
        Prompt(TEXT + tokens(17, 3), (12, 13, 14, 15)),
        Prompt(TEXT + tokens(1, 2), (16, 17)),
    ],
    [Prompt(TEXT, (5, 6)), Prompt((*TEXT, 5), (7, 8)), Prompt((*TEXT, 6), (7, 8))],
    [Prompt(tokens(6, 4), (5, 6)), Prompt(tokens(11, 5), (5, 6))],
]


def check(folder, name, backend, tolerance, dtype="float32"):
    oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with open_peers([name], folder, backend, dtype, threads=1) as (peers, left_out):
        assert not left_out
        for prompts in REQUESTS:
            with torch.inference_mode():
                want = [oracle(torch.tensor([p.token_ids])).logits[0, -1, list(p.candidate_ids)] for p in prompts]
            with peers[name].prepare(Plan.of(prompts)) as run:
                for _ in range(2):  # a run leaves nothing behind
                    for got, expected in zip(run(), want, strict=True):
                        assert got == pytest.approx(expected.tolist(), abs=tolerance)


@pytest.mark.parametrize("name", ["transformers-cached", "transformers-per-field"])
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3", "qwen3.5"])
def test_transformers_peers_match_the_oracle(bench_model, family, name):
    check(bench_model(family), name, "cpu", 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["transformers-cached", "transformers-per-field"])
def test_transformers_peers_match_the_oracle_on_cuda(bench_model, name):
    check(bench_model("qwen3.5"), name, "cuda", 1e-2)


# llama.cpp keeps keys and values in 16 bits whatever the weights are.
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0.01), ("bfloat16", 0.06)])
@pytest.mark.parametrize("family", ["llama", "llama3", "qwen2", "qwen3"])
def test_llama_cpp_matches_the_oracle(bench_model, family, dtype, tolerance):
    pytest.importorskip("gguf")
    pytest.importorskip("llama_cpp")
    check(bench_model(family), "llama.cpp", "cpu", tolerance, dtype)


@pytest.mark.parametrize("family", ["llama", "qwen3.5", "qwen3.5-tied"])
def test_mlx_lm_matches_the_oracle(bench_model, family):
    pytest.importorskip("mlx_lm")
    check(bench_model(family), "mlx-lm", "mlx", 1e-3)


def test_llama_cpp_says_what_it_cannot_run(bench_model):
    pytest.importorskip("gguf")
    pytest.importorskip("llama_cpp")
    with open_peers(["llama.cpp"], bench_model("qwen3.5"), "cpu", "float32", 1) as (peers, left_out):
        assert not peers
        assert "not qwen3_5" in left_out["llama.cpp"]
    too_wide = Plan.of([Prompt((1, token), (5, 6)) for token in range(1000)])
    with (
        open_peers(["llama.cpp"], bench_model("llama"), "cpu", "float32", 1) as (peers, _),
        pytest.raises(LeftOut, match="at most"),
        peers["llama.cpp"].prepare(too_wide),
    ):
        pass


def test_a_missing_or_unsuited_peer_is_left_out(bench_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    monkeypatch.delitem(sys.modules, "nimble_evaluation.speed.peers.llama", raising=False)
    with open_peers(["llama.cpp", "mlx-lm"], bench_model("llama"), "cpu", "float32", 1) as (peers, left_out):
        assert not peers
        assert "nimble-core[bench]" in left_out["llama.cpp"]
        assert "mlx backend" in left_out["mlx-lm"]


@pytest.mark.parametrize("prompts", REQUESTS)
def test_a_plan_counts_each_distinct_token_once(prompts):
    nodes = {p.token_ids[: end + 1] for p in prompts for end in range(len(p.token_ids))}
    assert sorted(Plan.of(prompts).positions()) == sorted(len(node) - 1 for node in nodes)


def test_a_prompt_that_opens_another_is_not_run_twice():
    plan = Plan.of(REQUESTS[1])
    assert (len(plan.sequences), plan.shared) == (3, len(TEXT))
