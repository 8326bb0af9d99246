"""The torch backend's fast paths, each against the obvious way, and the GPU's shared steps run on the CPU."""

import random
from types import SimpleNamespace

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits, random_tree
from transformers.activations import ACT2FN

from nimble_backends.torch import attention, attention_layer, cuda_graphs, runner, weights
from nimble_backends.torch.buckets import bucket, pad_to_buckets
from nimble_backends.torch.linear import GatedLinear, Linear
from nimble_backends.torch.pointwise import gate
from nimble_core import ParallelScorer


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("rows", [1, 7, 300])
def test_prepacked_products(dtype, tolerance, rows):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(size).to(dtype) / 3 for size in ((rows, 70), (45, 70), (45,)))
    assert (Linear(weight, bias)(x) - (x.double() @ weight.double().T + bias)).abs().max() < tolerance
    assert (Linear(weight)(x) - x.double() @ weight.double().T).abs().max() < tolerance


@pytest.mark.parametrize("activation", ["silu", "gelu_pytorch_tanh"])
def test_gated_products(activation):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(size) / 3 for size in ((9, 70), (90, 70), (90,)))
    both = x @ weight.T + bias
    want = ACT2FN[activation](both[:, :45]) * both[:, 45:]
    assert (GatedLinear(weight, bias, activation)(x) - want).abs().max() < 1e-5
    assert (gate(both, activation) - want).abs().max() < 1e-5


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5"])
def test_fused_attention_on_padded_passes_matches_the_oracle(tiny, family, monkeypatch):
    backend = ParallelScorer(tiny(family), backend="cpu", dtype="float32").backend
    monkeypatch.setattr(attention_layer, "tree_attention", attention.FusedAttention)
    monkeypatch.setattr(attention, "_FUSED_BLOCK", 96)

    def padded(packed, past, save):
        packed, memory = pad_to_buckets(packed, past.memory)
        return backend.runner.decoder.forward(packed, past._replace(memory=memory), save)

    backend.runner.forward = padded
    rng, earlier = random.Random(0), []
    for _ in range(3):
        tree = random_tree(rng, earlier)
        got = [reading.logits for reading in backend.read(tree)]
        assert largest_gap(got, plain_logits(load_plain(tiny(family)), tree)) < 1e-4
        earlier += tree


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_graphs_share_buffers_and_serve_other_trees_of_their_sizes(tiny, family, monkeypatch):
    """A graph here runs its steps again, on the buffers and with the sizes that it was recorded with."""
    monkeypatch.setattr(cuda_graphs, "_capture", lambda steps, sibling: SimpleNamespace(replay=steps))
    monkeypatch.setattr(cuda_graphs, "has_triton", lambda: True)
    backend = ParallelScorer(tiny(family), backend="cpu", dtype="float32").backend
    backend.runner.forward = graphed = cuda_graphs.GraphedForward(backend.runner.decoder)
    oracle, rng, earlier = load_plain(tiny(family)), random.Random(0), []
    for _ in range(40):
        tree = random_tree(rng, earlier[-3:], count=3, lengths=(1, 4, 9, 20))
        assert largest_gap([reading.logits for reading in backend.read(tree)], plain_logits(oracle, tree)) < 1e-4
        earlier += tree
    assert 2 <= sum(map(bool, graphed.graphs.values())) < 20


def test_buckets_are_few_and_waste_little():
    sizes = {size: bucket(size, 32, 16) for size in range(1, 4097)}
    assert all(size <= padded < size + max(32, size / 16) for size, padded in sizes.items())
    assert len(set(sizes.values())) == 64


def test_the_last_layer_works_only_on_tokens_that_are_read(tiny, schema, monkeypatch):
    scorer, rows, multiply = ParallelScorer(tiny("llama"), backend="cpu"), [], Linear.__call__
    monkeypatch.setattr(Linear, "__call__", lambda self, x: rows.append(len(x)) or multiply(self, x))
    tokens = scorer.score("My parcel never came", schema)["metrics"]["computed_tokens"]
    # Keys and values; then queries, output and the MLP's end, for three readouts that are padded to eight
    assert rows[-4:] == [bucket(tokens, 16, 16), 8, 8, 8]


def test_200_fields_keep_no_recurrent_state_of_their_own(tiny, monkeypatch):
    scorer, made, save = ParallelScorer(tiny("qwen3.5"), backend="cpu"), [], runner._saved
    monkeypatch.setattr(runner, "_saved", lambda *arguments: made.append(save(*arguments)) or made[-1])
    schema = {f"f{i}": {"type": "boolean", "description": f"{i} is the number of the order?"} for i in range(200)}
    assert len(scorer.score("My parcel never came", schema)["output"]) == 200
    assert len(made) < 30
    assert made[0].nbytes > made[0].memory.nbytes + 3 * 4 * 32 * 16 * 4  # three layers' states count too


def test_vision_weights_are_never_read(tiny, monkeypatch):
    names, read = [], weights.read_tensor
    monkeypatch.setattr(
        weights, "read_tensor", lambda file, name, device: names.append(name) or read(file, name, device)
    )
    ParallelScorer(tiny("qwen3.5"), backend="cpu")
    assert len(names) > 40 and all(name.startswith(("model.language_model.", "lm_head.")) for name in names)
