"""`requests/`: every request and its reply, each in a file that is named for the request's digest."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nimble_core.errors import InputError
from nimble_core.files import write_whole
from nimble_curation.shapes import fingerprint
from nimble_curation.steps import Reply

FOLDER = "requests"
FORMAT_VERSION = 1


class Store:
    def __init__(self, run: Path) -> None:
        self.folder = run / FOLDER
        self.used: dict[str, str] = {}  # the digest of each record that has been asked for, by its key
        self.tokens: dict[str, int] = {}  # of those that went to an endpoint
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def reply(self, request: Mapping[str, Any], ask: Callable[[], Reply]) -> Any:
        """Return the stored reply's content, first calling `ask` and storing its reply if there is none."""
        key = fingerprint(request)
        with self._locks[key[:3]]:  # or equal requests could both be paid for
            if self.file(key).exists():
                record = self.read(key)
            else:
                reply = ask()
                record = {"format_version": FORMAT_VERSION, "request": request, "sent": reply.sent}
                record |= {"reply": reply.content, "tokens": reply.tokens}
                record["sha256"] = fingerprint(record)
                write_whole(self.file(key), json.dumps(record).encode(), durable=reply.sent is not None)
        self.used[key] = record["sha256"]
        if record["sent"] is not None:
            self.tokens[key] = record["tokens"]
        return record["reply"]

    def file(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def read(self, key: str, digest: str | None = None) -> dict[str, Any]:
        """Return a record, if it is whole and, where a `digest` is given, the one that had it."""
        file = self.file(key)
        try:
            record = json.loads(file.read_bytes())
            own = fingerprint({name: part for name, part in record.items() if name != "sha256"})
            whole = own == record["sha256"] == (digest or own) and fingerprint(record["request"]) == key
        except OSError:
            raise InputError(f"The record {file} is missing. Restore it, or run `nimble curate` again.") from None
        except (ValueError, KeyError, AttributeError, RecursionError):
            whole = False
        if not whole:
            raise InputError(f"The record {file} has been altered. Restore it, or remove it and curate again.")
        return dict(record)
