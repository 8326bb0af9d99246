"""The public scorer: a text and a schema in, typed answers with probabilities out."""

import copy
import hashlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from numbers import Integral
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from nimble_core.backend import BackendOptions, Reading, batch_tokens, open_backend
from nimble_core.checkpoint import CALIBRATION, CASCADE, DEFAULT_MODEL, open_checkpoint
from nimble_core.combining import combine
from nimble_core.compiled import Asked, Compiled
from nimble_core.compilers import compile_schema
from nimble_core.decisions import decide
from nimble_core.errors import InputError, SchemaError
from nimble_core.evidence import sentence_count
from nimble_core.questions import Question
from nimble_core.requests import Request, answer_request, make_request
from nimble_core.schema import AnySchema, parse_schema
from nimble_core.settings import byte_count, positive_whole, prompt_format, temperature_for, token_limit
from nimble_core.texts import Text
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout, Tokens, common_length
from nimble_core.typed import Decision, as_decision

if TYPE_CHECKING:
    from pydantic import BaseModel

    from nimble_core.calibration.applying import Calibrator
    from nimble_core.calibration.cascade_file import Cascade

Result = dict[str, Any]

MODES = ("parallel", "cached_serial", "independent")
DEFAULT_CACHE_BYTES = 512 * 2**20

BATCH_TEXTS = 256  # the most that `score_many` reads ahead


class Asking(TypedDict, total=False):
    """The options that a scorer has, and that one call may change. None changes nothing."""

    policy: str | None
    orders: int | None
    evidence: bool | int | None
    truncate: bool | None


