"""transformers, used in the two usual ways."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.utils import logging

from nimble_evaluation.speed.peers.protocol import LeftOut, Logits, Run
from nimble_evaluation.speed.sequences import Plan, Read


def load_model(weights: Path, device: str, dtype: str) -> Any:
    had_bar = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # it would draw over the caller's
    try:
        model: Any = AutoModelForCausalLM.from_pretrained(weights, dtype=getattr(torch, dtype))
        return model.to(device).eval()
    except torch.OutOfMemoryError as error:
        raise LeftOut("a second copy of the model does not fit in memory") from error
    finally:
        if had_bar:
            logging.enable_progress_bar()


class PromptPerField:
    """Each prompt in full, one after another."""

    shares_prefix = False

    def __init__(self, model: Any) -> None:
        self._model = model

    @contextmanager
    def prepare(self, plan: Plan) -> Iterator[Run]:
        passes = []
        for row, tokens in enumerate(plan.sequences):
            reads = plan.reads_of(row)
            passes.append((list(reads), _Pass(self._model, [tokens], list(reads.values()), first_row=row)))

        def run() -> Logits:
            with _running():
                found = {i: row for order, step in passes for i, row in zip(order, step(use_cache=False), strict=True)}
                return [found[i].tolist() for i in range(len(found))]

        yield run


class CachedPrefix:
    """The shared prefix once, then all fields as one right-padded batch on forks of its cache."""

    shares_prefix = True

    def __init__(self, model: Any) -> None:
        self._model = model
        self._keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    @contextmanager
    def prepare(self, plan: Plan) -> Iterator[Run]:
        model = self._model
        # With nothing to fork, one pass is quicker than two.
        shared = plan.shared if len(plan.sequences) > 1 else 0
        prefix = torch.tensor([plan.sequences[0][:shared]], dtype=torch.long, device=model.device)
        forks = torch.zeros(len(plan.sequences), dtype=torch.long, device=model.device)
        fields = _Pass(model, [tokens[shared:] for tokens in plan.sequences], plan.reads, first_position=shared)

        def run() -> Logits:
            with _running():
                if not shared:
                    return [row.tolist() for row in fields(use_cache=False)]
                cache: Any = DynamicCache(config=model.config)
                options = {self._keyword: cache, "use_cache": True}
                model.base_model(input_ids=prefix, **options)
                if cache.get_seq_length() != shared:
                    raise LeftOut("this model keeps no cache that can be forked")
                cache.reorder_cache(forks)  # recurrent layers have no batch_repeat_interleave
                return [row.tolist() for row in fields(**options)]

        yield run


class _Pass:
    """One forward pass whose output head sees only the positions that are read."""

    def __init__(
        self,
        model: Any,
        rows: Sequence[tuple[int, ...]],
        reads: Sequence[Read],
        *,
        first_row: int = 0,
        first_position: int = 0,
    ) -> None:
        self._model = model
        width = max(map(len, rows))
        # Padding comes after every real token, so causality hides it and no mask is needed.
        self._tokens = torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=model.device)
        self._rows = torch.tensor([read.sequence - first_row for read in reads], device=model.device)
        self._columns = torch.tensor([read.position - first_position for read in reads], device=model.device)
        self._candidates = [torch.tensor(read.candidates, device=model.device) for read in reads]

    def __call__(self, **options: Any) -> list[torch.Tensor]:
        # `logits_to_keep` takes the same positions from every row. A hook takes each row's own,
        # and still leaves the family's scaling or capping of logits in place.
        with self._model.get_output_embeddings().register_forward_pre_hook(self._keep_reads):
            logits = self._model(input_ids=self._tokens, **options).logits[0]  # [reads, V]
        return [row[candidates] for row, candidates in zip(logits, self._candidates, strict=True)]

    def _keep_reads(self, _: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return inputs[0][self._rows, self._columns][None]  # [B, T, D] -> [1, reads, D]


@contextmanager
def _running() -> Iterator[None]:
    try:
        with torch.inference_mode():
            yield
    except torch.OutOfMemoryError as error:
        raise LeftOut("it ran out of memory") from error
