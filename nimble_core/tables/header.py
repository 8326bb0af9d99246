"""Finding the header of a sheet that may have a title above it."""

from collections.abc import Sequence
from typing import Any

from nimble_core.tables.cells import cell_text
from nimble_core.tables.names import fold

HEAD_ROWS = 30


def filled(cells: Sequence[Any]) -> int:
    """Count the cells that are not blank."""
    return sum(1 for cell in cells if cell_text(cell).strip())


def first_filled_row(head: Sequence[Sequence[Any]]) -> int | None:
    return next((i for i, cells in enumerate(head) if filled(cells)), None)


def row_naming(column: str, head: Sequence[Sequence[Any]]) -> int | None:
    """Return the position of the first row that names `column` and has nothing but a title above it.

    A title is narrower than the header, or is one cell with an empty row below it. Without that test, a cell
    that merely holds the word would turn the rows above it into a title.
    """
    widest_above = 0
    for i, cells in enumerate(head):
        is_below_title = widest_above < filled(cells) or (widest_above == 1 and not filled(head[i - 1]))
        if is_below_title and any(fold(cell_text(cell)) == fold(column) for cell in cells):
            return i
        widest_above = max(widest_above, filled(cells))
    return None
