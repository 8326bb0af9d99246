"""Accuracy with no training, on a seeded sample of labelled sets.

    python evaluation/scripts/stock_accuracy.py MODEL SET... [--split test] [--rows 500] [--codes letters]

A set is a folder with `schema.json` and `<split>.jsonl`, whose rows are `{"text", "labels": {field: value}}`.
"""

import argparse
import json
import random
from pathlib import Path

from nimble_core import ParallelScorer, read_schema

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("sets", nargs="+", type=Path)
parser.add_argument("--split", default="test")
parser.add_argument("--rows", type=int, default=500)
parser.add_argument("--codes")
arguments = parser.parse_args()

scorer = ParallelScorer(arguments.model, codes=arguments.codes)
for folder in arguments.sets:
    with (folder / f"{arguments.split}.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    random.Random(0).shuffle(rows)
    rows = rows[: arguments.rows]
    results = scorer.score_many((row["text"] for row in rows), read_schema(folder / "schema.json"))
    right = [
        result["output"][field] == label
        for row, result in zip(rows, results, strict=True)
        for field, label in row["labels"].items()
    ]
    print(f"{folder.name}: {sum(right) / len(right):.1%} of {len(right)}", flush=True)
