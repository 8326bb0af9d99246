"""The errors that bad input raises. Each message is one line: the cause, then the fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class NimbleError(ValueError):
    """Something that the caller can put right."""


class SchemaError(NimbleError):
    """The questions are malformed."""


class InputError(NimbleError):
    """A text, a file or an option cannot be used."""


class ModelError(NimbleError):
    """The model cannot be found, loaded or scored exactly."""


@contextmanager
def in_field(name: object) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"Field {name!r}: {error}") from None


def did_you_mean(word: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence, with a leading space, that names the nearest of `known`; or nothing when none is near."""
    by_folded = {name.casefold(): name for name in known}
    near = get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=cutoff)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
