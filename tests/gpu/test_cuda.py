"""What only a GPU can show. The contract itself is in tests/backends."""

import random

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits, random_tree
from tiny_data import tickets

from nimble_backends.torch.packing import Packed
from nimble_core import CudaCandidateScorer, ModelError, ParallelScorer
from nimble_core.tree import Readout
from nimble_evaluation.speed import write_random_model

pytestmark = pytest.mark.gpu


def read(backend, readouts):
    return [reading.logits for reading in backend.read(readouts)]


@pytest.fixture(scope="module")
def true_shape(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3.5-0.8b")
    write_random_model("qwen3.5-0.8b", folder, device="cuda")
    return folder


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5"])
def test_a_graph_serves_other_trees_of_its_sizes(tiny, family):
    backend = ParallelScorer(tiny(family), backend="cuda", dtype="float32").backend
    oracle, rng, earlier = load_plain(tiny(family)), random.Random(0), []
    for _ in range(30):
        tree = random_tree(rng, earlier[-3:], count=3, lengths=(1, 4, 9))
        assert largest_gap(read(backend, tree), plain_logits(oracle, tree)) < 1e-4
        earlier += tree
    assert 0 < sum(map(bool, backend.runner.forward.graphs.values())) < 15


def test_the_layers_never_wait_for_the_device(tiny, schema):
    scorer = ParallelScorer(tiny("qwen3.5"), backend="cuda", dtype="float32")
    decoder, calls = scorer.backend.runner.decoder, []
    forward = decoder.forward
    decoder.forward = lambda *arguments: calls.append(arguments) or forward(*arguments)
    scorer.score("My parcel never came", schema)
    assert isinstance(calls[0][0], Packed)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            hidden = forward(*calls[0]).hidden
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert hidden.isfinite().all()


def test_true_shape_matches_the_oracle(true_shape):
    rng = random.Random(0)
    text = tuple(rng.choices(range(900), k=600))
    tree = [Readout((text, *one.parts), tuple(range(200)), 1) for one in random_tree(rng, count=8)]
    want = plain_logits(load_plain(true_shape).cuda(), tree)
    theirs = plain_logits(load_plain(true_shape, torch.bfloat16).cuda(), tree)
    exact, fast = (ParallelScorer(true_shape, backend="cuda", dtype=dtype).backend for dtype in ("float32", "bfloat16"))

    def error(rows):
        return (torch.tensor(rows) - torch.tensor(want)).abs().mean()

    for _ in range(4):  # cold, cached, recorded, replayed
        assert largest_gap(read(exact, tree), want) < 1e-4
        assert error(read(fast, tree)) <= error(theirs)


def test_a_pass_is_split_when_memory_is_short(true_shape):
    rng = random.Random(0)
    tree = [Readout((tuple(rng.choices(range(900), k=500)),), (1, 2, 3)) for _ in range(8)]
    backend = ParallelScorer(true_shape, backend="cuda", dtype="float32", cache_bytes=0).backend
    want, sizes, run = read(backend, tree), [], backend.runner.run
    backend.runner.run = lambda work: sizes.append(len(work.nodes)) or run(work)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 200e6) / total)
    try:
        assert largest_gap(read(backend, tree), want) < 1e-4
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(sizes) > 2


def test_a_model_over_the_memory_limit_is_refused(true_shape):
    try:
        with pytest.raises(ModelError, match=r"needs 1\.5 GB .* 0\.5 GB is free"):
            CudaCandidateScorer(true_shape, max_gpu_memory="500MB")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_cuda_scorer_takes_bespokes_arguments(tiny, schema):
    scorer = CudaCandidateScorer(
        tiny("qwen3.5"), "my/model", "abc", 4096, 2.0, "cuda:0", None, "float32", "sdpa", False
    )
    result = scorer.score("My parcel never came", schema, mode="independent")
    want = ParallelScorer(tiny("qwen3.5"), backend="cpu", dtype="float32", temperature=2.0)
    assert (result["model"], result["revision"], result["backend"]) == ("my/model", "abc", "cuda")
    assert result["runtime"]["dtype"] == "float32"
    for name, field in want.score("My parcel never came", schema)["fields"].items():
        assert result["fields"][name]["scores"] == pytest.approx(field["scores"], abs=1e-4)
        assert result["fields"][name]["prompt_token_count"] > 10


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_a_model_trained_on_the_gpu_learns_and_scores_alike_on_the_cpu(tiny, family, table, tmp_path):
    from nimble_training import train

    run = tmp_path / "run"
    result = train(tiny(family), table, run, backend="cuda", rank=4, learning_rate=5e-3, batch_size=16, epochs=4)
    assert result["after"]["accuracy"] > result["before"]["accuracy"] + 0.1
    there, here = (ParallelScorer(run, backend=name, dtype="float32") for name in ("cuda", "cpu"))
    prompts = [prompt for row in tickets(10, seed=1) for prompt in here.prompts(row["text"])]
    assert largest_gap(there.read(prompts), here.read(prompts)) < 1e-4
