"""A scorer whose answers can be worked out by eye, and plain readers of what it wrote."""

import csv
import json
from itertools import islice

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = {"size": None, "shouts": None}
SUFFIXES = [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"]


class FakeScorer:
    """`size` is the text's length; every other field says whether it holds '!'. Texts over 50 characters are long."""

    def __init__(self, model="fake", truncate=False):
        self.model = model
        self.truncate = truncate
        self.notes = []
        self.seen = []

    def field_names(self, schema):
        return list(schema)

    def fingerprint(self, schema):
        return json.dumps([self.model, self.truncate, schema])

    def score_many(self, texts, schema):
        texts = iter(texts)
        while batch := list(islice(texts, 4)):
            self.seen += batch
            yield from (self.result(text, schema) for text in batch)

    def result(self, text, schema):
        text = json.dumps(text) if isinstance(text, dict | list) else text
        if not isinstance(text, str) or not text.strip():
            return {"error": "No text."}
        if len(text) > 50 and not self.truncate:
            return {"error": "Too long."}
        output = {name: len(text[:50]) if name == "size" else "!" in text for name in schema}
        fields = {name: {"value": value, "probability": 0.75} for name, value in output.items()}
        cut = {"truncated": {"from_tokens": len(text), "to_tokens": 50}} if len(text) > 50 else {}
        return {"output": output, "fields": fields, "metrics": {}, **cut}


def save(path, header, *rows):
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows))
    elif suffix == ".parquet":
        pq.write_table(pa.table({name: [row[i] for row in rows] for i, name in enumerate(header)}), path)
    elif suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (header, *rows):
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",").writerows([header, *rows])
    return path


def grid(path):
    """Return a flat output's header and rows."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        table = pq.read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    if suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if suffix == ".tsv" else ","))


def records(path):
    if path.suffix.lower() == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    header, *rows = grid(path)
    return [dict(zip(header, row, strict=True)) for row in rows]


def sizes(path):
    """Return each row's `size` answer, or its error, from an output in any format."""
    return [row.get("error") or int(row.get("output", row)["size"]) for row in records(path)]
