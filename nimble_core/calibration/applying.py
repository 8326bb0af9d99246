"""A stored calibration at work in a scorer."""

from typing import Any

from nimble_core.calibration.fallback import fallback_key
from nimble_core.calibration.gate import Gate
from nimble_core.calibration.identity import mismatch
from nimble_core.calibration.stored import Acceptance, Fit, read_calibration
from nimble_core.decisions import decide
from nimble_core.prompts import CompiledSchema
from nimble_core.schema import Question
from nimble_core.scorer import ParallelScorer

_AGAIN = "Run `nimble calibrate` again."


class Calibrator:
    def __init__(self, scorer: ParallelScorer, own_temperature: bool) -> None:
        """Read the scorer's calibration, and check it. `own_temperature` says that the user has set one."""
        self.stored = read_calibration(scorer.checkpoint.folder)
        self.gate = Gate(self.stored.vocabulary)
        self.fault: str | None = None  # why none of it is applied
        if own_temperature:
            self.fault = "The calibration is not applied, as a temperature was given. Leave that out."
        elif cause := mismatch(self.stored, scorer):
            self.fault = f"The calibration is not applied: {cause}. {_AGAIN}"
        self._temperature = scorer.temperature
        self._by_prompt = {fit.prompt: fit for fit in self.stored.fits}
        self._by_name: dict[str, dict[str, Fit]] = {}
        for fit in self.stored.fits:
            self._by_name.setdefault(fit.name, {})[fit.prompt] = fit

    def decide(self, question: Question, prompt: str, logits: list[float], doubt: str | None) -> dict[str, Any]:
        """Return one field of a result. `prompt` is the digest of its prompt, and `doubt` is the gate's."""
        namesakes = self._by_name.get(question.name, {})
        if not self.fault and (fit := namesakes.get(prompt) or self._by_prompt.get(prompt)):
            return self._fitted(fit, question, logits, doubt)
        fallback = self.stored.fallback.get(fallback_key(question))
        if self.fault:
            fallback, reason = None, self.fault
        elif len(namesakes) == 1:  # a name that many questions share says nothing
            fallback = None
            reason = f"The calibration is not applied: it was fitted on another wording, order or prompt. {_AGAIN}"
        else:
            reason = "This question was not in the calibration data, so it has no guarantee."
        temperature = fallback or self._temperature
        status = {"calibration": "fallback" if fallback else "none", "temperature": temperature, "reason": reason}
        return decide(question, logits, temperature) | status

    def unfitted(self, compiled: CompiledSchema) -> list[str]:
        """Say which fields have no fit, and why."""
        names: dict[str, list[str]] = {}
        for field, prompt in zip(compiled.fields, compiled.digests, strict=True):
            answer = self.decide(field.question, prompt, [0.0] * len(field.codes), None)
            if answer["calibration"] != "fit":
                names.setdefault(answer["reason"], []).append(repr(field.question.name))
        return [f"{', '.join(own)}: {reason}" for reason, own in names.items()]

    def _fitted(self, fit: Fit, question: Question, logits: list[float], doubt: str | None) -> dict[str, Any]:
        by_key = dict(zip(fit.choices, fit.offsets or (), strict=False))
        answer = decide(question, logits, fit.temperature, [by_key.get(choice.key, 0.0) for choice in question.choices])
        probability, scores, goals = answer["probability"], answer["scores"], self.stored.goals
        members = [choice for choice in question.choices if scores[choice.key] >= fit.set_from]
        answer |= {"calibration": "fit", "fit": fit.prompt, "temperature": fit.temperature}
        answer["set"] = [choice.value for choice in sorted(members, key=lambda choice: -scores[choice.key])]
        if fit.acceptance is not None:
            answer["accepted"] = doubt is None and bool(fit.accepts(probability))
            answer["threshold"] = fit.acceptance.threshold
        if fit.flag_up_to is not None:
            answer["flagged"] = doubt is not None or probability <= fit.flag_up_to
        if goals.act_from is not None:
            answer["action"] = "act" if doubt is None and probability >= goals.act_from else "escalate"
        if fit.acceptance is not None and fit.acceptance.threshold is None:
            answer["reason"] = why_nothing_is_accepted(fit.acceptance, goals.max_error)
        elif doubt is not None:
            answer["reason"] = doubt
        return answer


def why_nothing_is_accepted(acceptance: Acceptance, max_error: float | None) -> str:
    rate = f"{100 * (max_error or 0):g}%"
    if acceptance.rows_needed is None:
        return f"Nothing is accepted: even the model's surest answers are wrong more than {rate} of the time."
    return f"Nothing is accepted: too few rows to prove at most {rate} errors. It needs about {acceptance.rows_needed}."
