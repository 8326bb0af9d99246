"""The one contract of every backend: the logits that plain transformers gives for the same tokens."""

import random

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits, random_tree
from tiny_models import MAIN_FAMILIES, PLAIN_FAMILIES, TUNED_FAMILIES

from nimble_backends.torch.plain import PlainBackend
from nimble_core import ParallelScorer
from nimble_core.passes import TreeBackend
from nimble_core.tree import Readout


def open_tiny(folder, name, dtype="float32", **options):
    return ParallelScorer(folder, backend=name, dtype=dtype, **options).backend


def read(backend, readouts, **options):
    return [reading.logits for reading in backend.read(readouts, **options)]


def check_random_trees(backend, oracle, seed):
    rng = random.Random(seed)
    earlier = []
    for _ in range(3):  # later trees fork from cached prefixes, also in the middle of a node
        tree = random_tree(rng, earlier)
        want = plain_logits(oracle, tree)
        assert largest_gap(read(backend, tree), want) < 1e-4
        assert largest_gap(read(backend, tree[::-1]), want[::-1]) < 1e-4
        assert largest_gap(read(backend, tree, cache=False), want) < 1e-4
        assert largest_gap(read(backend, tree[-1:]), want[-1:]) < 1e-4
        earlier += tree


@pytest.mark.parametrize("pass_tokens", [1024, 50])
@pytest.mark.parametrize("family", MAIN_FAMILIES)
def test_matches_the_oracle(tiny, backend_name, family, pass_tokens):
    backend = open_tiny(tiny(family), backend_name)
    assert isinstance(backend, TreeBackend)
    backend.runner.pass_tokens = pass_tokens
    check_random_trees(backend, load_plain(tiny(family)), seed=f"{family}{pass_tokens}")


@pytest.mark.parametrize("family", [family for family in TUNED_FAMILIES if family not in MAIN_FAMILIES])
def test_rarer_settings_match_the_oracle(tiny, backend_name, family):
    backend = open_tiny(tiny(family), backend_name)
    assert isinstance(backend, TreeBackend)
    check_random_trees(backend, load_plain(tiny(family)), seed=family)


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_other_families_match_the_oracle(tiny, torch_device, family):
    backend = open_tiny(tiny(family), torch_device)
    assert isinstance(backend, PlainBackend)
    check_random_trees(backend, load_plain(tiny(family)), seed=family)


@pytest.mark.parametrize("family", ["gemma3", "qwen3.5"])
def test_many_small_branches_on_a_long_text(tiny, backend_name, family):
    rng = random.Random(3)
    text = tuple(rng.choices(range(800), k=700))
    twigs = random_tree(rng, count=60, lengths=(1, 2, 3, 7))
    tree = [Readout((text, *twig.parts), twig.candidates, 1) for twig in twigs]
    backend = open_tiny(tiny(family), backend_name)
    want = plain_logits(load_plain(tiny(family)), tree[::4])
    for cached in (0, 700):
        readings = backend.read(tree)
        assert sum(reading.cached_tokens for reading in readings) == cached
        assert largest_gap([reading.logits for reading in readings[::4]], want) < 1e-4


@pytest.mark.parametrize("family", MAIN_FAMILIES)
def test_bfloat16_is_no_further_from_float32_than_in_transformers(tiny, torch_device, family):
    rng = random.Random(1)
    tree = [Readout(one.parts, tuple(range(200))) for one in random_tree(rng, count=24)]
    want = torch.tensor(plain_logits(load_plain(tiny(family)), tree))
    theirs = torch.tensor(plain_logits(load_plain(tiny(family), torch.bfloat16).to(torch_device), tree))
    ours = torch.tensor(read(open_tiny(tiny(family), torch_device, "bfloat16"), tree))
    assert (ours - want).abs().mean() <= (theirs - want).abs().mean()
