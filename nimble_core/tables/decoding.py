"""Turning a text file's bytes into lines."""

from collections.abc import Callable, Iterator

import chardet

from nimble_core.errors import InputError
from nimble_core.tables.table import Source

_SAMPLE_BYTES = 1 << 20
# A guessed code page is only ever a hint: a wrong one decodes without complaint, and one stray byte in a UTF-8 file
# is enough to make it look like Windows-1252.
_TRUSTED = {"utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"}


def line_reader(source: Source, newline: str | None) -> Callable[[], Iterator[str]]:
    """Return a function that streams the file's lines from its start. `newline` is as for `open`."""
    guess = None if source.encoding else _guess_encoding(source)
    encoding = source.encoding or (guess if guess in _TRUSTED else "utf-8")

    def lines() -> Iterator[str]:
        try:
            with source.path.open(encoding=encoding, newline=newline) as file:
                if first := file.readline().lstrip("\ufeff"):
                    yield first
                yield from file
        except LookupError:
            raise InputError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(0, error.start - 20) : error.end + 20].decode(errors='replace')!r}"
            hint = "" if guess in (None, "ascii", "utf-8", "utf-8-sig", "cp1252", encoding) else f", or perhaps {guess}"
            raise InputError(
                f"{source.name} is not {encoding} text{near}. Save it as UTF-8, or name its encoding: "
                f"--encoding cp1252 for a file from Excel on Western Windows{hint}."
            ) from None

    return lines


def _guess_encoding(source: Source) -> str | None:
    with source.path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    return chardet.detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )["encoding"]
