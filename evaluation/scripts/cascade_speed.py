"""Times a cascade beside each of its models alone, on a labelled file.

python evaluation/scripts/cascade_speed.py CASCADE FILE
"""

import argparse
import time
from collections import Counter

from nimble_core import ParallelScorer
from nimble_core.labelled import read_labelled

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("cascade")
parser.add_argument("file")
arguments = parser.parse_args()

chain = ParallelScorer(arguments.cascade)
rows = read_labelled(arguments.file, chain.checkpoint.contract.schema).examples
first = chain.asking()
first.cascade, first.later = None, ()
names = [stage.name for stage in chain.cascade.stages]
for name, scorer in zip(["The cascade", *names], [chain, first, *chain.later], strict=True):
    scorer.score(rows[0].text)
    started = time.perf_counter()
    results = list(scorer.score_many(row.text for row in rows))
    seconds = time.perf_counter() - started
    answers = [
        (result["fields"][question.name], question.choices[row.labels[question.name].choice].value)
        for row, result in zip(rows, results, strict=True)
        for question in row.questions
    ]
    print(f"{name}: {sum(field['value'] == label for field, label in answers) / len(answers):.1%} in {seconds:.1f} s")
    if scorer is chain:
        wrong = [field["value"] != label for field, label in answers if field["accepted"]]
        print(
            f"  accepted {len(wrong)}, {sum(wrong)} wrong; by", dict(Counter(one["answered_by"] for one, _ in answers))
        )
