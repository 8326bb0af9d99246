"""Sends a server many mixed requests from 32 clients, one in ten invalid, and checks every reply.

    python app/scripts/soak.py MODEL TEXTS.jsonl [--requests 20000] [--dtype float32] [--cache-bytes N]

Each valid answer is compared with the Python scorer's for that request alone, with no cache.
"""

import argparse
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from load_tools import post, server

from nimble_app.server.system_one import questions_for
from nimble_core import ParallelScorer

FIELDS = {
    "late": {"type": "boolean", "description": "Is something late?"},
    "team": {"type": "enum", "description": "Which team?", "choices": ["cards", "cards abroad", "transfers"]},
    "queue": {"type": "enum", "description": "Which queue?", "choices": [str(number) for number in range(40)]},
    "mood": {"type": "score", "description": "How upset?", "levels": ["calm", "annoyed", "furious"]},
}
FAULTS = [{"state": "great \ud83d"}, {"state": " "}, {"questions": {"q": {"type": "choice"}}}, {"model": "none"}]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("texts", type=Path)
parser.add_argument("--requests", type=int, default=20_000)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--cache-bytes", default=str(2**26))
arguments = parser.parse_args()

texts = [json.loads(line)["text"] for line in arguments.texts.read_text().splitlines()]
scorer = ParallelScorer(arguments.model, dtype=arguments.dtype, cache_bytes=0)


def draw(number):
    rng = random.Random(number)
    text = " ".join(rng.sample(texts, rng.choices([1, 3, 10, 80], [80, 15, 4.5, 0.5])[0]))
    return text, dict(rng.sample(list(FIELDS.items()), rng.choice([1, 1, 2, 4])))


def send(port, number):
    text, schema = draw(number)
    body = {"model": "jev-latest", "state": text, "questions": questions_for(scorer.questions(schema))}
    return post(port, body if number % 10 else [b"{", *(body | fault for fault in FAULTS)][number // 10 % 5])


replies, memory = [], []
options = ["--model", arguments.model, "--dtype", arguments.dtype, "--cache-bytes", arguments.cache_bytes]
with server(*options) as (port, process), ThreadPoolExecutor(32) as pool:
    for reply in pool.map(lambda number: send(port, number), range(arguments.requests)):
        replies.append(reply)
        if len(replies) % (arguments.requests // 10) == 0:
            memory.append(psutil.Process(process.pid).memory_info().rss // 10**6)
print("Statuses:", dict(Counter(status for status, _ in replies)), "\nMB after each tenth:", memory, flush=True)

gap = 0
for number, (status, reply) in enumerate(replies):
    assert (status == 200) == bool(number % 10), reply
    for name, field in scorer.score(*draw(number))["fields"].items() if status == 200 else ():
        answer = reply["answers"][name]
        shares = answer.get("probabilities") or {"true": answer["noul"]}
        gap = max(gap, *(abs(share - field["scores"][key]) for key, share in shares.items()))
print(f"The largest gap from a solo answer: {gap:.1e}")
