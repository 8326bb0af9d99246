"""Atomic facts, and the rules that turn their states into an answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal, NamedTuple

from nimble_core.errors import InputError, did_you_mean
from nimble_core.questions import Question, Value, value_key
from nimble_curation.shapes import Shape

State = Literal["supported", "refuted", "unknown"]
STATES: tuple[State, ...] = ("supported", "refuted", "unknown")
MAX_FACTS, MAX_RULES = 20, 64


class Rule(Shape):
    when: dict[str, State]  # all must hold; the order of rules means nothing
    target: Value


class Flip(NamedTuple):
    """With the other facts as `given`, and the rest in any state, the answer turns on the focus."""

    focus: str
    given: dict[str, State]


@dataclass(frozen=True, slots=True)
class Rulebook:
    facts: dict[str, str]  # each one's statement, by its name
    rules: tuple[Rule, ...]

    def answer(self, states: Mapping[str, str]) -> Value | None:
        """Return the answer that the rules give, if they give one."""
        matches = (rule for rule in self.rules if all(states.get(fact) == state for fact, state in rule.when.items()))
        return next((rule.target for rule in matches), None)

    def flips(self) -> Iterator[Flip]:
        for first, second in permutations(self.rules, 2):
            differing = _differing(first, second)
            if first.target != second.target and len(differing) == 1:
                (focus,) = differing
                if (first.when[focus], second.when[focus]) == ("supported", "refuted"):
                    yield Flip(focus, {f: state for f, state in (first.when | second.when).items() if f != focus})


def check_rules(facts: Mapping[str, str], rules: list[Rule], question: Question) -> Rulebook:
    """Return the rules with their targets as the question's values, if none conflict and some fact can flip them."""
    if not (0 < len(facts) <= MAX_FACTS and len(rules) <= MAX_RULES):
        raise InputError(f"there must be 1 to {MAX_FACTS} facts, and at most {MAX_RULES} rules.")
    values = {choice.label: choice.value for choice in question.choices} | {c.key: c.value for c in question.choices}
    settled = []
    for number, rule in enumerate(rules, 1):
        for fact in sorted(rule.when.keys() - facts.keys()):
            raise InputError(f"rule {number} names {fact!r}, which is not a fact.{did_you_mean(fact, facts)}")
        if (key := value_key(rule.target)) not in values:
            raise InputError(f"the target {key!r} of rule {number} is not an answer.{did_you_mean(key, values)}")
        settled.append(Rule(when=rule.when, target=values[key]))
    for (a, first), (b, second) in combinations(enumerate(settled, 1), 2):
        if first.target != second.target and not _differing(first, second):
            raise InputError(f"rules {a} and {b} conflict: both can hold at once, and their targets differ.")
    book = Rulebook(dict(facts), tuple(settled))
    if next(book.flips(), None) is None:
        raise InputError("no one fact flips the answer by going from supported to refuted.")
    return book


def _differing(first: Rule, second: Rule) -> list[str]:
    return [fact for fact, state in first.when.items() if second.when.get(fact, state) != state]
