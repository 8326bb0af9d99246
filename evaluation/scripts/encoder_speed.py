"""Times option vectors beside sentence-transformers, which must be installed, on the same model and texts.

    python evaluation/scripts/encoder_speed.py MODEL SET [--rows 1000]

The peer has the choices' vectors ready, and takes the faster of two batch sizes. The two take turns.
"""

import argparse
import json
import random
import time
from pathlib import Path
from statistics import median

from sentence_transformers import SentenceTransformer

from nimble_core import ParallelScorer, read_schema

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("set", type=Path)
parser.add_argument("--rows", type=int, default=1000)
arguments = parser.parse_args()

with (arguments.set / "test.jsonl").open(encoding="utf-8") as lines:
    texts = random.Random(0).sample([json.loads(line)["text"] for line in lines], arguments.rows)
schema = read_schema(arguments.set / "schema.json")
scorer = ParallelScorer(arguments.model)
peer = SentenceTransformer(arguments.model, device=scorer.backend.name)
options = {"convert_to_tensor": True, "normalize_embeddings": True}
choices = peer.encode([choice.label for choice in scorer.questions(schema)[0].choices], **options)


def theirs(some, size=32):
    return (20 * peer.encode(some, batch_size=size, **options) @ choices.T).softmax(-1).tolist()


def seconds(call, *given):
    started = time.perf_counter()
    call(*given)
    return time.perf_counter() - started


lone = [(seconds(scorer.score, text, schema), seconds(theirs, text)) for text in texts[:320]][20:]
ours, other = map(median, zip(*lone, strict=True))
print(f"One text in {scorer.backend.dtype}: {1e3 * ours:.2f} ms against {1e3 * other:.2f}, {other / ours:.2f} times")
rounds = [
    (seconds(lambda: list(scorer.score_many(texts, schema))), seconds(theirs, texts, 32), seconds(theirs, texts, 128))
    for _ in range(3)
]
ours, *others = (len(texts) / median(own) for own in zip(*rounds, strict=True))
print(f"A batch: {ours:.0f} texts a second against {max(others):.0f}, {ours / max(others):.2f} times")
