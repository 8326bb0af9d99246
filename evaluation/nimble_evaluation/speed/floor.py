"""The matrix-product floor: the time that the model's linear layers take, with nothing else around them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from nimble_backends.torch.linear import Linear

Product = tuple[int, int]  # outputs, inputs

# More than a processor's caches hold, so weights come from memory as the model's do, yet far less than a large model.
_DISTINCT_WEIGHT_BYTES = 256 << 20

# Projections of one input make one product.
_FUSED_WITH = {
    "k_proj": "q_proj",
    "v_proj": "q_proj",
    "up_proj": "gate_proj",
    "in_proj_z": "in_proj_qkv",
    "in_proj_a": "in_proj_qkv",
    "in_proj_b": "in_proj_qkv",
}


class Floor:
    def __init__(self, weights: Path, device: str, dtype: str) -> None:
        self._config = AutoConfig.from_pretrained(weights).get_text_config()
        self._device = device
        self._dtype: torch.dtype = getattr(torch, dtype)
        self.products = _products(self._config)
        self._layers = self._random_layers()

    def prepare(self, tokens: int) -> Callable[[], None]:
        """Return a call that puts this many tokens through every linear layer."""
        inputs = {width: self._random(tokens, width) for width in {width for _, width in self.products}}

        def run() -> None:
            with torch.inference_mode():
                for layer, (_, width) in zip(self._layers, self.products, strict=True):
                    layer(inputs[width])
            if self._device == "cuda":
                torch.cuda.synchronize()

        return run

    def linear_flops(self, tokens: int) -> int:
        return 2 * tokens * sum(outputs * inputs for outputs, inputs in self.products)

    def attention_flops(self, positions: Sequence[int]) -> int:
        """Count both products of softmax attention, for tokens that see only themselves and their ancestors."""
        config = self._config
        heads = getattr(config, "num_attention_heads", 0)
        if not heads:
            return 0
        pairs = 0
        for kind in getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers:
            if kind == "full_attention":
                pairs += sum(positions) + len(positions)
            elif kind == "sliding_attention":
                pairs += sum(min(position + 1, config.sliding_window) for position in positions)
        return 4 * pairs * heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)

    def _random_layers(self) -> list[Linear]:
        """Return a layer for each product. Past the byte limit, layers of the same shape are used again in turn."""
        made: dict[Product, list[Linear]] = defaultdict(list)
        layers = []
        held = 0
        for product in self.products:
            alike = made[product]
            if held < _DISTINCT_WEIGHT_BYTES or not alike:
                alike.append(Linear(self._random(*product)))
                held += product[0] * product[1] * self._dtype.itemsize
            else:
                alike.append(alike.pop(0))
            layers.append(alike[-1])
        return layers

    def _random(self, rows: int, columns: int) -> torch.Tensor:
        return torch.empty(rows, columns, dtype=self._dtype, device=self._device).uniform_(-0.1, 0.1)


def _products(config: Any) -> list[Product]:
    """Return the shape of each product before the output head, in order."""
    with torch.device("meta"):
        body = AutoModelForCausalLM.from_config(config).base_model
    outputs: dict[tuple[str, str, int], int] = defaultdict(int)
    for name, module in body.named_modules():
        if isinstance(module, torch.nn.Linear):
            parent, _, own = name.rpartition(".")
            outputs[parent, _FUSED_WITH.get(own, own), module.in_features] += module.out_features
    return [(count, inputs) for (_, _, inputs), count in outputs.items()]
