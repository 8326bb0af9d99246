"""Trains with each loss and seed on a sample of a set, and prints a table of test metrics.

    python training/scripts/compare_losses.py MODEL SET [--rows 1000] [--test-rows 1000] [--epochs 2] [--loss NAME]...

A set is a folder with `schema.json`, `train.jsonl` and `test.jsonl`, and one field. Cells are means over the seeds,
before and after a temperature that is fitted on the rows that the run held out.
"""

import argparse
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from nimble_core import ParallelScorer, read_schema
from nimble_core.calibration.scaling import fit_scaling, log_probabilities
from nimble_core.labelled import read_labelled
from nimble_evaluation.quality.metrics import measure
from nimble_evaluation.quality.outcomes import Choices
from nimble_evaluation.quality.saved import COLUMNS
from nimble_training import train
from nimble_training.recipe import LOSSES

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("set", type=Path)
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--test-rows", type=int, default=1000)
parser.add_argument("--epochs", type=float)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--loss", action="append")
arguments = parser.parse_args()

schema = read_schema(arguments.set / "schema.json")
(field,) = schema
lines = random.Random(0).sample((arguments.set / "train.jsonl").read_text().splitlines(), arguments.rows)
test = random.Random(0).sample(read_labelled(arguments.set, split="test").examples, arguments.test_rows)


def logits_and_labels(scorer, rows):
    logits = [list(one["fields"][field]["logits"].values()) for one in scorer.score_many(row.text for row in rows)]
    return np.array(logits), np.array([row.labels[field].choice for row in rows])


def metrics(logits, labels, temperature):
    fixed = {"field": field, "type": schema[field]["type"], "choices": list(map(str, range(logits.shape[1])))}
    rows = [
        fixed | {"unit": row, "scores": scores, "answer": scores.argmax(), "label": labels[row]}
        for row, scores in enumerate(np.exp(log_probabilities(logits, temperature)))
    ]
    found = measure(Choices(pa.Table.from_pylist(rows, COLUMNS)).of_model())
    return [found[name]["value"] for name in ("accuracy", "log_loss", "brier", "ece")]


def run(loss, seed):
    plans = []
    with TemporaryDirectory() as scratch:
        file, output = Path(scratch, "train.jsonl"), Path(scratch, "run")
        file.write_text("\n".join(lines))
        train(
            arguments.model, file, output, schema, loss=loss, seed=seed, epochs=arguments.epochs, on_plan=plans.append
        )
        scorer = ParallelScorer(output, calibrated=False)
        logits, labels = logits_and_labels(scorer, plans[0].validation + plans[0].calibration)
        fitted = fit_scaling(logits, np.eye(logits.shape[1])[labels], np.arange(len(labels)), 1.0, offsets=False)
        logits, labels = logits_and_labels(scorer, test)
    return [metrics(logits, labels, temperature) for temperature in (1.0, fitted.temperature)]


print("| Loss | Accuracy (range) | Log loss | Brier | ECE |\n|---|---|---|---|---|")
for loss in arguments.loss or LOSSES:
    runs = np.array([run(loss, seed) for seed in range(arguments.seeds)])  # [seeds, before and after, metrics]
    accuracy = 100 * runs[:, 0, 0]
    cells = [f"{before:.3f}, {after:.3f}" for before, after in runs.mean(0).T[1:]]
    spread = f"{accuracy.mean():.1f} ({accuracy.min():.1f} to {accuracy.max():.1f})"
    print("|", " | ".join([f"`{loss}`", spread, *cells]), "|", flush=True)
