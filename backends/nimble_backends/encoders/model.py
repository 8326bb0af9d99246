"""An encoder as two differentiable functions: passages to vectors, and pairs to logits."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from nimble_backends.encoders.bert import PackedBert, is_packable
from nimble_core.backend import Between
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError, first_line
from nimble_core.layouts import PromptFormat
from nimble_core.tree import Passage, Statement, Tokens

_PASS_TOKENS = {"cpu": 1024, "cuda": 32_768}


class EncoderModel:
    def __init__(
        self, checkpoint: Checkpoint, form: PromptFormat, device: torch.device, dtype: torch.dtype, frozen: bool = True
    ) -> None:
        """Unless it is `frozen`, `module` can be trained, and gets a new head if it needs one."""
        self.form, self.device = form, device
        self.module = _load(checkpoint, form, dtype, frozen).to(device).eval().requires_grad_(not frozen)
        config = self.module.config
        self._entailment = _entailment(config)
        self._packed = PackedBert(self.module.base_model, frozen) if is_packable(config) else None
        self._pass_tokens = _PASS_TOKENS[device.type] if frozen else 8 * _PASS_TOKENS[device.type]

    def vectors(self, statements: Sequence[Statement], on_pass: Between = int) -> Tensor:
        """Return unit vectors [N, D] in float32. A statement of several passages is pooled over them all."""
        passages = list(chain(*statements))
        sums = self._in_passes([one.tokens for one in passages], [one.pooled for one in passages], self._pool, on_pass)
        if len(passages) > len(statements):
            sums = torch.stack([own.sum(0) for own in sums.split(list(map(len, statements)))])
        return F.normalize(sums)

    def similarity(self, texts: Tensor, statements: Tensor) -> Tensor:
        """Return the logits [texts, statements] of vectors."""
        return (texts @ statements.T - self.form.neutral_cosine) * self.form.scale

    def entailment(self, pairs: Sequence[tuple[Tokens, Passage]], on_pass: Between = int) -> Tensor:
        """Return the log-odds [N] that each text bears its passage out."""
        joined, firsts = [text + passage.tokens for text, passage in pairs], [len(text) for text, _ in pairs]
        logits = self._in_passes(joined, firsts, self._classify, on_pass)
        if logits.shape[1] == 1:
            return logits[:, 0]
        others = [label for label in range(logits.shape[1]) if label != self._entailment]
        return logits[:, self._entailment] - logits[:, others].logsumexp(1)

    def _in_passes(
        self,
        sequences: list[Tokens],
        counts: list[int],
        compute: Callable[[list[Tokens], list[int]], Tensor],
        on_pass: Between,
    ) -> Tensor:
        """Run sequences of about one length together, and return their rows in the order given."""
        if len(sequences) == 1:
            return compute(sequences, counts)
        order = sorted(range(len(sequences)), key=lambda place: len(sequences[place]))
        rows, left = [], sum(map(len, sequences))
        for places in self._passes(order, sequences):
            rows.append(compute([sequences[place] for place in places], [counts[place] for place in places]))
            if left := left - sum(len(sequences[place]) for place in places):
                on_pass(left)
        return torch.cat(rows)[torch.tensor(order).argsort()]

    def _passes(self, order: list[int], sequences: list[Tokens]) -> Iterator[list[int]]:
        places: list[int] = []
        size = 0
        for place in order:
            length = len(sequences[place])
            size = size + length if self._packed else (len(places) + 1) * length
            if places and (size > self._pass_tokens or not (self._packed or length < 2 * len(sequences[places[0]]))):
                yield places
                places, size = [], length
            places.append(place)
        yield places

    def _pool(self, sequences: list[Tokens], pooled: list[int]) -> Tensor:
        lengths = list(map(len, sequences))
        if self._packed:
            states = self._packed(sequences, lengths)
        else:
            inputs = self._padded(sequences, lengths)
            states = self.module(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
        counts = [1] * len(pooled) if self.form.pooling == "cls" else pooled
        if len(counts) == 1:
            return states[: counts[0]].sum(0, keepdim=True, dtype=torch.float32)
        starts = accumulate(lengths, initial=0)
        rows = np.concatenate([np.arange(start, start + count) for start, count in zip(starts, counts, strict=False)])
        bags = (torch.as_tensor(part, device=self.device) for part in (rows, [*accumulate(counts[:-1], initial=0)]))
        return F.embedding_bag(next(bags), states.float(), next(bags), mode="sum")

    def _classify(self, sequences: list[Tokens], firsts: list[int]) -> Tensor:
        if not self._packed:
            return self.module(**self._padded(sequences, firsts)).logits.float()
        starts = self._packed(sequences, firsts)[[*accumulate(map(len, sequences[:-1]), initial=0)], None]  # [N, 1, D]
        pooler = self.module.base_model.pooler
        return self.module.classifier(starts if pooler is None else pooler(starts)).float()

    def _padded(self, sequences: list[Tokens], firsts: list[int]) -> dict[str, Tensor]:
        config = self.module.config
        tokens = pad_sequence(list(map(torch.tensor, sequences)), True, config.pad_token_id or 0)
        places = torch.arange(tokens.shape[1])
        inputs = {"input_ids": tokens, "attention_mask": places < torch.tensor(list(map(len, sequences)))[:, None]}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = places >= torch.tensor(firsts)[:, None]
        return {name: tensor.to(self.device, torch.int64) for name, tensor in inputs.items()}


def _entailment(config: Any) -> int | None:
    """Return the label that says that a statement holds. A head with one output is taken to say just that."""
    labels = {str(label).lower(): int(index) for index, label in config.id2label.items()}
    return 0 if len(labels) == 1 else next((labels[label] for label in labels if label.startswith("entail")), None)


def _load(checkpoint: Checkpoint, form: PromptFormat, dtype: torch.dtype, frozen: bool) -> Any:
    options: dict[str, Any] = {"dtype": dtype, "trust_remote_code": False, "use_safetensors": True}
    try:
        config = AutoConfig.from_pretrained(checkpoint.weights, trust_remote_code=False)
        has_head = "ForSequenceClassification" in str(config.architectures) and _entailment(config) is not None
        if form.layout == "cross" and not has_head:
            if frozen:
                raise ModelError(
                    f"Model {checkpoint.name!r} has neither sentence vectors nor an entailment label, so it cannot "
                    "answer questions yet. Train it with `nimble train`."
                )
            config.id2label, config.label2id = {0: "entailment"}, {"entailment": 0}
            options["ignore_mismatched_sizes"] = True
        kind = AutoModelForSequenceClassification if form.layout == "cross" else AutoModel
        module, found = kind.from_pretrained(checkpoint.weights, config=config, output_loading_info=True, **options)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"Cannot load model {checkpoint.name!r}: {first_line(error)}") from error
    new = ("pooler", "classif", "head.") if form.layout == "vectors" or not has_head else ()
    for name in (name for name in found["missing_keys"] if not any(word in name for word in new)):
        raise ModelError(f"The weights of model {checkpoint.name!r} lack {name}.")
    if hasattr(config, "use_cache"):
        module.config.use_cache = False
    return module
