"""Tests the guarantee on real logits: calibrates on many samples of a pool, and measures each on the whole pool.

    python evaluation/scripts/check_guarantee.py REPORT [--rows 1000] [--max-error 0.05] [--coverage 0.95]

REPORT is the output folder of `nimble evaluate`. Each of its models, sets and fields is a pool.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from nimble_core.calibration import calibrate_logits
from nimble_evaluation.quality.saved import read_runs

SAMPLES = 200

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("report", type=Path)
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--max-error", type=float, default=0.05)
parser.add_argument("--coverage", type=float, default=0.95)
arguments = parser.parse_args()

for run in read_runs(arguments.report)[0]:
    for field in pc.unique(run.answers["field"]).to_pylist():
        pool = run.answers.filter(pc.field("field") == field)
        logits, labels = np.array(pool["logits"].to_pylist()), pool["label"].to_numpy()
        found = []
        for seed in range(SAMPLES):
            drawn = np.random.default_rng(seed).integers(len(labels), size=arguments.rows)
            goals = {"max_error": arguments.max_error, "coverage": arguments.coverage}
            fit = calibrate_logits(logits[drawn], labels[drawn], **goals)
            scores = fit.scores(logits)
            taken = fit.accepts(scores.max(1))
            over = (scores.argmax(1) != labels)[taken].sum() > arguments.max_error * taken.sum()
            found.append((over, taken.mean(), (scores[range(len(labels)), labels] >= fit.set_from).mean()))
        over, accepted, coverage = np.mean(found, 0)
        print(
            f"{run.facts['model']}, {run.facts['set']}, {field}: over the budget in {over:.1%} of {SAMPLES} samples; "
            f"accepted {accepted:.1%}; set coverage {coverage:.1%}"
        )
