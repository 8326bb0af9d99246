"""`report.html`: one file, with no script and nothing fetched."""

import math
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined

from nimble_evaluation.quality.report import Report
from nimble_evaluation.quality.wording import METRICS, comparison, figure

_MOST_CHOICES = 16


def draw_page(report: Report) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(METRICS=METRICS, figure=figure, comparison=comparison, shown=_shown_choices, axis=_axis_top)
    return pages.get_template("report.html.jinja").render(report)


def _shown_choices(counts: dict[str, dict[str, int]]) -> tuple[list[str], int]:
    """Return the choices to draw, which of many are those of the commonest confusions, and the number of them all."""
    choices = list(dict.fromkeys([*counts, *(answer for row in counts.values() for answer in row)]))
    if len(choices) <= _MOST_CHOICES:
        return choices, len(choices)
    confusions = Counter({(label, a): n for label, row in counts.items() for a, n in row.items() if a != label})
    worst = dict.fromkeys([*(choice for pair, _ in confusions.most_common() for choice in pair), *choices])
    return list(worst)[:_MOST_CHOICES], len(choices)


def _axis_top(curve: list[Report]) -> float:
    """Return a round number above the curve's risks."""
    highest = max(point["risk"]["value"] for point in curve) * 1.2
    step = 0.04 if highest < 0.2 else 0.2
    return min(max(math.ceil(highest / step), 1) * step, 1.0)
