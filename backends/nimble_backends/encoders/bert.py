"""BERT and RoBERTa on packed tokens, with no padding and no mask."""

from collections.abc import Callable, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nimble_backends.torch.linear import EncoderLinear
from nimble_core.encoder_files import POSITIONS_FROM_2
from nimble_core.tree import Tokens

_FAMILIES = ("bert", "roberta", "xlm-roberta")


def is_packable(config: Any) -> bool:
    return (
        config.model_type in _FAMILIES
        and config.hidden_act == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
    )


def _norm(module: nn.LayerNorm) -> Callable[[Tensor], Tensor]:
    """On one short text, calling a module takes as long as its work."""
    fixed = (module.normalized_shape, module.weight, module.bias, module.eps)
    return lambda x: torch.layer_norm(x, *fixed)


class _Layer:
    def __init__(self, layer: Any, heads: int, frozen: bool) -> None:
        def linear(*modules: nn.Linear) -> EncoderLinear:
            if len(modules) == 1:
                return EncoderLinear(modules[0].weight, modules[0].bias, frozen)
            weights, biases = zip(*((one.weight, one.bias) for one in modules), strict=True)
            return EncoderLinear(torch.cat(weights), torch.cat(biases), frozen)

        own = (layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
        self.heads, self.project = heads, [linear(*own)] if frozen else list(map(linear, own))
        self.mix, self.mix_norm = linear(layer.attention.output.dense), _norm(layer.attention.output.LayerNorm)
        self.expand, self.contract = linear(layer.intermediate.dense), linear(layer.output.dense)
        self.norm = _norm(layer.output.LayerNorm)

    def __call__(self, x: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """`runs` gives the count and the length of each run of equally long sequences."""
        projected = self.project[0](x) if len(self.project) == 1 else torch.cat([one(x) for one in self.project], 1)
        mixed = []
        pieces = projected.split([count * length for count, length in runs]) if len(runs) > 1 else [projected]
        for own, (count, length) in zip(pieces, runs, strict=True):
            heads = own.view(count, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)  # [3, count, H, length, d]
            mixed.append(F.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).reshape(count * length, -1))
        x = self.mix_norm(self.mix(torch.cat(mixed) if len(mixed) > 1 else mixed[0], plus=x))
        return self.norm(self.contract(self.expand(x, gelu=True), plus=x))


class PackedBert:
    """With `frozen` it takes the layers out of `base`, and keeps only copies that are laid out for speed."""

    def __init__(self, base: Any, frozen: bool) -> None:
        config, self.norm = base.config, _norm(base.embeddings.LayerNorm)
        self.embeddings = [
            getattr(base.embeddings, f"{kind}_embeddings").weight for kind in ("word", "token_type", "position")
        ]
        self.first_position = 2 * (config.model_type in POSITIONS_FROM_2)
        self.typed = config.type_vocab_size > 1
        self.layers = [_Layer(layer, config.num_attention_heads, frozen) for layer in base.encoder.layer]
        if frozen:
            del base.encoder

    def __call__(self, sequences: Sequence[Tokens], firsts: Sequence[int]) -> Tensor:
        """Return [T, D]. `firsts` counts the tokens of each sequence's first segment. Sort them by length for speed."""
        lengths, tables = np.array([len(sequence) for sequence in sequences]), self.embeddings
        positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        types = (positions >= np.repeat(firsts, lengths)) * self.typed
        indices = np.stack([np.fromiter(chain(*sequences), np.int64), types, positions + self.first_position])
        tokens, segments, places = torch.from_numpy(indices).to(tables[0].device)
        x = self.norm(tables[0][tokens] + tables[1][segments] + tables[2][places])
        runs = [(len(list(run)), length) for length, run in groupby(lengths.tolist())]
        for layer in self.layers:
            x = layer(x, runs)
        return x
