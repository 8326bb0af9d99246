"""The order of the runs and the arithmetic on their times, with a clock that the test controls."""

import math

import pytest

from nimble_evaluation.speed.floor import Floor
from nimble_evaluation.speed.measure import compare, probability_gap
from nimble_evaluation.speed.peers.protocol import LeftOut
from nimble_evaluation.speed.race import Contender, Laps, race


def run_race(seconds, repeats):
    calls = []
    contenders = {name: Contender(lambda name=name: calls.append(name), is_peer=name != "nimble") for name in seconds}
    return race(contenders, repeats, lambda _: None, clock=lambda: sum(seconds[name] for name in calls)), calls


def test_contenders_alternate_after_an_untimed_warm_up():
    laps, calls = run_race({"nimble": 2, "peer": 3}, repeats=3)
    assert calls == ["nimble", "peer"] * 4
    assert laps["peer"].summary() == {"median_ms": 3000, "best_ms": 3000, "runs": 3}


@pytest.mark.parametrize(
    ("seconds", "runs"),
    [
        ({"nimble": 0.1, "fast": 2, "close": 5, "slow": 30}, [4, 4, 4, 1]),
        ({"nimble": 0.1, "fast": 1, "slow": 6}, [4, 4, 2]),
        ({"nimble": 30, "fast": 2}, [4, 4]),
        ({"nimble": 0.01, "fast": 0.01, "slow but cheap": 0.5}, [4, 4, 4]),
    ],
)
def test_only_a_costly_peer_far_behind_the_best_peer_stops_early(seconds, runs):
    laps, _ = run_race(seconds, repeats=4)
    assert [len(own.seconds) for own in laps.values()] == runs


def test_a_peer_that_gives_up_does_not_stop_the_others():
    def fail():
        raise LeftOut("it ran out of memory")

    laps = race({"peer": Contender(fail, is_peer=True), "nimble": Contender(list)}, 2, lambda _: None)
    assert laps["peer"].left_out == "it ran out of memory"
    assert len(laps["nimble"].seconds) == 2


def test_the_ratio_is_to_the_peer_with_the_lowest_median():
    peers = {"lucky": Laps([1, 9, 9], [[1.0, 1.0]]), "steady": Laps([5, 6, 7], [[0.0, math.log(3)]])}
    entry = compare(Laps([1, 2, 8]), peers, [[0.0, 0.0]])
    assert (entry["fastest_peer"], entry["ratio"]) == ("steady", 3)
    assert [peer["probability_gap"] for peer in entry["peers"].values()] == pytest.approx([0, 0.25])


def test_logits_that_are_not_numbers_are_the_widest_gap():
    assert probability_gap([[0.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [math.nan, 0.0]]) == 1


def test_the_floor_counts_every_linear_layer_but_the_head(bench_model):
    floor = Floor(bench_model("llama"), "cpu", "float32")
    assert floor.products == [(128, 64), (64, 64), (192, 64), (64, 96)] * 2
    assert floor.linear_flops(10) == 2 * 10 * 2 * (128 * 64 + 64 * 64 + 3 * 96 * 64)


@pytest.mark.parametrize(
    ("family", "pairs", "width"),
    [("llama", 2 * (1 + 2 + 20), 64), ("gemma3", (1 + 2 + 20) + (1 + 2 + 8), 64), ("qwen3.5", 1 + 2 + 20, 128)],
)
def test_attention_products_follow_each_kind_of_layer(bench_model, family, pairs, width):
    assert Floor(bench_model(family), "cpu", "float32").attention_flops([0, 1, 19]) == 4 * pairs * width
