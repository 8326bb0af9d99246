"""Table files: read them in any common format, and score every row."""

from nimble_core.tables.reading import read_table
from nimble_core.tables.scoring import TableScorer, TableSummary, score_table
from nimble_core.tables.table import Row, Table

__all__ = ["Row", "Table", "TableScorer", "TableSummary", "read_table", "score_table"]
