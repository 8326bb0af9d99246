"""Writes rows with a schema each to standard output, as data for a general adapter.

    python training/scripts/mix_sets.py SET:ROWS... > mix.jsonl

A set is a folder with `schema.json` and `train.jsonl`. A row keeps one field. Of many choices it keeps the right one
and a few others. Some enums become a yes/no question about one choice, and most rows of many booleans become one enum,
so that the questions vary.
"""

import json
import random
import sys
from pathlib import Path

MOST_CHOICES, YES_NO_SHARE = 7, 0.15

rng = random.Random(0)
for argument in sys.argv[1:]:
    folder, count = argument.rsplit(":", 1)
    schema = json.loads(Path(folder, "schema.json").read_text())
    for row in map(json.loads, rng.sample(Path(folder, "train.jsonl").read_text().splitlines(), int(count))):
        wanted = rng.random() < 0.5  # of many booleans, most are false
        labels = list(row["labels"].items())
        name, label = rng.choice([pair for pair in labels if pair[1] is wanted] or labels)
        question = dict(schema[name])
        true = [field for field, value in labels if value is True]
        if true and len(labels) > MOST_CHOICES and rng.random() > YES_NO_SHARE:
            name, label = "tag", rng.choice(true)
            choices = [label, *(field for field, value in labels if value is False)]
            question = {"type": "enum", "description": "Which of these does the text express?", "choices": choices}
        if question["type"] == "enum":
            if label not in question["choices"]:
                continue
            others = [choice for choice in question["choices"] if choice != label]
            if rng.random() < YES_NO_SHARE:
                named = (label if wanted else rng.choice(others)).replace("_", " ")
                question, label = (
                    {"type": "boolean", "description": f"{question['description']} Is it {named}?"},
                    wanted,
                )
            elif len(others) >= MOST_CHOICES:
                choices = sorted([label, *rng.sample(others, rng.randrange(2, MOST_CHOICES))])
                question = {"type": "enum", "description": question["description"], "choices": choices}
        print(json.dumps({"text": row["text"], "labels": {name: label}, "schema": {name: question}}))
