"""mlx-lm, with one prompt per field."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map_with_path
from mlx_lm.utils import load_model

from nimble_evaluation.speed.peers.protocol import LeftOut, Logits, Run
from nimble_evaluation.speed.sequences import Plan


class MlxLm:
    shares_prefix = False

    def __init__(self, weights: Path, dtype: str) -> None:
        model: Any = load_model(weights, lazy=True)[0]
        wanted = getattr(model, "cast_predicate", lambda _: True)

        def cast(path: str, array: mx.array) -> mx.array:
            return (
                array.astype(getattr(mx, dtype)) if wanted(path) and mx.issubdtype(array.dtype, mx.floating) else array
            )

        model.update(tree_map_with_path(cast, model.parameters()))
        mx.eval(model.parameters())
        # Body and head are called apart, as the whole model would compute logits at every position.
        text_model = getattr(model, "language_model", model)
        try:
            self._body = text_model.model
            self._head = text_model.lm_head if "lm_head" in text_model else self._body.embed_tokens.as_linear
        except AttributeError as error:
            raise LeftOut("the model's output head cannot be called by itself") from error

    @contextmanager
    def prepare(self, plan: Plan) -> Iterator[Run]:
        passes = []
        for row, tokens in enumerate(plan.sequences):
            reads = plan.reads_of(row)
            positions = mx.array([read.position for read in reads.values()])
            passes.append((mx.array([tokens]), positions, {i: mx.array(read.candidates) for i, read in reads.items()}))

        def run() -> Logits:
            found: dict[int, Any] = {}
            for tokens, positions, candidates in passes:
                logits = self._head(self._body(tokens)[0, positions])  # [reads, V]
                picked = {i: logits[row, ids] for row, (i, ids) in enumerate(candidates.items())}
                mx.async_eval(picked)  # the next prompt's graph is built while this one runs
                found |= picked
            return [found[i].tolist() for i in range(len(found))]

        yield run
