"""The public scorer: a text and a schema in, typed answers with probabilities out."""

import hashlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from numbers import Integral
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from nimble_core.backend import BackendOptions, Reading, batch_tokens, open_backend
from nimble_core.checkpoint import CALIBRATION, DEFAULT_MODEL, open_checkpoint
from nimble_core.codes import choice_logits
from nimble_core.decisions import decide
from nimble_core.errors import InputError, SchemaError
from nimble_core.prompts import Body, CompiledSchema, Field
from nimble_core.schema import Question, Schema, parse_schema
from nimble_core.settings import byte_count, positive_whole, prompt_format, temperature_for, token_limit
from nimble_core.texts import Text, as_string
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout, Tokens, common_length

if TYPE_CHECKING:
    from nimble_core.calibration.applying import Calibrator

Result = dict[str, Any]

MODES = ("parallel", "cached_serial", "independent")
DEFAULT_CACHE_BYTES = 512 * 2**20

_BATCH_TEXTS = 256  # the most that `score_many` reads ahead


@dataclass(frozen=True, slots=True)
class Prompt:
    """One readout: the logits of `candidate_ids` after `token_ids`."""

    field: str
    token_ids: Tokens
    candidate_ids: Tokens


@dataclass(frozen=True, slots=True)
class _Request:
    text: Text
    body: Body
    readouts: list[list[Readout]]  # by field


