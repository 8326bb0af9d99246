"""The record, beside an output file, of the rows scored so far and of the file that they became.

It is an SQLite database, which brings the lock and keeps a killed writer from leaving half a row.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from nimble_core.errors import InputError
from nimble_core.tables.answers import Answer

FORMAT_VERSION = 1
_TABLES = f"""
BEGIN;
CREATE TABLE answers (job TEXT, answer TEXT, is_error INTEGER);
CREATE TABLE receipts (digest TEXT PRIMARY KEY, job TEXT, errors INTEGER);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that a file with this digest is the unedited output of this job."""

    digest: str
    job: str
    errors: int


class Journal:
    def __init__(self, database: sqlite3.Connection, job: str) -> None:
        self._database = database
        self._job = job

    def resume(self) -> int:
        """Drop the answers of any other job, and return how many rows this one has answered."""
        self._database.execute("DELETE FROM answers WHERE job != ?", [self._job])
        return self._database.execute("SELECT count(*) FROM answers").fetchone()[0]

    def append(self, answer: Answer, is_error: bool) -> None:
        self._database.execute("INSERT INTO answers VALUES (?, ?, ?)", [self._job, json.dumps(answer), is_error])

    def answers(self) -> Iterator[Answer]:
        return (json.loads(answer) for (answer,) in self._database.execute("SELECT answer FROM answers ORDER BY rowid"))

    def drop_answers(self) -> None:
        self._database.execute("DELETE FROM answers")

    def receipt(self, digest: str) -> Receipt | None:
        found = self._database.execute("SELECT * FROM receipts WHERE digest = ?", [digest]).fetchone()
        return Receipt(*found) if found else None

    def add_receipt(self, digest: str) -> Receipt:
        (errors,) = self._database.execute("SELECT count(*) FROM answers WHERE is_error").fetchone()
        receipt = Receipt(digest, self._job, errors)
        self._database.execute("REPLACE INTO receipts VALUES (?, ?, ?)", astuple(receipt))
        return receipt

    def finish(self, receipt: Receipt) -> None:
        """Shrink to this one receipt. Call it once the output is in place."""
        self.drop_answers()
        self._database.execute("DELETE FROM receipts WHERE digest != ?", [receipt.digest])
        self._database.execute("VACUUM")


def journal_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.nimble")


@contextmanager
def open_journal(output: Path, job: str) -> Iterator[Journal]:
    """Open the journal of `output`, and keep every other run from it until the block ends."""
    path = journal_path(output)
    try:
        with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA secure_delete = OFF; BEGIN EXCLUSIVE; COMMIT;"
            )
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                database.executescript(_TABLES)
            elif version != FORMAT_VERSION:
                raise InputError(f"{path} is from another version of Nimble. Delete it to start again.")
            yield Journal(database, job)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"Another run is writing {output}. Wait for it, or choose another output.") from None
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{path} is damaged. Delete it to start again.") from error
        raise InputError(f"Cannot write beside {output}: {error}. Check the folder's rights and space.") from error
