"""The cache and the cutting into passes, on a model whose state is just the tokens that it has seen."""

import contextlib
import random
from dataclasses import dataclass

import pytest
from oracle import largest_gap, random_tree

from nimble_core import ModelError
from nimble_core.passes import TreeBackend
from nimble_core.tree import Readout


@dataclass(frozen=True)
class Seen:
    tokens: tuple
    recurrent: bool
    resumable: bool = True

    @property
    def nbytes(self):
        return 1000 * len(self.tokens)

    def split(self, at):
        upper = Seen(self.tokens[:at], self.recurrent, not self.recurrent)
        return upper, Seen(self.tokens[at:], self.recurrent, self.resumable)


class HashRunner:
    def __init__(self, recurrent=False, pass_tokens=100, before=lambda work: None):
        self.recurrent, self.pass_tokens, self.before = recurrent, pass_tokens, before

    def run(self, work):
        self.before(work)
        assert 0 < size(work) <= self.pass_tokens
        seen = {}
        for node in work.nodes:
            if node.parent not in seen:
                assert node.parent.parent is None or node.parent.state.resumable
                seen[node.parent] = sum((above.state.tokens for above in reversed(list(node.ancestors()))), ())
            assert node.depth == len(seen[node.parent])
            seen[node] = seen[node.parent] + node.tokens
        rows = [[hash((seen[node], candidate)) for candidate in candidates] for node, candidates in work.reads]
        return rows, [Seen(node.tokens, self.recurrent) for node in work.saves]


def size(work):
    return sum(len(node.tokens) for node in work.nodes)


def check(backend, tree):
    readings = backend.read(tree)
    assert [r.logits for r in readings] == [[hash((one.tokens, c)) for c in one.candidates] for one in tree]
    return sum(reading.cached_tokens for reading in readings)


def stored(node):
    return [below for child in node.children.values() for below in (child, *stored(child))]


def ask(backend, first, length=100):
    return check(backend, [Readout(((first,) * length, (0,)), (1,), reusable=1)])


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("budget", [0, 50_000, 400_000, 10**9])
def test_random_calls_and_failures_leave_a_sound_cache_within_its_budget(recurrent, budget):
    rng = random.Random(budget)

    def trouble(work):
        if rng.random() < 0.02:
            raise KeyboardInterrupt
        if size(work) > 40 and rng.random() < 0.05:
            raise MemoryError

    backend, earlier, hits = TreeBackend(HashRunner(recurrent, before=trouble), "test", "none", budget), [], 0
    for _ in range(300):
        tree = random_tree(rng, earlier[-30:], count=rng.randint(1, 8), vocabulary=4)
        earlier += tree
        with contextlib.suppress(KeyboardInterrupt):
            hits += check(backend, tree)
        nodes = stored(backend.cache.root)
        assert all(node.state.tokens == node.tokens and not node.reads for node in nodes)
        assert backend.cache.nbytes == sum(1024 + 1040 * len(node.tokens) for node in nodes) <= budget
    assert (hits > 0) == (budget > 0)


def test_the_least_recently_used_text_goes_first():
    backend = TreeBackend(HashRunner(), "test", "none", 330_000)  # room for three
    assert [ask(backend, text) for text in (1, 2, 3, 1, 4, 1, 3, 2)] == [0, 0, 0, 100, 0, 100, 100, 0]
    backend.clear_cache()
    assert (ask(backend, 2), backend.cache.nbytes) == (0, 105_024)


def test_a_text_too_large_to_keep_evicts_nothing():
    backend = TreeBackend(HashRunner(pass_tokens=1000), "test", "none", 330_000)
    assert [ask(backend, 1), ask(backend, 2, length=900), ask(backend, 1)] == [0, 0, 100]


def test_passes_shrink_to_the_memory_there_is():
    def short_of(limit):
        def trouble(work):
            if size(work) > limit:
                raise MemoryError

        return TreeBackend(HashRunner(pass_tokens=1000, before=trouble), "test", "none", 0)

    assert ask(short_of(40), 1, length=900) == 0
    with pytest.raises(ModelError, match="not enough memory"):
        ask(short_of(0), 1)


def test_finished_branches_hold_no_state():
    held = []
    runner = HashRunner(before=lambda work: held.append(sum(bool(n.state) for n in stored(backend.cache.root))))
    backend = TreeBackend(runner, "test", "none", 0)
    check(backend, [Readout(((text,) * 90, (field,) * 60), (1,)) for text in range(50) for field in range(3)])
    assert max(held) == 1


def test_a_failure_inside_the_model_harms_no_later_call(scorer_for, schema, monkeypatch):
    scorer = scorer_for("qwen3.5")
    want = scorer.read(scorer.prompts("My parcel never came", schema))
    with monkeypatch.context() as patch:
        patch.setattr(scorer.backend.runner.decoder, "final_norm", None)
        with pytest.raises(TypeError):
            scorer.score("My parcel never came again", schema)
    assert largest_gap(scorer.read(scorer.prompts("My parcel never came", schema)), want) < 1e-4


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_the_budget_bounds_the_memory_really_held(scorer_for, family):
    scorer, rng = scorer_for(family, cache_bytes=500_000), random.Random(0)
    for number in range(200):
        scorer.score(f"Ticket {number} " + "word " * rng.randrange(30), {"ok": {"type": "boolean"}})
    tensors = [t for node in stored(scorer.backend.cache.root) for t in (node.state.memory, *node.state.recurrent)]
    assert 300_000 < sum(tensor.untyped_storage().nbytes() for tensor in tensors) <= 500_000