class ParallelScorer:
    """Answers a schema's questions about texts. One scorer may be called from several threads."""

    def __init__(
        self,
        model_path: str | PathLike[str] | None = None,
        model_id: str | None = None,
        revision: str | None = None,
        max_input_tokens: int | None = None,
        temperature: float | None = None,
        backend: str = "auto",
        dtype: str = "auto",
        codes: str | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        *,
        base: str | PathLike[str] | None = None,
        layout: str | None = None,
        truncate: bool = False,
        calibrated: bool = True,
        allow_uncalibrated: bool = False,
        max_gpu_memory: str | float | None = None,
    ) -> None:
        """Load a model from a folder or the hub. docs/scoring.md describes each option."""
        options = BackendOptions(backend, dtype, cache_bytes, byte_count(max_gpu_memory, "max_gpu_memory"))
        model = (model_id or DEFAULT_MODEL) if model_path is None else fspath(model_path)
        self.checkpoint = open_checkpoint(model, revision, base=None if base is None else fspath(base))
        contract = self.checkpoint.contract
        self.model = model_id or self.checkpoint.name
        self.form = prompt_format(contract, layout, codes)
        self.max_input_tokens = token_limit(self.checkpoint, max_input_tokens)
        self.temperature = temperature_for(contract, temperature, allow_uncalibrated)
        self.truncate = truncate
        self.tokenizer = tokenizer = Tokenizer(self.checkpoint.tokenizer)
        self.backend = open_backend(self.checkpoint, options)
        form, limit = self.form, self.max_input_tokens  # not through self, or a cycle would keep the weights alive
        self._compiled = lru_cache(32)(lambda questions: CompiledSchema(tokenizer, form, questions, limit))
        self.calibration: Calibrator | None = None
        if calibrated and (self.checkpoint.folder / CALIBRATION).exists():
            from nimble_core.calibration import applying

            self.calibration = applying.Calibrator(self, own_temperature=temperature is not None)

    def score(
        self, text: Text, schema: Schema | None = None, mode: str | None = None, field_batch_size: int | None = None
    ) -> Result:
        """Answer every question about one text.

        Mode `parallel` computes all fields together, or `field_batch_size` at a time. `cached_serial` takes them one
        by one. `independent` computes each whole prompt from nothing: the slow way, against which to check the others.
        """
        started = time.perf_counter()
        mode = "parallel" if mode is None else mode
        if mode not in MODES:
            raise InputError(f"mode must be one of {', '.join(MODES)}, not {mode!r}.")
        size = None if field_batch_size is None else positive_whole(field_batch_size, "field_batch_size")
        compiled = self._compile(schema)
        request = self._request(text, compiled, reuse_text=True)
        fields = request.readouts
        if mode == "independent":
            calls = [[readout] for readout in chain(*fields)]
        else:
            size = 1 if mode == "cached_serial" else size or len(fields)
            calls = [list(chain(*fields[start : start + size])) for start in range(0, len(fields), size)]
        readings = [reading for call in calls for reading in self.backend.read(call, cache=mode != "independent")]
        return self._result(compiled, request, readings, mode, time.perf_counter() - started)

    def score_many(self, texts: Iterable[Text], schema: Schema | None = None) -> Iterator[Result]:
        """Yield a result for each text, in order, or `{"error": message}` for a bad one.

        Texts are drawn as results are consumed, enough at a time to fill a pass, so `texts` may be endless.
        """
        if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
            raise InputError("score_many takes a list or other iterable of texts. For one text, use score.")
        return self._stream(iter(texts), self._compile(schema))

    def prompts(self, text: Text, schema: Schema | None = None) -> list[Prompt]:
        """Return every readout that `score` would make, field by field."""
        compiled = self._compile(schema)
        by_field = zip(compiled.fields, self._request(text, compiled, reuse_text=True).readouts, strict=True)
        return [Prompt(field.question.name, one.tokens, one.candidates) for field, own in by_field for one in own]

    def read(self, prompts: Iterable[Prompt]) -> list[list[float]]:
        """Return the raw candidate logits of each prompt."""
        pairs = [(self._ids(p.token_ids, "token_ids"), self._ids(p.candidate_ids, "candidate_ids")) for p in prompts]
        if not pairs:
            return []
        sequences = [tokens for tokens, _ in pairs]
        if (longest := max(map(len, sequences))) > self.max_input_tokens:
            raise InputError(f"A prompt has {longest} tokens; the limit is {self.max_input_tokens}.")
        first = min(sequences)
        opening = first[: min(common_length(first, max(sequences)), len(first) - 1)]
        readouts = [Readout((opening, tokens[len(opening) :]), candidates, reusable=1) for tokens, candidates in pairs]
        return [reading.logits for reading in self.backend.read(readouts)]

    def questions(self, schema: Schema | None = None) -> tuple[Question, ...]:
        """Check a schema, or take the checkpoint's own, and return its questions."""
        if schema is None and self.checkpoint.contract.schema is None:
            raise SchemaError(f"Model {self.model!r} holds no schema of its own. Give one.")
        return parse_schema(self.checkpoint.contract.schema if schema is None else schema)

    def field_names(self, schema: Schema | None = None) -> list[str]:
        return [field.question.name for field in self._compile(schema).fields]

    @property
    def notes(self) -> list[str]:
        """The keys of a field's result that say whether to act on it, if the calibration gives them."""
        return self.calibration.stored.goals.notes if self.calibration else []

    def compile(self, questions: tuple[Question, ...]) -> CompiledSchema:
        return self._compiled(questions)

    def fingerprint(self, schema: Schema | None = None) -> str:
        """Return a digest of everything but the text that decides an answer."""
        model = (self.checkpoint.stamp(), self.backend.name, self.backend.dtype)
        applied = self.calibration is not None and self.calibration.fault is None
        options = (self.form, self.max_input_tokens, self.temperature, self.truncate, applied)
        return hashlib.sha256(ascii((model, options, self.questions(schema))).encode()).hexdigest()

    def clear_cache(self) -> None:
        """Forget every cached prefix."""
        self.backend.clear_cache()

    def _compile(self, schema: Schema | None) -> CompiledSchema:
        return self._compiled(self.questions(schema))

    def _request(self, text: Text, compiled: CompiledSchema, reuse_text: bool) -> _Request:
        body = compiled.body(as_string(text), self.truncate)
        return _Request(text, body, compiled.readouts(body, reuse_text=reuse_text))

    def _ids(self, values: Sequence[int], what: str) -> Tokens:
        size = self.checkpoint.vocabulary or math.inf
        kinds = set(map(type, values))
        if not kinds or not all(issubclass(k, Integral) for k in kinds) or not 0 <= min(values) <= max(values) < size:
            raise InputError(f"{what} must hold one or more whole numbers from 0 to {size - 1}.")
        return tuple(map(int, values))

    def _stream(self, texts: Iterator[Text], compiled: CompiledSchema) -> Iterator[Result]:
        budget = batch_tokens(self.backend)
        endings = sum(len(field.ending) + len(field.forks) for field in compiled.fields)
        while True:
            started = time.perf_counter()
            batch: list[_Request | Result] = []
            tokens = 0
            for text in islice(texts, _BATCH_TEXTS):
                try:
                    request = self._request(text, compiled, reuse_text=False)
                except InputError as error:
                    batch.append({"error": str(error)})
                    continue
                batch.append(request)
                tokens += len(request.body.tokens) + endings
                if tokens >= budget:
                    break
            if not batch:
                return
            yield from self._score_batch(compiled, batch, started)

    def _score_batch(self, compiled: CompiledSchema, batch: list[_Request | Result], started: float) -> list[Result]:
        requests = [item for item in batch if isinstance(item, _Request)]
        readings = iter(self.backend.read([one for request in requests for one in chain(*request.readouts)]))
        seconds = (time.perf_counter() - started) / len(batch)
        count = sum(len(field.forks) for field in compiled.fields)
        return [
            self._result(compiled, item, list(islice(readings, count)), "parallel", seconds)
            if isinstance(item, _Request)
            else item
            for item in batch
        ]

    def _result(
        self, compiled: CompiledSchema, request: _Request, readings: list[Reading], mode: str, seconds: float
    ) -> Result:
        rows = (reading.logits for reading in readings)
        calibration, cut = self.calibration, request.body.uncut is not None
        verdict = calibration.gate.judge(as_string(request.text), cut) if calibration else None
        fields = {}
        for place, (field, own) in enumerate(zip(compiled.fields, request.readouts, strict=True)):
            question = field.question
            logits = choice_logits(field.forks, list(islice(rows, len(own))), len(question.choices))
            if calibration and verdict:
                answer = calibration.decide(question, compiled.digests[place], logits, verdict.doubt)
            else:
                answer = decide(question, logits, self.temperature)
            fields[question.name] = answer | self._prompt_facts(field, own)
        fitted = all(answer.get("calibration") == "fit" for answer in fields.values())
        result = {
            "model": self.model,
            "revision": self.checkpoint.revision,
            "backend": self.backend.name,
            "temperature": self.temperature,
            "temperature_fitted": fitted or self.temperature == self.checkpoint.contract.temperature,
            "context": request.text,
            "output": {name: answer["value"] for name, answer in fields.items()},
            "fields": fields,
            "metrics": {
                "mode": mode,
                "fields": len(fields),
                "prompt_tokens": sum(map(len, chain(*request.readouts))),
                "computed_tokens": sum(reading.computed_tokens for reading in readings),
                "cached_tokens": sum(reading.cached_tokens for reading in readings),
                "total_seconds": seconds,
            },
        }
        if verdict:
            result["novelty"] = verdict.novelty
        if cut:
            result["truncated"] = {
                "from_tokens": request.body.uncut,
                "to_tokens": compiled.longest_prompt(request.body),
            }
        return result

    def _prompt_facts(self, field: Field, readouts: list[Readout]) -> Result:
        return {
            "candidate_token_ids": list(field.forks[0].candidates) if len(field.forks) == 1 else field.code_tokens(),
            "code_to_choice": {code: c.value for code, c in zip(field.codes, field.question.choices, strict=True)},
        }
