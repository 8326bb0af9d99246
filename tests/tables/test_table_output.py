import datetime
import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from table_fakes import SCHEMA, SUFFIXES, FakeScorer, grid, records, save, sizes

from nimble_core.errors import InputError
from nimble_core.tables import TableSummary, read_table, score_table, xlsx_writing

ADDED = ["size", "size_probability", "shouts", "shouts_probability", "error"]


def score(source, suffix, scorer=None, schema=SCHEMA):
    output = source.with_name(f"out{suffix}")
    score_table(scorer or FakeScorer(), schema, source, output)
    return output


@pytest.mark.parametrize("to", SUFFIXES)
@pytest.mark.parametrize("start", SUFFIXES)
def test_any_format_to_any_format(tmp_path, start, to):
    rows = [["007", 'two\n"lines", é!'], ["NA", " "], ["12345678901234567890", "x" * 51], ["1e5", "ok"]]
    source = save(tmp_path / f"in{start.upper()}", ["id", "text"], *rows)
    output = tmp_path / f"out{to.upper()}"
    assert score_table(FakeScorer(), SCHEMA, source, output) == TableSummary(rows=4, errors=2, resumed=0)
    assert [[row["id"], row["text"]] for row in records(output)] == rows
    assert sizes(output) == [15, "No text.", "Too long.", 2]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_answers_are_typed(tmp_path, suffix):
    output = score(save(tmp_path / "in.csv", ["text"], ["hi!"]), suffix)
    assert grid(output) == [["text", *ADDED], ["hi!", 3, 0.75, True, 0.75, None]]


def test_stdout_and_progress(tmp_path, capsys):
    source, steps = save(tmp_path / "in.csv", ["text"], ["é!"], [""]), []
    summary = score_table(FakeScorer(), {"shouts": None}, source, None, on_progress=lambda *step: steps.append(step))
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"text": "é!", "output": {"shouts": True}, "fields": {"shouts": {"value": True, "probability": 0.75}}},
        {"text": "", "error": "No text."},
    ]
    assert (summary, steps) == (TableSummary(2, 1, 0), [(0, 2), (1, 2), (2, 2)])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_header_alone(tmp_path, suffix):
    assert records(score(save(tmp_path / "in.csv", ["id", "text"]), suffix)) == []


def test_odd_headers_and_ragged_rows(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text(",text,n,n\n1,short\n2,cut, by,a,comma\n")
    header, short, long = grid(score(source, ".csv"))
    assert header == ["", "text", "n", "n", "", *ADDED]
    assert short == ["1", "short", "", "", "", "5", "0.75", "false", "0.75", ""]
    assert long[:6] == ["2", "cut", " by", "a", "comma", ""]
    assert long[-1].startswith("Line 3 has 5 cells but the header has 4.")
    for suffix in (".jsonl", ".parquet"):
        assert list(records(score(source, suffix))[1])[:5] == ["column_1", "text", "n", "n_2", "column_5"]


def test_input_columns_are_never_overwritten(tmp_path):
    source = save(tmp_path / "in.jsonl", ["text", "Size", "error", "output"], ["hi", "XL", "mine", "kept"])
    summary = score_table(FakeScorer(), {"size": None}, source, tmp_path / "out.csv")
    assert summary.renamed == {"size": "nimble_size", "error": "nimble_error"}
    assert grid(tmp_path / "out.csv") == [
        ["text", "Size", "error", "output", "nimble_size", "nimble_size_probability", "nimble_error"],
        ["hi", "XL", "mine", "kept", "2", "0.75", ""],
    ]
    (row,) = records(score(source, ".jsonl"))
    assert (row["output"], row["error"], row["nimble_output"]["size"]) == ("kept", "mine", 2)


def test_a_field_named_error(tmp_path):
    output = score(save(tmp_path / "in.csv", ["text"], ["hi"]), ".csv", schema={"error": None})
    assert grid(output) == [["text", "nimble_error", "nimble_error_probability", "error"], ["hi", "false", "0.75", ""]]


def test_jsonl_lines_stay_as_written(tmp_path):
    source = tmp_path / "in.jsonl"
    source.write_text('{"text":"a","price":1.10}\n{"text": broken\n[1]\n{}\n{"text":{"k":1},"late":true}\n{"text":5}')
    output = score(source, ".jsonl")
    assert output.read_text().startswith('{"text":"a","price":1.10, "output"')
    assert records(output)[1]["raw_line"] == '{"text": broken'
    found = sizes(output)
    assert found[1].startswith("Line 2 is not valid JSON")
    assert found[2].startswith("Line 3 is not a JSON object")
    assert [found[0], *found[3:]] == [1, "No text.", 8, "No text."]
    assert grid(score(source, ".csv"))[5][:4] == ['{"k": 1}', "", "true", ""]


def test_cut_rows_are_flagged(tmp_path):
    source = save(tmp_path / "in.csv", ["text"], ["short"], ["x" * 200_000])
    nested = records(score(source, ".jsonl", FakeScorer(truncate=True)))
    assert [row.get("truncated") for row in nested] == [None, {"from_tokens": 200_000, "to_tokens": 50}]
    flat = records(score(source, ".parquet", FakeScorer(truncate=True)))
    assert [(len(row["text"]), row["truncated"]) for row in flat] == [(5, False), (200_000, True)]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_numbers_are_scored_as_their_text(tmp_path, suffix):
    scorer = FakeScorer()
    score(save(tmp_path / f"in{suffix}", ["id", "text"], [1, 12345], [2, None]), ".jsonl", scorer)
    assert scorer.seen == ["12345", ""]


def test_parquet_types(tmp_path):
    columns = {
        "text": pa.array(["hi"]).dictionary_encode(),
        "id": pa.array([2**63 + 1], pa.uint64()),
        "at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns")),
        "zoned": pa.array([0], pa.timestamp("ms", "UTC")),
        "price": pa.array([Decimal("1.10")]),
        "ratio": pa.array([float("inf")], pa.float32()),
        "tags": pa.array([["a", "b"]]),
        "day": pa.array([datetime.date(1850, 1, 2)]),
    }
    source = tmp_path / "in.parquet"
    pq.write_table(pa.table(columns), source)
    assert pq.read_table(score(source, ".parquet")).select(list(columns)).equals(pq.read_table(source))
    row = records(score(source, ".jsonl"))[0]
    assert [row["id"], row["price"], row["ratio"], row["tags"]] == [2**63 + 1, "1.10", "inf", ["a", "b"]]
    assert row["at"].endswith("22:13:20.123456789")
    row = records(score(source, ".xlsx"))[0]
    assert [row["id"], row["price"], row["day"]] == [str(2**63 + 1), 1.1, "1850-01-02"]
    assert row["zoned"] == "1970-01-01T00:00:00+00:00"


