"""A cascade at work: each field stops at the first model that is sure enough of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

from nimble_core.calibration.applying import why_nothing_is_accepted
from nimble_core.calibration.cascade_file import Cascade, Rule
from nimble_core.combining import Answer
from nimble_core.dependencies import decided_together
from nimble_core.parts import short_digest
from nimble_core.questions import Question
from nimble_core.schema import schema_of
from nimble_core.scorer import BATCH_TEXTS, ParallelScorer, Result
from nimble_core.texts import Text

Group = tuple[str, ...]

_OF_ONE_MODEL = ("set", "fit")  # which hold for all its answers, and not for those that reach it
_SUMMED = ("prompt_tokens", "computed_tokens", "cached_tokens", "total_seconds")


def confidence(answers: Sequence[Answer]) -> float:
    """Return what is held against the threshold; -1 if the guarantee does not cover these answers."""
    is_covered = all(answer.get("calibration") == "fit" and "reason" not in answer for answer in answers)
    return min(answer["probability"] for answer in answers) if is_covered else -1.0


def prompts_digest(group: Group, by_stage: Iterable[Mapping[str, str]]) -> str:
    return short_digest([sorted(digests[name] for name in group) for digests in by_stage])


class Escalation:
    """One schema's way through a chain of scorers."""

    def __init__(self, cascade: Cascade, stages: Sequence[ParallelScorer], questions: tuple[Question, ...]) -> None:
        self._cascade, self._stages, self._questions = cascade, stages, questions
        digests = [stage.compile(questions).field_digests for stage in stages]
        self._fault = next((one.calibration.fault for one in stages if one.calibration and one.calibration.fault), None)
        by_name = {(rule.fields, rule.prompts): rule for rule in cascade.rules}
        by_prompts = {rule.prompts: rule for rule in cascade.rules}
        self._rules: dict[Group, Rule | None] = {}
        for group in decided_together(questions):
            prompts = prompts_digest(group, digests)
            self._rules[group] = None if self._fault else by_name.get((group, prompts)) or by_prompts.get(prompts)

    def stream(self, texts: Iterable[Text]) -> Iterator[Result]:
        for batch in batched(texts, BATCH_TEXTS):
            yield from self._answer(batch)

    def _answer(self, texts: Sequence[Text]) -> list[Result]:
        waiting = dict.fromkeys(range(len(texts)), tuple(self._rules))
        spent: list[list[Result]] = [[] for _ in texts]
        latest: list[dict[Group, tuple[int, Result]]] = [{} for _ in texts]
        for stage, scorer in enumerate(self._stages):
            by_groups: dict[tuple[Group, ...], list[int]] = {}
            for place, groups in waiting.items():
                # With no threshold, only the last model's answer could stand.
                asked = tuple(one for one in groups if scorer is self._stages[-1] or self._threshold(one) is not None)
                by_groups.setdefault(asked, []).append(place)
            by_groups.pop((), None)
            for groups, places in by_groups.items():
                names = {name for group in groups for name in group}
                own = [one for one in self._questions if one.name in names or not scorer.form.asks_fields_apart]
                results = scorer.score_many((texts[place] for place in places), schema_of(own))
                for place, result in zip(places, results, strict=True):
                    spent[place].append(result)
                    if "error" not in result:  # a text that is too long for one model may suit the next
                        latest[place] |= dict.fromkeys(groups, (stage, result))
                        stopped = {group for group in groups if self._accepts(group, result)}
                        waiting[place] = tuple(group for group in waiting[place] if group not in stopped)
        return [self._joined(*row) for row in zip(spent, latest, strict=True)]

    def _threshold(self, group: Group) -> float | None:
        rule = self._rules[group]
        return rule.acceptance.threshold if rule else None

    def _accepts(self, group: Group, result: Result) -> bool:
        threshold = self._threshold(group)
        return threshold is not None and confidence([result["fields"][name] for name in group]) >= threshold

    def _joined(self, spent: list[Result], latest: dict[Group, tuple[int, Result]]) -> Result:
        if len(latest) < len(self._rules):
            return spent[-1]
        found: dict[str, Answer] = {}
        for group, (stage, result) in latest.items():
            notes: Answer = {"answered_by": self._cascade.stages[stage].name, "stage": stage + 1}
            if rule := self._rules[group]:
                notes |= {"accepted": self._accepts(group, result), "threshold": rule.acceptance.threshold}
                if rule.acceptance.threshold is None:
                    notes["reason"] = why_nothing_is_accepted(rule.acceptance, self._cascade.max_error)
            else:
                notes["reason"] = self._fault or "The cascade was not calibrated on this question as it is asked."
            for name in group:
                found[name] = {
                    key: one for key, one in result["fields"][name].items() if key not in _OF_ONE_MODEL
                } | notes
        fields = {question.name: found[question.name] for question in self._questions}
        answered = [result for result in spent if "error" not in result]
        metrics = {key: sum(result["metrics"][key] for result in answered) for key in _SUMMED}
        cut = [result["truncated"] for _, result in latest.values() if "truncated" in result]
        return {key: one for key, one in answered[0].items() if key != "truncated"} | {
            "model": self._stages[0].model,
            "output": {name: answer["value"] for name, answer in fields.items()},
            "fields": fields,
            "metrics": answered[0]["metrics"] | metrics | {"fields": len(fields)},
            **({"truncated": cut[0]} if cut else {}),
        }
