"""Times `nimble serve` beside the Python scorer, and beside other System One servers on this machine.

    python app/scripts/serve_speed.py MODEL TEXTS.jsonl SCHEMA.json [--peer PORT]... [--requests 128]

The contenders take turns, and each round has texts that none of them has seen.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from load_tools import post, server

from nimble_app.server.system_one import questions_for
from nimble_core import ParallelScorer, read_schema

CLIENTS, ROUNDS, LONE = 32, 3, 200

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("texts", type=Path)
parser.add_argument("schema", type=read_schema)
parser.add_argument("--peer", type=int, action="append", default=[])
parser.add_argument("--requests", type=int, default=128)
arguments = parser.parse_args()

texts = iter(dict.fromkeys(json.loads(line)["text"] for line in arguments.texts.read_text().splitlines()))
scorer, schema = ParallelScorer(arguments.model), arguments.schema
questions = questions_for(scorer.questions(schema))


def ask(port, text):
    status, reply = post(port, {"model": "jev-latest", "state": text, "questions": questions})
    assert status == 200, reply


def crowd(port, batch):
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(ask, port), batch))


def seconds(work, *given):
    time.sleep(0.02)  # until the last contender's threads have stopped spinning
    started = time.perf_counter()
    work(*given)
    return time.perf_counter() - started


with server("--model", arguments.model) as (port, _):
    pairs = [
        (seconds(scorer.score, text, schema), seconds(ask, port, text))
        for _, text in zip(range(LONE), texts, strict=False)
    ]
    direct, added = median(one for one, _ in pairs), median(served - one for one, served in pairs)
    print(f"A lone request: {1e3 * direct:.1f} ms in Python, and HTTP adds {1e3 * added:.1f} ms", flush=True)

    contenders = {"score_many": lambda batch: list(scorer.score_many(batch, schema)), "served": partial(crowd, port)}
    contenders |= {f"port {peer}": partial(crowd, peer) for peer in arguments.peer}
    laps = {name: [] for name in contenders}
    for size in [CLIENTS] + [arguments.requests] * ROUNDS:
        batch = [next(texts) for _ in range(size)]
        for name, work in contenders.items():
            laps[name].append(size / seconds(work, batch))
    rates = {name: median(own[1:]) for name, own in laps.items()}
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} requests a second; served is {rates['served'] / rate:.2f} times that")
