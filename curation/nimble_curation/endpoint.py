"""A writer or checker behind any OpenAI-compatible endpoint."""

import json
import threading
from typing import Any

from nimble_core.errors import InputError, first_line
from nimble_curation.rules import STATES
from nimble_curation.shapes import fingerprint
from nimble_curation.steps import Inputs, Reply

_REPLY_TOKENS = 4096  # a reasoning model spends them on thinking too
_RETRIES = 5
_SHORTEST_SECRET = 8


class CapReached(Exception):
    """No further call may be made."""


class Budget:
    """A call reserves the most that it could use, and returns the rest, so concurrent calls cannot pass the cap."""

    def __init__(self, calls: int | None, tokens: int | None) -> None:
        self._calls, self._tokens = (float("inf") if cap is None else cap for cap in (calls, tokens))
        self._reserved = 0
        self._changed = threading.Condition()

    def reserve(self, tokens: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: tokens <= self._tokens - self._reserved or not self._reserved)
            if self._calls < 1 or tokens > self._tokens:
                raise CapReached
            self._calls -= 1
            self._reserved += tokens

    def settle(self, reserved: int, used: int) -> None:
        with self._changed:
            self._reserved -= reserved
            self._tokens -= used
            self._changed.notify_all()


class Endpoint:
    def __init__(self, model: str, url: str, key: str | None, budget: Budget) -> None:
        from openai import OpenAI

        self.name = self.identity = f"model {model}"
        self._model, self._key, self._budget = model, key or "none", budget  # local servers need no key
        self._client = OpenAI(base_url=url, api_key=self._key, max_retries=_RETRIES)

    def answer(self, step: str, inputs: Inputs, prompt: str) -> Reply:
        import openai

        shown = json.dumps({key: value for key, value in inputs.items() if key != "source"}, ensure_ascii=False)
        form = {"name": step, "strict": True, "schema": _reply_schema(step, inputs)}
        sent: dict[str, Any] = {
            "model": self._model,
            "messages": [{"role": "system", "content": prompt}, {"role": "user", "content": shown}],
            "response_format": {"type": "json_schema", "json_schema": form},
            "max_completion_tokens": _REPLY_TOKENS,
            "seed": int(fingerprint(inputs)[:7], 16),
        }
        used = most = len(json.dumps(sent)) + _REPLY_TOKENS  # a token is at least a byte
        self._budget.reserve(most)
        try:
            completion = self._client.chat.completions.create(**sent)
            text = self._hidden(completion.choices[0].message.content or "")
            used = completion.usage.total_tokens if completion.usage else most
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            cause = self._hidden(first_line(error))[:300]
            raise InputError(f"The endpoint of {self.name} failed: {cause} Run the command again to go on.") from None
        finally:
            self._budget.settle(most, used)
        try:
            return Reply(json.loads(text, parse_constant=str), used, sent)
        except (ValueError, RecursionError):
            return Reply(text, used, sent)

    def _hidden(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text


def _reply_schema(step: str, inputs: Inputs) -> dict[str, Any]:
    """The shapes of `steps.py`, narrowed to these inputs and bounded, in the JSON Schema that strict mode takes."""

    def record(**parts: Any) -> dict[str, Any]:
        return {"type": "object", "properties": parts, "required": list(parts), "additionalProperties": False}

    def several(item: Any, fewest: int, most: int) -> dict[str, Any]:
        return {"type": "array", "items": item, "minItems": fewest, "maxItems": most}

    words, state, truth = {"type": "string"}, {"type": "string", "enum": list(STATES)}, {"type": "boolean"}
    if step == "rules":
        rule = record(when=several(record(fact=words, state=state), 1, 6), answer=words | {"enum": inputs["answers"]})
        return record(facts=several(record(name=words, statement=words), 1, 6), rules=several(rule, 2, 12))
    if step == "pair":
        others = several(words, 0, 2 + 2 * len(inputs["other_facts"]))
        return record(kept=words, original=words, edited=words, before=others, between=others, after=others)
    facts = record() | {"properties": dict.fromkeys(inputs["facts"], state), "required": list(inputs["facts"])}
    count = len(inputs["records"])
    return record(records=several(record(facts=facts, consistent=truth, hints=truth), count, count))
