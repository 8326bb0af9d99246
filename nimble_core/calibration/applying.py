"""A stored calibration at work in a scorer."""

from collections.abc import Sequence

from nimble_core.calibration.fallback import fallback_key
from nimble_core.calibration.gate import Gate
from nimble_core.calibration.identity import mismatch
from nimble_core.calibration.stored import Acceptance, Calibration, Fit, read_calibration
from nimble_core.combining import Answer, combine
from nimble_core.compiled import Compiled
from nimble_core.decisions import decide
from nimble_core.questions import Question
from nimble_core.scorer import ParallelScorer

_AGAIN = "Run `nimble calibrate` again."


class Calibrator:
    def __init__(self, stored: Calibration, temperature: float, fault: str | None = None) -> None:
        """`temperature` is for a question with no fit. A `fault` says why none of the calibration is applied."""
        self.stored, self.fault, self._temperature = stored, fault, temperature
        self.gate = Gate(stored.vocabulary)
        self._by_prompt = {fit.prompt: fit for fit in stored.fits}
        self._by_name: dict[str, dict[str, Fit]] = {}
        for fit in stored.fits:
            self._by_name.setdefault(fit.name, {})[fit.prompt] = fit

    def answers(self, compiled: Compiled, logits: Sequence[list[float]], doubt: str | None) -> dict[str, Answer]:
        """Return a result's fields from the logits of their parts. `doubt` is the gate's."""
        parts = zip(compiled.fields, compiled.digests, logits, strict=True)
        fields = combine(compiled, [self._scaled(field.question, prompt, own) for field, prompt, own in parts])
        for question in compiled.questions:
            answer, prompt = fields[question.name], compiled.field_digests[question.name]
            if fit := self._find(question, prompt):
                answer |= self._judged(fit, question, answer, doubt)
            else:
                answer.setdefault("calibration", "none")
                answer["reason"] = self._why_no_fit(question)
        return fields

    def unfitted(self, compiled: Compiled) -> list[str]:
        """Say which fields have no fit, and why."""
        names: dict[str, list[str]] = {}
        for question in compiled.questions:
            if not self._find(question, compiled.field_digests[question.name]):
                names.setdefault(self._why_no_fit(question), []).append(repr(question.name))
        return [f"{', '.join(own)}: {reason}" for reason, own in names.items()]

    def _find(self, question: Question, prompt: str) -> Fit | None:
        return None if self.fault else self._by_name.get(question.name, {}).get(prompt) or self._by_prompt.get(prompt)

    def _changed(self, question: Question) -> bool:
        return len(self._by_name.get(question.name, ())) == 1  # a name that many questions share says nothing

    def _why_no_fit(self, question: Question) -> str:
        if self.fault:
            return self.fault
        if self._changed(question):
            return f"The calibration is not applied: it was fitted on another wording, order or prompt. {_AGAIN}"
        return "This question was not in the calibration data, so it has no guarantee."

    def _scaled(self, part: Question, prompt: str, logits: list[float]) -> Answer:
        if fit := self._find(part, prompt):
            by_key = dict(zip(fit.choices, fit.offsets or (), strict=False))
            answer = decide(part, logits, fit.temperature, [by_key.get(choice.key, 0.0) for choice in part.choices])
            cut = {} if fit.chosen_from is None or not part.tag else {"chosen_from": fit.chosen_from}
            return answer | {"temperature": fit.temperature} | cut
        fallback = None if self.fault or self._changed(part) else self.stored.fallback.get(fallback_key(part))
        temperature = fallback or self._temperature
        status = {"calibration": "fallback" if fallback else "none", "temperature": temperature}
        return decide(part, logits, temperature) | status

    def _judged(self, fit: Fit, question: Question, answer: Answer, doubt: str | None) -> Answer:
        probability, scores, goals = answer["probability"], answer["scores"], self.stored.goals
        notes: Answer = {"calibration": "fit", "fit": fit.prompt}
        if question.kind != "multi":
            members = [choice for choice in question.choices if scores[choice.key] >= fit.set_from]
            notes["set"] = [choice.value for choice in sorted(members, key=lambda choice: -scores[choice.key])]
        if fit.acceptance is not None:
            notes["accepted"] = doubt is None and bool(fit.accepts(probability))
            notes["threshold"] = fit.acceptance.threshold
        if fit.flag_up_to is not None:
            notes["flagged"] = doubt is not None or probability <= fit.flag_up_to
        if goals.act_from is not None:
            notes["action"] = "act" if doubt is None and probability >= goals.act_from else "escalate"
        if fit.acceptance is not None and fit.acceptance.threshold is None:
            notes["reason"] = why_nothing_is_accepted(fit.acceptance, goals.max_error)
        elif doubt is not None:
            notes["reason"] = doubt
        return notes


def open_calibrator(scorer: ParallelScorer, own_temperature: bool) -> Calibrator:
    """Read the scorer's calibration, and check it. `own_temperature` says that the user has set one."""
    stored, fault = read_calibration(scorer.checkpoint.folder), None
    if own_temperature:
        fault = "The calibration is not applied, as a temperature was given. Leave that out."
    elif cause := mismatch(stored, scorer):
        fault = f"The calibration is not applied: {cause}. {_AGAIN}"
    return Calibrator(stored, scorer.temperature, fault)


def why_nothing_is_accepted(acceptance: Acceptance, max_error: float | None) -> str:
    rate = f"{100 * (max_error or 0):g}%"
    if acceptance.rows_needed is None:
        return f"Nothing is accepted: even the model's surest answers are wrong more than {rate} of the time."
    return f"Nothing is accepted: too few rows to prove at most {rate} errors. It needs about {acceptance.rows_needed}."
