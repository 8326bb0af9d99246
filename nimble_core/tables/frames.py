"""A pandas or polars column in, a frame of answers out."""

from typing import Any

import narwhals as nw

from nimble_core.errors import InputError
from nimble_core.tables.answers import AnswerLayout
from nimble_core.tables.scoring import TableScorer


def score_column(scorer: TableScorer, column: Any, schema: Any) -> Any:
    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        raise InputError(f'score_frame takes one column, as in frame["text"], not a {type(column).__name__}.')
    layout = AnswerLayout((), scorer.field_names(schema), scorer.notes, nested=False, truncate=scorer.truncate)
    texts = (None if null else text for text, null in zip(series, series.is_null(), strict=True))
    cells: dict[str, list[Any]] = {name: [] for name in layout.columns}
    for result in scorer.score_many(texts, schema):
        answer = layout.answer(result, spell_none=False)
        for name, own in cells.items():
            own.append(answer.get(name))
    frame = nw.from_dict(cells, backend=series.implementation)
    if not series.implementation.is_pandas_like():
        return frame.with_columns(nw.col(layout.error_column).cast(nw.String)).to_native()
    # A gap would turn booleans into objects and levels into floats.
    return frame.to_native().convert_dtypes(convert_floating=False, convert_string=False).set_axis(column.index)
