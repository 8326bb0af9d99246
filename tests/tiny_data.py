"""Labelled rows that a tiny model can learn."""

import csv
import random

TEAMS = {"billing": "invoice", "shipping": "parcel", "tech": "update"}
FILLER = ["my", "the", "today", "never", "is", "came"]


def tickets(count, seed=0):
    """Rows whose team and urgency each follow from one word."""
    rng = random.Random(seed)
    for number in range(count):
        team, urgent = rng.choice(list(TEAMS)), rng.random() < 0.5
        words = [*rng.choices(FILLER, k=2), TEAMS[team], "furious" if urgent else "calm"]
        yield {"text": f"{seed}{number} " + " ".join(words), "team": team, "urgent": urgent}


def write_csv(file, rows):
    rows = list(rows)
    with file.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return file


QUICK = {"backend": "cpu", "dtype": "float32", "rank": 4}


def shaped_tickets(count, seed=0):
    """Rows for the `shapes` schema. Each label follows from one word."""
    rng = random.Random(seed)
    kinds = [("refund", "billing", "refund"), ("invoice", "billing", "invoice"), ("update", "tech", "outage")]
    for number in range(count):
        word, team, queue = rng.choice([*kinds, ("calendar", "oos", "none")])
        late, broken = rng.random() < 0.5, rng.random() < 0.3
        text = f"{seed}{number} {word} {'never' if late else 'today'} {'wrong' if broken else 'calm'}"
        yield {
            "text": text,
            "team": team,
            "queue": queue,
            "tags": "; ".join(["delay"] * late + ["damage"] * broken) or "[]",
        }
