"""A Nimble scorer as the checker: all the facts of a record in one pass."""

from nimble_core import InputError, ParallelScorer
from nimble_curation.shapes import fingerprint
from nimble_curation.steps import Inputs, Reply

_STATES = {"true": "supported", "false": "refuted", "not stated": "unknown"}
_FACT = "Going by the record alone, is this true, false or not stated? {statement}"
_CONSISTENT = "Can all the sentences of the record be true together?"
_HINTS = "Does the record itself state an answer to this question? {question}"


class ScorerChecker:
    def __init__(self, scorer: ParallelScorer) -> None:
        self._scorer = scorer
        self.name = f"scorer {scorer.checkpoint.short_name}"
        self.identity = f"{self.name} {fingerprint([scorer.checkpoint.stamp(), _FACT, _CONSISTENT, _HINTS])[:16]}"

    def answer(self, step: str, inputs: Inputs, prompt: str) -> Reply:
        schema = {
            f"fact {name}": {"type": "enum", "description": _FACT.format(statement=words), "choices": list(_STATES)}
            for name, words in inputs["facts"].items()
        }
        schema["consistent"] = {"type": "boolean", "description": _CONSISTENT}
        schema["hints"] = {"type": "boolean", "description": _HINTS.format(question=inputs["question"])}
        texts = [f"Policy: {inputs['policy']}\n\nRecord: {' '.join(record)}" for record in inputs["records"]]
        judgements = []
        for result in self._scorer.score_many(texts, schema):
            if "error" in result:
                raise InputError(f"Source {inputs['source']['id']!r}: {result['error']}")
            said = result["output"]
            facts = {name: _STATES[said[f"fact {name}"]] for name in inputs["facts"]}
            judgements.append({"facts": facts, "consistent": said["consistent"], "hints": said["hints"]})
        return Reply({"records": judgements})
