"""Time one request, and turn the laps into its entry in the report."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import islice
from time import perf_counter
from typing import Any

import torch

from nimble_core import ParallelScorer
from nimble_evaluation.speed.floor import Floor
from nimble_evaluation.speed.peers.protocol import LeftOut, Logits, Peer
from nimble_evaluation.speed.race import Contender, Laps, race
from nimble_evaluation.speed.sequences import Plan
from nimble_evaluation.speed.shapes import Request


def measure_request(
    scorer: ParallelScorer,
    request: Request,
    peers: Mapping[str, Peer],
    floor: Floor | None,
    repeats: int,
    on_round: Callable[[str], None],
) -> dict[str, Any]:
    prompts = scorer.prompts(request.text, request.schema)
    plan = Plan.of(prompts)
    positions = plan.positions()
    contenders = {"nimble": Contender(lambda: scorer.score(request.text, request.schema))}
    left_out = {}
    with ExitStack() as stack:
        for name, peer in peers.items():
            try:
                run = stack.enter_context(peer.prepare(plan))
                # A peer that repeats the same work for each prompt is warm after one of them.
                warm_up = None if peer.shares_prefix else stack.enter_context(peer.prepare(Plan.of(prompts[:1])))
                contenders[name] = Contender(run, warm_up, is_peer=True)
            except LeftOut as reason:
                left_out[name] = str(reason)
        if floor:
            contenders["floor"] = Contender(floor.prepare(len(positions)))
        laps = race(contenders, repeats, on_round)

    nimble, floor_laps = laps.pop("nimble"), laps.pop("floor", None)
    left_out |= {name: own.left_out for name, own in laps.items() if own.left_out}
    finished = {name: own for name, own in laps.items() if not own.left_out}
    return {
        "fields": len(request.schema),
        "tokens": {
            "text": len(scorer.tokenizer.encode(request.text)) if isinstance(request.text, str) else None,
            "prompts": sum(len(prompt.token_ids) for prompt in prompts),
            "distinct": len(positions),
            "computed": nimble.result["metrics"]["computed_tokens"],
        },
        **compare(nimble, finished, scorer.read(prompts)),
        "left_out": left_out,
        "floor": _floor_entry(floor, floor_laps, positions) if floor and floor_laps else None,
    }


def compare(nimble: Laps, peers: Mapping[str, Laps], logits: Logits) -> dict[str, Any]:
    """Every ratio is a peer's median over Nimble's, so above 1 means that Nimble is faster."""
    own = nimble.summary()
    entries = {name: laps.summary() for name, laps in peers.items()}
    for name, entry in entries.items():
        entry["ratio"] = entry["median_ms"] / own["median_ms"]
        entry["probability_gap"] = probability_gap(logits, peers[name].result)
    fastest = min(entries, key=lambda name: entries[name]["median_ms"], default=None)
    return {
        "nimble": own,
        "peers": entries,
        "fastest_peer": fastest,
        "ratio": entries[fastest]["ratio"] if fastest else None,
    }


def probability_gap(ours: Logits, theirs: Logits) -> float:
    """Return the largest difference in any candidate's probability, at any readout."""
    pairs = [torch.tensor(pair, dtype=torch.float64).softmax(-1) for pair in zip(ours, theirs, strict=True)]
    # Logits that are not numbers count as the widest gap, which also keeps the report valid JSON.
    return float(torch.cat([a - b for a, b in pairs]).abs().nan_to_num(1.0).max())


def measure_new_question(
    scorer: ParallelScorer, request: Request, repeats: int, on_round: Callable[[str], None]
) -> dict[str, Any]:
    """Time one question cold, and after another question has left the text in the cache. Empties the cache."""
    earlier, new = ({name: field} for name, field in islice(request.schema.items(), 2))
    cold, cached = Laps(), Laps()
    for round_ in range(repeats + 1):
        on_round(f"round {round_} of {repeats}" if round_ else "warming up")
        for laps in (cold, cached):
            scorer.clear_cache()
            if laps is cached:
                scorer.score(request.text, earlier)
            start = perf_counter()
            laps.result = scorer.score(request.text, new)
            if round_:
                laps.seconds.append(perf_counter() - start)
    return {
        "cold": cold.summary(),
        "cached": cached.summary(),
        "cached_tokens": cached.result["metrics"]["cached_tokens"],
        "computed_tokens": cached.result["metrics"]["computed_tokens"],
        "ratio": cold.summary()["median_ms"] / cached.summary()["median_ms"],
    }


def _floor_entry(floor: Floor, laps: Laps, positions: list[int]) -> dict[str, Any]:
    entry = laps.summary()
    flops_per_ms = floor.linear_flops(len(positions)) / entry["median_ms"]
    return entry | {"gflops": flops_per_ms / 1e6, "attention_ms": floor.attention_flops(positions) / flops_per_ms}
