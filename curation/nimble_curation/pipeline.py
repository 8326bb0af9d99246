"""From a source to one checked pair. Its requests must be the same in every release, or old runs will not replay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from nimble_core.errors import InputError
from nimble_core.schema import schema_of
from nimble_curation.edits import MOST_WORDS, changed_words
from nimble_curation.rules import STATES, Rule, Rulebook, State, check_rules
from nimble_curation.shapes import checked, fingerprint
from nimble_curation.sources import FIELD, Source
from nimble_curation.steps import Inputs, Judgement, Judgements, WrittenPair, WrittenRules

Row = dict[str, Any]

_PAIRS_A_RULEBOOK = 10  # a model's rules may be faulty, so they are written anew this often


class Rejection(Exception):
    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True, slots=True)
class Attempt:
    source: Source
    stamp: str  # a digest of the source
    number: int
    seed: int
    ask: Callable[[str, Inputs], Any]  # takes a step and its inputs, and gives the reply
    makers: dict[str, str]  # `written` and `checked`

    @property
    def name(self) -> str:
        return f"{self.source.file.id}-{self.number}"

    def rows(self) -> list[Row]:
        """Return the pair's two rows, or raise a Rejection. It takes at most six calls."""
        book = self.source.rulebook or self._written_rules()
        policy, (focus, given) = self._pick("policy", self.source.policies), self._pick("flip", list(book.flips()))
        others = {fact: given.get(fact) or self._pick(f"state {fact}", STATES) for fact in book.facts if fact != focus}
        plan = {"focus": focus, "other_facts": others, "variation": f"{self.seed}-{self.number}"}
        pair = self._reply("pair", WrittenPair, policy=policy, facts=book.facts, **plan)
        if not 0 < (count := changed_words(pair.original, pair.edited)) <= MOST_WORDS:
            raise Rejection(f"the edit is not of 1 to {MOST_WORDS} words", f"It changes {count}.")

        records = {"base": pair.record(True, pair.original), "counterfactual": pair.record(True, pair.edited)}
        found = {}
        for (variant, record), state in zip(records.items(), STATES, strict=False):
            (found[variant],) = self._check(book, policy, [record])
            _require(found[variant], others | {focus: state}, variant)
        # Each call is shown only one of the two sides, so that it cannot supply the missing one from another text.
        for shortened in ([pair.record(True, None)], [pair.record(False, one) for one in (pair.original, pair.edited)]):
            if any(one.facts[focus] != "unknown" for one in self._check(book, policy, shortened)):
                raise Rejection("one evidence sentence is enough", f"Fact {focus!r} is known without the other.")

        certificate = self.makers | {
            "facts": book.facts,
            "rules": [rule.model_dump() for rule in book.rules],
            "focus": focus,
            "passed": ["facts as planned", "consistent", "no hint", "both sentences needed"],
        }
        return [
            {
                "id": f"{self.name}-{variant}",
                "group": self.name,
                "source_family": self.source.family,
                "domain": self.source.file.domain,
                "text": f"Policy: {policy}\n\nRecord: {' '.join(record)}",
                "schema": schema_of([self.source.question]),
                "labels": {FIELD: book.answer(found[variant].facts)},
                "certificate": certificate | {"evidence": [pair.kept, second], "fact_states": found[variant].facts},
            }
            for (variant, record), second in zip(records.items(), (pair.original, pair.edited), strict=True)
        ]

    def _written_rules(self) -> Rulebook:
        variation = f"{self.seed}-{self.number // _PAIRS_A_RULEBOOK}"
        written = self._reply(
            "rules", WrittenRules, policy=self.source.policies[0], variation=variation, **self._asked()
        )
        rules = [Rule(when={one.fact: one.state for one in rule.when}, target=rule.answer) for rule in written.rules]
        try:
            return check_rules({fact.name: fact.statement for fact in written.facts}, rules, self.source.question)
        except InputError as error:
            raise Rejection("the rules are faulty", str(error)) from None

    def _check(self, book: Rulebook, policy: str, records: list[list[str]]) -> list[Judgement]:
        found = self._reply("check", Judgements, policy=policy, facts=book.facts, records=records, **self._asked())
        if [one.facts.keys() for one in found.records] != [book.facts.keys()] * len(records):
            raise Rejection("a reply to check is malformed", "It does not judge each fact of each record.")
        return found.records

    def _asked(self) -> Inputs:
        question = self.source.question
        return {"question": question.description, "answers": [choice.label for choice in question.choices]}

    def _reply[Checked: BaseModel](self, step: str, shape: type[Checked], **inputs: Any) -> Checked:
        reply = self.ask(step, {"source": {"id": self.source.file.id, "sha256": self.stamp}} | inputs)
        try:
            return checked(shape, reply)
        except InputError as error:
            raise Rejection(f"a reply to {step} is malformed", str(error)) from None

    def _pick[Option](self, what: str, options: Sequence[Option]) -> Option:
        """Choose by a digest, which unlike a random generator is the same in every version of Python."""
        return options[int(fingerprint([self.seed, self.name, what]), 16) % len(options)]


def _require(found: Judgement, planned: dict[str, State], variant: str) -> None:
    for fact, state in planned.items():
        if found.facts[fact] != state:
            raise Rejection(
                "a fact is not as planned", f"In the {variant}, {fact!r} is {found.facts[fact]}, not {state}."
            )
    if not found.consistent:
        raise Rejection("a text is inconsistent", f"The {variant} contradicts itself or the policy.")
    if found.hints:
        raise Rejection("a text hints at the answer", f"The {variant} does.")
