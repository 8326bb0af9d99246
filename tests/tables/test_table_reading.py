import io
import subprocess
import sys

import openpyxl
import pytest
from table_fakes import SUFFIXES, save

from nimble_core.errors import InputError
from nimble_core.tables import read_table

TEXTS = ["Le café était déjà froid, hélas", "Très bien; merci à vous"]
CLEAN = f'id,text\n007,"{TEXTS[0]}"\n008,{TEXTS[1]}\n'


def texts(path, **options):
    with read_table(path, **options) as table:
        return [table.text(row, table.text_index()) for row in table.rows()]


def write(folder, content, name="in.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SAVED_AS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "header case": CLEAN.replace("text", " TEXT "),
    "title": "Reviews, March\n\nid,text,stars\n" + CLEAN.removeprefix("id,text\n"),
    "padded title": "Reviews,\n,\n" + CLEAN,
    "semicolons": f'id;text\n007;{TEXTS[0]}\n008;"{TEXTS[1]}"\n',
    "sep line": f'sep=;\nid;text\n007;{TEXTS[0]}\n008;"{TEXTS[1]}"\n',
    "tabs": f"id\ttext\n007\t{TEXTS[0]}\n008\t{TEXTS[1]}",
    "spaces": f'id, text\n007, "{TEXTS[0]}"\n008, {TEXTS[1]}\n',
    "one unquoted column": f"review\n{TEXTS[0]}\n{TEXTS[1]}\n\n",
    "title over one column": f"Reviews\n\ntext\n{TEXTS[0]}\n{TEXTS[1]}\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_csv_as_people_save_it(tmp_path, form):
    assert texts(write(tmp_path, SAVED_AS[form])) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "", "is empty"),
        ("in.csv", "id,body\n1,hi\n", "columns are 'id', 'body'.*--text-column"),
        ("in.csv", "id,kind,body\n1,text,hi\n2,text,ho\n", "columns are 'id', 'kind', 'body'"),
        ("in.csv", "text,text\na,b\n", "columns 1 and 2"),
        ("in.csv", "Reviews\nid,body\n1,hi\n", "may be a title"),
        ("in.csv", 'id,text\n1,ok\n2,"open\n3,lost\n', "line 3: a cell opens with a quotation mark"),
        ("in.csv", "text\nПосылка так и не пришла, верните деньги\n".encode("cp1251"), "perhaps cp1251"),  # noqa: RUF001
        ("in.csv", CLEAN.encode("cp1252"), "--encoding cp1252"),
        ("in.csv", CLEAN.encode() + b"009,stray \xe9\n", "not utf-8 text near .*stray"),
        ("in.txt", "My parcel never came\nThanks\n", "may be a text or a header"),
        ("in.json", '[{"text": "hi"}]', "no line that is a JSON object"),
        ("in.jsonl", '{\n "text": "hi"\n}\n', "no line that is a JSON object"),
        ("in.parquet", "text\nhi\n", "not a Parquet file"),
        ("in.xlsx", "text\nhi\n", "not an xlsx workbook"),
        ("in.xls", "", ".xls files cannot be read"),
    ],
)
def test_unclear_files_get_one_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as caught:
        texts(write(tmp_path, content, name))
    assert "\n" not in str(caught.value)


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        texts(tmp_path / "absent.csv")


def test_options_settle_what_is_unclear(tmp_path):
    assert texts(write(tmp_path, CLEAN.encode("cp1252")), encoding="cp1252") == TEXTS
    assert texts(write(tmp_path, "text\nПосылка\n".encode("cp1251")), encoding="cp1251") == ["Посылка"]  # noqa: RUF001
    assert texts(write(tmp_path, "Reviews\nid,Body\n1,hi\n"), text_column="body") == ["hi"]
    assert texts(write(tmp_path, "body\na, b\nc, d\n"), text_column="body") == ["a, b", "c, d"]
    with pytest.raises(InputError, match="Did you mean 'text'"):
        texts(write(tmp_path, CLEAN), text_column="txt")
    with pytest.raises(InputError, match="no encoding 'utf-9'"):
        texts(write(tmp_path, CLEAN), encoding="utf-9")


def test_tsv_without_quoting(tmp_path):
    path = write(tmp_path, 'id\ttext\n1\t"Great" value\n2\t"open\n3\tplain\n', "in.tsv")
    assert texts(path) == ['"Great" value', '"open', "plain"]


def test_row_numbers_are_the_ones_a_user_sees(tmp_path):
    paths = {
        write(tmp_path, 'Title\nid,text\n1,"two\nlines"\n\n2,b\n'): [3, 6],
        write(tmp_path, '{"text": "a"}\n\n{"text": "b"}\n', "in.jsonl"): [1, 3],
        save(tmp_path / "in.xlsx", ["Title"], ["id", "text"], [1, "a"], [], [2, "b"], [None]): [3, 4, 5],
    }
    for path, numbers in paths.items():
        with read_table(path) as table:
            assert [row.number for row in table.rows()] == numbers
            assert table.row_count == len(numbers)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stdin_in_any_format(tmp_path, monkeypatch, suffix):
    content = save(tmp_path / f"in{suffix}", ["id", "text"], [1, "café"]).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert texts("-") == ["café"]


def test_choice_of_sheet(tmp_path):
    path = tmp_path / "in.xlsx"
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title in ("March", "April"):
        sheet = book.create_sheet(title)
        sheet.append(["text"])
        sheet.append([f"from {title}"])
        book.save(path)
        if title == "March":
            assert texts(path) == ["from March"]
    with pytest.raises(InputError, match=r"'March', 'April'.*--sheet"):
        texts(path)
    assert texts(path, sheet="April") == ["from April"]


def test_csv_loads_no_heavy_library(tmp_path):
    program = (
        "import sys\nfrom nimble_core.tables import read_table\n"
        "with read_table(sys.argv[1]): print({'pyarrow', 'openpyxl', 'xlsxwriter'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, write(tmp_path, CLEAN)], text=True) == "set()\n"
