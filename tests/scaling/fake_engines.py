"""Stand-ins for vLLM 0.36 and SGLang 1.0, on a real model. They take only the fields that those engines define."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import Literal

import torch
from oracle import load_plain
from pydantic import BaseModel, Field
from transformers import AutoTokenizer


class Tokenize(BaseModel, extra="forbid", strict=True):
    model: str
    prompt: str
    add_special_tokens: bool = True


class Completion(BaseModel, extra="forbid", strict=True):
    model: str
    prompt: list[int]
    max_tokens: Literal[1]
    temperature: float
    logprobs: int
    logprob_token_ids: list[int] = Field(max_length=128)
    return_tokens_as_token_ids: Literal[True]


class Score(BaseModel, extra="forbid", strict=True):
    model: str
    query: list[int]
    items: list[list[int]] = Field(max_length=1)
    label_token_ids: list[int]
    apply_softmax: Literal[True]


@contextmanager
def fake_engine(folder):
    """Yields its state. `statuses` are sent before any answer, and `spoil` may change each reply."""
    model, tokenizer, lock = load_plain(folder), AutoTokenizer.from_pretrained(folder), threading.Lock()
    state = SimpleNamespace(statuses=[], spoil=lambda reply: None, key=None, models=["m"], ports=set(), calls=0)

    def log_probabilities(tokens):
        with lock, torch.no_grad():
            return model(torch.tensor([tokens])).logits[0, -1].log_softmax(0).tolist()

    def answer(path, body):
        if path == "/v1/models":
            return {"data": [{"id": name} for name in state.models]}
        if path == "/tokenize":
            asked = Tokenize.model_validate_json(body)
            return {"tokens": tokenizer.encode(asked.prompt, add_special_tokens=asked.add_special_tokens)}
        if path == "/v1/completions":
            asked = Completion.model_validate_json(body)
            row = log_probabilities(asked.prompt)
            top = {f"token_id:{token}": row[token] for token in [row.index(max(row)), *asked.logprob_token_ids]}
            return {"choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": {"prompt_tokens": len(asked.prompt)}}
        asked = Score.model_validate_json(body)
        row = log_probabilities(tokens := asked.query + asked.items[0])
        weights = [math.exp(row[token]) for token in asked.label_token_ids]
        return {"scores": [[weight / sum(weights) for weight in weights]], "usage": {"prompt_tokens": len(tokens)}}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            reply = answer(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            state.spoil(reply)
            state.ports.add(self.client_address[1])
            state.calls += 1
            refused = state.key and self.headers["authorization"] != f"Bearer {state.key}"
            self.send_response(401 if refused else state.statuses.pop() if state.statuses else 200)
            self.send_header("content-length", str(len(content := json.dumps(reply).encode())))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()
