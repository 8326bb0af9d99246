"""A text model built from mlx-lm's layers, run on a batch of branches that fork from one prefix."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx_lm.models import gemma3_text, llama, qwen2, qwen3, qwen3_5
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.cache import ArraysCache

from nimble_backends.families import RECURRENT, SLIDING, Config, Family, head_size, layer_types, rope_frequencies

_CLASSES: dict[str, tuple[Any, Any]] = {
    "llama": (llama.ModelArgs, llama.LlamaModel),
    "qwen2": (qwen2.ModelArgs, qwen2.Qwen2Model),
    "qwen3": (qwen3.ModelArgs, qwen3.Qwen3Model),
    "gemma3_text": (gemma3_text.ModelArgs, gemma3_text.Gemma3Model),
    "qwen3_5_text": (qwen3_5.TextModelArgs, qwen3_5.Qwen3_5TextModel),
}


@dataclass(frozen=True, slots=True)
class Forward:
    hidden: mx.array  # [B, T, D], before the final norm
    memory: list[mx.array]  # for each attention layer, the new keys and values [B, 2, Hkv, T, d]
    rows: list[mx.array]  # for each recurrent layer, the convolution's inputs at each branch's end
    states: list[mx.array]  # and the delta rule's state there


class _Rope:
    """Takes its frequencies from transformers. mlx-lm misses the settings of newer config files for some families."""

    def __init__(self, config: Config, kind: str) -> None:
        frequencies, self.factor = rope_frequencies(config, kind)
        self.periods = 1 / mx.array(frequencies.numpy())
        mx.eval(self.periods)

    def __call__(self, x: mx.array, offset: int = 0) -> mx.array:
        size = 2 * len(self.periods)
        if self.factor != 1:
            x = mx.concatenate([x[..., :size] * self.factor, x[..., size:]], -1)
        return mx.fast.rope(x, size, traditional=False, base=None, scale=1.0, offset=offset, freqs=self.periods)


class _Fork:
    """The cache that an attention layer sees: one prefix behind every branch. The prefix is never written to."""

    def __init__(self, past: list[mx.array]) -> None:
        self.past = past  # each [2, Hkv, tokens, d]
        self.offset = sum(part.shape[2] for part in past)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        self.new = mx.stack([keys, values], 1)

        def behind(kind: int, new: mx.array) -> mx.array:
            past = [mx.broadcast_to(part[kind], (len(new), *part.shape[1:])) for part in self.past]
            return mx.concatenate([*past, new], 2)

        return behind(0, keys), behind(1, values)


class TextModel(Module):
    """Its parameters have plain names, such as `layers.0.mlp.up_proj.weight` and `lm_head.weight`."""

    def __init__(self, config: Config, family: Family) -> None:
        super().__init__()
        arguments, model = _CLASSES[config.model_type]
        rope = {"rope_parameters": None, "rope_scaling": None, "rope_theta": 1e4}  # replaced below
        body = model(arguments.from_dict(config.to_dict() | rope | {"head_dim": head_size(config)}))
        self.embed_tokens, self.layers, self.norm = body.embed_tokens, body.layers, body.norm
        self.lm_head = Embedding(config.vocab_size, config.hidden_size)  # only its rows are read; absent if tied
        self._kinds = tuple(layer_types(config, family))
        self._window = getattr(config, "sliding_window", None)
        self._scale = config.hidden_size**0.5 if family.scaled_embedding else 1.0
        self._softcap = getattr(config, "final_logit_softcapping", None)
        for layer, kind in zip(self.layers, self._kinds, strict=True):
            if kind != RECURRENT:
                del layer.self_attn["rope"]
                layer.self_attn.rope = _Rope(config, kind)

    @property
    def hybrid(self) -> bool:
        return RECURRENT in self._kinds

    def __call__(
        self, tokens: mx.array, lengths: list[int], memory: list[mx.array], recurrent: tuple[mx.array, ...]
    ) -> Forward:
        """Go on from a prefix, given as its nodes' keys and values and its last recurrent state, if any.

        Tokens [B, T] are padded on the right, where no real token sees them and recurrent layers skip them.
        """
        count, width = tokens.shape
        offset = sum(part.shape[3] for part in memory)
        real = mx.arange(width) < mx.array(lengths)[:, None] if min(lengths) < width else None
        sliding = create_causal_mask(width, offset, self._window) if SLIDING in self._kinds else None
        hidden = (self.embed_tokens(tokens) * self._scale).astype(self.norm.weight.dtype)
        new: list[mx.array] = []
        rows: list[mx.array] = []
        states: list[mx.array] = []
        for layer, kind in zip(self.layers, self._kinds, strict=True):
            if kind == RECURRENT:
                cache: Any = ArraysCache(2)
                cache.lengths = mx.array(lengths)
                for place, layers in enumerate(recurrent):
                    cache[place] = mx.broadcast_to(layers[len(rows)], (count, *layers.shape[1:]))
                hidden = layer(hidden, real, cache)
                rows.append(cache[0])
                states.append(cache[1])
            else:
                fork = _Fork([part[len(new)] for part in memory])
                hidden = layer(hidden, sliding if kind == SLIDING else "causal", fork)
                new.append(fork.new)
        return Forward(hidden, new, rows, states)

    def logits(self, hidden: mx.array, candidates: mx.array) -> mx.array:
        """Return float32 logits [readouts, candidates], skipping the rest of the vocabulary."""
        rows = self.get("lm_head", self.embed_tokens)(candidates)
        logits = self.norm(hidden.astype(mx.float32)) @ rows.astype(mx.float32).T
        return mx.tanh(logits / self._softcap) * self._softcap if self._softcap else logits