def test_parquet_columns_take_a_type_that_loses_nothing(tmp_path):
    header = ["text", "numbers", "mixed", "long", "long_and_float"]
    source = save(tmp_path / "in.jsonl", header, ["a", 1, 1, 2**60 + 1, 2**60 + 1], ["b", 2.5, "x", 1, 0.5])
    assert [row[1:5] for row in grid(score(source, ".parquet"))[1:]] == [
        [1.0, "1", 2**60 + 1, str(2**60 + 1)],
        [2.5, "x", 1, "0.5"],
    ]


def test_xlsx_types_formats_and_formulas(tmp_path):
    source, moment = tmp_path / "in.xlsx", datetime.datetime(2024, 3, 1, 9, 30)
    with xlsxwriter.Workbook(source) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "zip", "at", "paid"])
        sheet.write_formula(1, 0, '="a"&"b"', None, "ab")
        sheet.write_number(1, 1, 501, book.add_format({"num_format": "00000"}))
        sheet.write_datetime(1, 2, moment, book.add_format({"num_format": "dd/mm/yyyy hh:mm"}))
        sheet.write_boolean(1, 3, True)
    cells = openpyxl.load_workbook(score(source, ".xlsx")).active[2]
    assert [cell.value for cell in cells[:5]] == ["ab", 501, moment, True, 2]
    assert [cell.number_format for cell in cells[1:3]] == ["00000", "dd/mm/yyyy hh:mm"]


def test_a_formula_with_no_saved_value_is_not_scored(tmp_path):
    (row,) = records(score(save(tmp_path / "in.xlsx", ["text"], ["=B2&C2"]), ".csv"))
    assert row["text"] == "=B2&C2"
    assert "no saved value" in row["error"]


def test_text_stays_text_in_xlsx(tmp_path):
    texts = ["=1+1", "{=1+1}", "#N/A", "https://example.com", "bell\x07 and\r\nreturn", "_x000B_", "<r>a</r>", " a "]
    output = score(save(tmp_path / "in.csv", ["=title"], *([text] for text in texts)), ".xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook(output).active["A"]} == {"s"}
    with read_table(output) as table:
        assert [row.cells[0] for row in table.rows()] == texts


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_lone_surrogates_are_spelled_out(tmp_path, suffix):
    output = score(save(tmp_path / "in.jsonl", ["text", "note"], ["hi", "great \ud83d"]), suffix)
    assert records(output)[0]["note"] == ("great \ud83d" if suffix == ".jsonl" else r"great \ud83d")


def test_xlsx_limits_are_refused_before_scoring(tmp_path, monkeypatch):
    scorer = FakeScorer()
    with pytest.raises(InputError, match="row 3: column 'text' has 32,768 characters"):
        score(save(tmp_path / "in.csv", ["text"], ["ok"], ["😀" * 16_384]), ".xlsx", scorer)
    monkeypatch.setattr(xlsx_writing, "_MAX_ROWS", 2)
    with pytest.raises(InputError, match="has 3 rows"):
        score(save(tmp_path / "in.csv", ["text"], ["a"], ["b"]), ".xlsx", scorer)
    assert scorer.seen == []
