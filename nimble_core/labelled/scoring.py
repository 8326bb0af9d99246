"""Labelled rows through a scorer, however many schemas they have."""

from collections.abc import Iterator, Sequence

from nimble_core.labelled.examples import Example, check_rows, where
from nimble_core.questions import Question
from nimble_core.schema import schema_of
from nimble_core.scorer import ParallelScorer, Result


def check_examples(scorer: ParallelScorer, examples: Sequence[Example]) -> None:
    """Refuse rows that the scorer would, by their numbers. Leaving them out would flatter the model."""
    last = (scorer, *scorer.later)[-1]  # of a cascade, whose earlier models pass on what is too long for them
    check_rows(examples, lambda row: last.compile(row.questions).body(row.text, scorer.truncate).uncut, where)


def score_examples(scorer: ParallelScorer, examples: Sequence[Example]) -> Iterator[tuple[int, Result]]:
    """Yield each checked row's place and its result. Rows that share their questions are scored together."""
    by_object: dict[int, list[int]] = {}
    for place, example in enumerate(examples):
        by_object.setdefault(id(example.questions), []).append(place)
    by_value: dict[tuple[Question, ...], list[int]] = {}
    for places in by_object.values():
        by_value.setdefault(examples[places[0]].questions, []).extend(places)
    for questions, places in by_value.items():
        results = scorer.score_many((examples[place].text for place in places), schema_of(questions))
        yield from zip(places, results, strict=True)
