"""Two one-thread workers on a local Ray cluster, beside two independent one-thread processes.

    python app/scripts/ray_speed.py MODEL SET [--rows 10000]

Start-up is left out: Ray's rate is from its first pair of scored blocks to its last block.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from nimble_app.cluster import connected, score_parquet
from nimble_core import ParallelScorer, read_schema


def alone(model, schema, texts):
    scorer = ParallelScorer(model)
    scorer.score(texts[0], schema)
    started = time.perf_counter()
    for _ in scorer.score_many(texts, schema):
        pass
    return len(texts) / (time.perf_counter() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("set", type=Path)
    parser.add_argument("--rows", type=int, default=10_000)
    arguments = parser.parse_args()
    with (arguments.set / "test.jsonl").open(encoding="utf-8") as lines:
        texts = list(islice(cycle(json.loads(line)["text"] for line in lines), arguments.rows))
    Random(0).shuffle(texts)
    texts = [f"{text} {number}" for number, text in enumerate(texts)]  # equal texts would be computed once
    schema = read_schema(arguments.set / "schema.json")

    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        apart = sum(pool.map(alone, [arguments.model] * 2, [schema] * 2, [texts[::2], texts[1::2]]))
    with TemporaryDirectory() as scratch, connected(num_cpus=2):
        pq.write_table(pa.table({"text": texts}), Path(scratch, "in.parquet"))
        score_parquet(Path(scratch, "in.parquet"), Path(scratch, "out"), arguments.model, schema, workers=2)
        files = sorted(
            (file.stat().st_mtime, pq.read_metadata(file).num_rows) for file in Path(scratch, "out").iterdir()
        )
    together = sum(rows for _, rows in files[2:]) / (files[-1][0] - files[1][0])
    print(f"Rows a second: {together:.0f} on Ray, {apart:.0f} in two processes: {together / apart:.0%}")
