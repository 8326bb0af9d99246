"""Each engine's way to give the log-probabilities of chosen tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import batched
from typing import Any, NamedTuple

from nimble_backends.remote.client import MOST_CONNECTIONS, Client
from nimble_core.errors import ModelError
from nimble_core.tree import Tokens


class Reply(NamedTuple):
    by_token: dict[int, float]  # logits, up to a constant
    prompt_tokens: int  # as the server counts those that it read
    cached_tokens: int = 0


class Engine(ABC):
    concurrency = MOST_CONNECTIONS

    def __init__(self, client: Client) -> None:
        self.client = client

    @abstractmethod
    def tokenize(self, text: str) -> list[int]: ...

    @abstractmethod
    def ask(self, prompt: Tokens, candidates: Tokens) -> Reply: ...


class _OpenAiLike(Engine):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        served = [model["id"] for model in client.call("/v1/models")["data"]]
        self.model = client.served_name or served[0]
        if self.model not in served or (len(served) > 1 and not client.served_name):
            raise ModelError(f"{client.name} has {', '.join(served)}. Name one after a # at the end of its address.")

    def tokenize(self, text: str) -> list[int]:
        return self.client.call("/tokenize", {"model": self.model, "prompt": text, "add_special_tokens": False})[
            "tokens"
        ]


class Vllm(_OpenAiLike):
    _MOST_IDS = 128  # in one request
    _NEVER = -9999.0  # what it sends for minus infinity

    def ask(self, prompt: Tokens, candidates: Tokens) -> Reply:
        fixed = {"max_tokens": 1, "temperature": 0, "logprobs": 1, "return_tokens_as_token_ids": True}
        found: dict[int, float] = {}
        usages = []
        for some in batched(candidates, self._MOST_IDS):
            body = {"model": self.model, "prompt": prompt, "logprob_token_ids": some, **fixed}
            reply = self.client.call("/v1/completions", body)
            top = reply["choices"][0]["logprobs"]["top_logprobs"][0]
            found |= {
                token: top[key] for token in some if top.get(key := f"token_id:{token}", self._NEVER) > self._NEVER
            }
            usages.append(reply["usage"])
        cached = (usages[0].get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return Reply(found, min(usage["prompt_tokens"] for usage in usages), cached)


class Sglang(_OpenAiLike):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        if client.served_name:
            raise ModelError(f"{client.name} scores only with its base model. Merge an adapter, and leave out the #.")

    def ask(self, prompt: Tokens, candidates: Tokens) -> Reply:
        body = {"query": prompt[:-1], "items": [prompt[-1:]], "label_token_ids": candidates, "apply_softmax": True}
        reply = self.client.call("/v1/score", {"model": self.model, **body})
        return Reply(_logs(zip(candidates, reply["scores"][0], strict=True)), reply["usage"]["prompt_tokens"])


class LlamaCpp(Engine):
    _LIFT = 100  # added to each candidate's logit, which puts them on top and keeps their ratios
    _DECOY_LIFT = 35  # more, for a token that must be the one drawn

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.concurrency = min(client.call("/props")["total_slots"], MOST_CONNECTIONS)
        self._decoy = self.tokenize("a")[-1]

    def tokenize(self, text: str) -> list[int]:
        return self.client.call("/tokenize", {"content": text, "add_special": False})["tokens"]

    def ask(self, prompt: Tokens, candidates: Tokens) -> Reply:
        extra = dict.fromkeys(candidates, 0)
        reply = self._complete(prompt, extra)
        if not reply.get("completion_probabilities"):  # it gives none after drawing a token that is part of a character
            extra[self._decoy] = self._DECOY_LIFT
            reply = self._complete(prompt, extra)
        logs = _logs((one["id"], one["prob"]) for one in reply["completion_probabilities"][0]["top_probs"])
        read = 0 if reply["truncated"] else reply["tokens_evaluated"]
        by_token = {token: logs[token] - extra[token] for token in candidates if token in logs}
        return Reply(by_token, read, reply.get("timings", {}).get("cache_n", 0))

    def _complete(self, prompt: Tokens, extra: dict[int, int]) -> Any:
        body = {
            "prompt": prompt,
            "n_predict": 1,
            "logit_bias": [[token, self._LIFT + more] for token, more in extra.items()],
            "samplers": ["top_k", "temperature"],
            "top_k": len(extra),
            "temperature": 1,
            "n_probs": len(extra),
            "post_sampling_probs": True,
            "cache_prompt": True,
            "response_fields": ["completion_probabilities", "truncated", "tokens_evaluated", "timings"],
        }
        return self.client.call("/completion", body)


def _logs(probabilities: Iterable[tuple[int, float]]) -> dict[int, float]:
    """A probability of 0 is how these engines say that they have none."""
    return {token: math.log(probability) for token, probability in probabilities if probability}


ENGINES: dict[str, type[Engine]] = {"vllm": Vllm, "sglang": Sglang, "llama.cpp": LlamaCpp}