@dataclass(frozen=True, slots=True)
class Prompt:
    """One readout: the logits of `candidate_ids` after `token_ids`."""

    field: str
    token_ids: Tokens
    candidate_ids: Tokens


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
        calibrated: bool = True,
        allow_uncalibrated: bool = False,
        max_gpu_memory: str | float | None = None,
        **asking: Unpack[Asking],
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
        self.truncate, self.evidence = False, 0
        self.cascade: Cascade | None = None
        self.later: tuple[ParallelScorer, ...] = ()  # the models of a cascade after this one
        self._change(**asking)
        self.tokenizer = tokenizer = Tokenizer(self.checkpoint.tokenizer)
        self.backend = open_backend(self.checkpoint, options)
        limit = self.max_input_tokens  # not through self, or a cycle would keep the weights alive
        own = self.form
        self._compiled = lru_cache(32)(
            lambda questions, policy, orders: compile_schema(
                tokenizer, replace(own, policy=policy, orders=orders), questions, limit
            )
        )
        self.calibration: Calibrator | None = None
        if calibrated and (self.checkpoint.folder / CALIBRATION).exists():
            from nimble_core.calibration import applying

            self.calibration = applying.open_calibrator(self, own_temperature=temperature is not None)
        if calibrated and (self.checkpoint.folder / CASCADE).exists():
            from nimble_core.calibration.cascade_file import read_cascade, stage_folder

            self.cascade = read_cascade(self.checkpoint.folder)
            shared: dict[str, Any] = {"backend": backend, "dtype": dtype, "max_gpu_memory": max_gpu_memory, **asking}
            shared |= {"max_input_tokens": max_input_tokens, "cache_bytes": cache_bytes}
            folders = (stage_folder(self.checkpoint.folder, place) for place in range(1, len(self.cascade.stages)))
            self.later = tuple(ParallelScorer(folder, **shared) for folder in folders)

    def asking(self, **asking: Unpack[Asking]) -> Self:
        """Return a scorer with these options, on the same model and cache."""
        other = copy.copy(self)
        other._change(**asking)
        other.later = tuple(stage.asking(**asking) for stage in self.later)
        return other

    def score(
        self,
        text: Text,
        schema: AnySchema | None = None,
        mode: str | None = None,
        field_batch_size: int | None = None,
        **asking: Unpack[Asking],
    ) -> Result:
        """Answer every question about one text.

        Mode `parallel` computes all fields together, or `field_batch_size` at a time. `cached_serial` takes them one
        by one. `independent` computes each whole prompt from nothing: the slow way, against which to check the others.
        """
        if asking:
            return self.asking(**asking).score(text, schema, mode, field_batch_size)
        started = time.perf_counter()
        mode = "parallel" if mode is None else mode
        if mode not in MODES:
            raise InputError(f"mode must be one of {', '.join(MODES)}, not {mode!r}.")
        size = None if field_batch_size is None else positive_whole(field_batch_size, "field_batch_size")
        if self.cascade:
            if "error" in (result := next(self.score_many([text], schema))):
                raise InputError(result["error"])
            return result
        compiled = self._compile(schema)
        request = make_request(compiled, text, self.truncate, self.evidence, reuse_text=True)
        fields = [*request.readouts, *request.shortened]
        if mode == "independent":
            calls = [[readout] for readout in chain(*fields)]
        else:
            size = 1 if mode == "cached_serial" else size or len(fields)
            calls = [list(chain(*fields[start : start + size])) for start in range(0, len(fields), size)]
        readings = [reading for call in calls for reading in self.backend.read(call, cache=mode != "independent")]
        return self._result(compiled, request, readings, mode, time.perf_counter() - started)

    def score_many(
        self, texts: Iterable[Text], schema: AnySchema | None = None, **asking: Unpack[Asking]
    ) -> Iterator[Result]:
        """Yield a result for each text, in order, or `{"error": message}` for a bad one.

        Texts are drawn as results are consumed, enough at a time to fill a pass, so `texts` may be endless.
        """
        if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
            raise InputError("score_many takes a list or other iterable of texts. For one text, use score.")
        scorer = self.asking(**asking)
        if scorer.cascade:
            from nimble_core.calibration.escalating import Escalation

            stages, cascade = [scorer, *scorer.later], scorer.cascade
            scorer.cascade, scorer.later = None, ()  # this copy is now the first model alone
            return Escalation(cascade, stages, self.questions(schema)).stream(texts)
        return scorer._stream(iter(texts), scorer._compile(schema))

    def decide[T: BaseModel](self, text: Text, model: type[T], **asking: Unpack[Asking]) -> Decision[T]:
        """Answer the fields of a Pydantic model, and return an instance of it with its probabilities."""
        if not hasattr(model, "model_validate_json"):
            raise InputError("decide takes the class of a Pydantic model. For any other schema, use score.")
        return as_decision(model, self.score(text, model, **asking))

    def score_frame(self, column: Any, schema: AnySchema | None = None, **asking: Unpack[Asking]) -> Any:
        """Answer a pandas or polars column. Return a frame of that library, with a row for each of its rows."""
        from nimble_core.tables.frames import score_column

        return score_column(self.asking(**asking), column, schema)

    def prompts(self, text: Text, schema: AnySchema | None = None, **asking: Unpack[Asking]) -> list[Prompt]:
        """Return every readout that `score` would make for the whole text, field by field."""
        self._refuse_encoder("prompts")
        scorer = self.asking(**asking)
        compiled = scorer._compile(schema)
        by_part = zip(compiled.fields, make_request(compiled, text, scorer.truncate).readouts, strict=True)
        return [Prompt(field.question.field, one.tokens, one.candidates) for field, own in by_part for one in own]

    def read(self, prompts: Iterable[Prompt]) -> list[list[float]]:
        """Return the raw candidate logits of each prompt."""
        self._refuse_encoder("read")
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

    def questions(self, schema: AnySchema | None = None) -> tuple[Question, ...]:
        """Check a schema, or take the checkpoint's own, and return its questions."""
        if schema is None and self.checkpoint.contract.schema is None:
            raise SchemaError(f"Model {self.model!r} holds no schema of its own. Give one.")
        return parse_schema(self.checkpoint.contract.schema if schema is None else schema)

    def field_names(self, schema: AnySchema | None = None) -> list[str]:
        return list(self._compile(schema).parts)

    @property
    def notes(self) -> list[str]:
        """The keys of a field's result that say whether to act on it, and why it is what it is."""
        notes = self.calibration.stored.goals.notes if self.calibration else []
        return notes + ["accepted", "answered_by"] * bool(self.cascade) + ["evidence"] * bool(self.evidence)

    def compile(self, questions: tuple[Question, ...]) -> Compiled:
        return self._compiled(questions, self.form.policy, self.form.orders)

    def fingerprint(self, schema: AnySchema | None = None) -> str:
        """Return a digest of everything but the text that decides an answer."""
        model = (self.checkpoint.stamp(), self.backend.name, self.backend.dtype)
        applied = self.calibration is not None and self.calibration.fault is None
        later = [stage.fingerprint(schema or self.checkpoint.contract.schema) for stage in self.later]
        options = (self.form, self.max_input_tokens, self.temperature, self.truncate, self.evidence, applied)
        return hashlib.sha256(ascii((model, options, self.questions(schema), later)).encode()).hexdigest()

    def clear_cache(self) -> None:
        """Forget every cached prefix."""
        for stage in (self, *self.later):
            stage.backend.clear_cache()

    def _compile(self, schema: AnySchema | None) -> Compiled:
        return self.compile(self.questions(schema))

    def _change(
        self,
        policy: str | None = None,
        orders: int | None = None,
        evidence: bool | int | None = None,
        truncate: bool | None = None,
    ) -> None:
        if policy is not None:
            self.form = replace(self.form, policy=policy)
        if orders is not None:
            self.form = replace(self.form, orders=orders)
        self.evidence = self.evidence if evidence is None else sentence_count(evidence)
        self.truncate = self.truncate if truncate is None else truncate

    def _refuse_encoder(self, method: str) -> None:
        if self.form.is_encoder:
            raise InputError(f"{method} is for language models: an encoder has no candidate tokens. Use score.")

    def _ids(self, values: Sequence[int], what: str) -> Tokens:
        size = self.checkpoint.vocabulary or math.inf
        kinds = set(map(type, values))
        if not kinds or not all(issubclass(k, Integral) for k in kinds) or not 0 <= min(values) <= max(values) < size:
            raise InputError(f"{what} must hold one or more whole numbers from 0 to {size - 1}.")
        return tuple(map(int, values))

    def _stream(self, texts: Iterator[Text], compiled: Compiled) -> Iterator[Result]:
        budget = batch_tokens(self.backend)
        while True:
            started = time.perf_counter()
            batch: list[Request | Result] = []
            tokens = 0
            for text in islice(texts, BATCH_TEXTS):
                try:
                    request = make_request(compiled, text, self.truncate, self.evidence, reuse_text=False)
                except InputError as error:
                    batch.append({"error": str(error)})
                    continue
                batch.append(request)
                tokens += request.tokens
                if tokens >= budget:
                    break
            if not batch:
                return
            yield from self._score_batch(compiled, batch, started)

    def _score_batch(self, compiled: Compiled, batch: list[Request | Result], started: float) -> list[Result]:
        asked = [item.all_readouts() if isinstance(item, Request) else [] for item in batch]
        readings = iter(self.backend.read(list(chain(*asked))))
        seconds = (time.perf_counter() - started) / len(batch)
        return [
            self._result(compiled, item, list(islice(readings, len(own))), "parallel", seconds)
            if isinstance(item, Request)
            else item
            for item, own in zip(batch, asked, strict=True)
        ]

    def _result(
        self, compiled: Compiled, request: Request, readings: list[Reading], mode: str, seconds: float
    ) -> Result:
        calibration, cut = self.calibration, request.body.uncut is not None
        verdict = calibration.gate.judge(request.string, cut) if calibration else None

        def answers(logits: list[list[float]]) -> dict[str, Result]:
            if calibration and verdict:
                return calibration.answers(compiled, logits, verdict.doubt)
            parts = zip(compiled.fields, logits, strict=True)
            return combine(compiled, [decide(field.question, own, self.temperature) for field, own in parts])

        fields = answer_request(compiled, request, (one.logits for one in readings), answers, self.evidence)
        for field, own in zip(compiled.fields, request.readouts, strict=True):
            if field.question.part_of is None:
                fields[field.question.name] |= self._prompt_facts(field, own)
        computed, cached = sum(one.computed_tokens for one in readings), sum(one.cached_tokens for one in readings)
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
                "prompt_tokens": max(sum(map(len, request.all_readouts())), computed + cached),
                "computed_tokens": computed,
                "cached_tokens": cached,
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

    def _prompt_facts(self, field: Asked, readouts: list[Readout]) -> Result:
        return field.facts()
