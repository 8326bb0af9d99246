"""Compares a base model, training on unpaired rows, and training on as many rows in whole pairs.

    python curation/scripts/pair_effect.py MODEL TRAIN.jsonl TEST.jsonl [--schema S] [--rows 1000] [--seeds 0 1 2]

Unpaired rows are one from each of that many groups. Prints accuracy, and the share of groups that are wholly right.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from nimble_core import ParallelScorer, read_schema
from nimble_core.labelled import read_labelled
from nimble_core.labelled.scoring import score_examples
from nimble_evaluation.quality.sets import sample_rows
from nimble_training import train

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("train", type=Path)
parser.add_argument("test", type=Path)
parser.add_argument("--schema", type=read_schema)
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--test-rows", type=int, default=400)
parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
parser.add_argument("--recipe")
arguments = parser.parse_args()

test = sample_rows(read_labelled(arguments.test, arguments.schema).examples, arguments.test_rows)
groups = {}
for line in arguments.train.read_text(encoding="utf-8").splitlines():
    groups.setdefault(json.loads(line)["group"], []).append(line)


def report(name, model):
    right = {}
    for place, result in score_examples(ParallelScorer(model, calibrated=False), test):
        (question,) = test[place].questions
        label = question.choices[test[place].labels[question.name].choice].value
        right.setdefault(test[place].group, []).append(result["output"][question.name] == label)
    accuracy, whole = fmean(one for own in right.values() for one in own), fmean(map(all, right.values()))
    print(f"{name}: accuracy {accuracy:.1%}, whole groups {whole:.1%}", flush=True)


report("base", arguments.model)
for seed in arguments.seeds:
    rng = random.Random(seed)
    drawn = rng.sample(list(groups.values()), len(groups))
    kinds = {"pairs": [line for own in drawn for line in own], "unpaired": [rng.choice(own) for own in drawn]}
    for kind, lines in kinds.items():
        assert len(lines) >= arguments.rows, f"There are only {len(lines)} rows for {kind}."
        with TemporaryDirectory() as scratch:
            file, output = Path(scratch, "rows.jsonl"), Path(scratch, "run")
            file.write_text("\n".join(lines[: arguments.rows]), encoding="utf-8")
            train(arguments.model, file, output, arguments.schema, seed=seed, recipe=arguments.recipe)
            report(f"{kind}, seed {seed}", output)
