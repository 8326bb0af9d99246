"""The model as a differentiable function from readouts to candidate logits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from nimble_backends.families import read_config, tuned_family
from nimble_backends.memory import check_memory, weight_bytes
from nimble_backends.torch.allocator import reuse_freed_memory
from nimble_backends.torch.buckets import pad_tokens
from nimble_backends.torch.decoder import Decoder
from nimble_backends.torch.load import free_memory
from nimble_backends.torch.packing import Packed, pack
from nimble_backends.torch.plain import load_base
from nimble_backends.torch.runner import TorchRunner
from nimble_core.checkpoint import Checkpoint
from nimble_core.contract import Contract
from nimble_core.errors import ModelError
from nimble_core.passes import Pass
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Node, Readout, grow
from nimble_training.adapter import Adapter
from nimble_training.encoder_network import EncoderNetwork
from nimble_training.encoding import Piece
from nimble_training.projections import TrainableWeights
from nimble_training.recipe import Recipe

_PIECE_TOKENS = {"cpu": 2048, "cuda": 8192}
_STEP_BYTES = 2**31 - 1  # a step frees all its activations, and the next needs as many; this is the most glibc takes


class Trainable(Protocol):
    @property
    def parameters(self) -> Mapping[str, nn.Parameter]: ...

    @property
    def rows(self) -> Tensor | None:
        """Those of the parameters that are the rows of learned codes."""

    def save(self, folder: Path) -> None: ...


class Network(Protocol):
    @property
    def adapter(self) -> Trainable: ...

    piece_tokens: int  # about the most that should go forward and backward at once

    def hidden(self, readouts: Sequence[Readout]) -> Tensor:
        """Return what the output head reads, in float32: [readouts, D]."""

    def log_probabilities(self, piece: Piece) -> Tensor:
        """Return those of each answer's choices: [answers, widest]."""


class _LanguageNetwork(ABC):
    @abstractmethod
    def logits(self, readouts: Sequence[Readout], tokens: np.ndarray) -> Tensor:
        """Return the float32 logits [readouts, tokens]."""

    def log_probabilities(self, piece: Piece) -> Tensor:
        tokens, places = piece.candidates()
        return piece.log_probabilities(self.logits(piece.readouts, tokens), places)


def open_network(
    parent: Checkpoint, contract: Contract, recipe: Recipe, tokenizer: Tokenizer, device: torch.device
) -> Network:
    if parent.mlx_quantised or "quantization_config" in parent.config:
        raise ModelError(f"Model {parent.name!r} is quantised. Train on unquantised weights.")
    if contract.form.is_encoder:
        reuse_freed_memory(_STEP_BYTES)
        return EncoderNetwork(parent, contract.form, recipe, device)
    config, tied = read_config(parent)
    dtype, family, free = getattr(torch, recipe.dtype), tuned_family(config), free_memory(device)
    check_memory(parent, recipe.dtype, free, device.type)
    if family is None:
        base = load_base(parent, device, dtype)
        if recipe.gradient_checkpointing:
            base.gradient_checkpointing_enable()
        return PlainNetwork(Adapter(base, parent, contract, recipe, tokenizer, device), device)
    with torch.device("meta"):  # PEFT needs only the names and shapes
        base = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(parent.weights, trust_remote_code=False))
    adapter = Adapter(base, parent, contract, recipe, tokenizer, device)
    prepack = device.type == "cpu" and 4 * weight_bytes(parent, recipe.dtype) < free
    decoder = Decoder(config, family, TrainableWeights(parent.weights, adapter, device, dtype, prepack), tied)
    if device.type == "cpu":
        reuse_freed_memory(_STEP_BYTES)
    # An estimate of the activations that are kept for each token. The delta rule keeps about twice as much again.
    layer_bytes = dtype.itemsize * (12 * config.hidden_size + 4 * config.intermediate_size)
    token_bytes = config.num_hidden_layers * layer_bytes * (3 if decoder.recurrent else 1)
    roomy = {None: free_memory(device) / 2 / token_bytes, True: 0.0, False: float("inf")}
    return TreeNetwork(adapter, decoder, roomy[recipe.gradient_checkpointing])


class TreeNetwork(_LanguageNetwork):
    """Scoring's own forward pass: each distinct token goes forward and backward once."""

    def __init__(self, adapter: Adapter, decoder: Decoder, kept_tokens: float) -> None:
        """A tree of more than `kept_tokens` has its activations computed again instead of kept."""
        self.adapter, self.decoder, self.kept_tokens = adapter, decoder, kept_tokens
        self.piece_tokens = _PIECE_TOKENS[decoder.device.type]
        self._runner = TorchRunner(decoder, self.piece_tokens)
        self._row_of = {token: row for row, token in enumerate(adapter.tokens)}

    def hidden(self, readouts: Sequence[Readout]) -> Tensor:
        nodes, device = grow(Node(), readouts), self.decoder.device
        ends = {index: node for node in nodes for index in node.reads}
        read = [node for node in nodes if node.reads]
        packing = pack(Pass(nodes, [(node, ()) for node in read], []), self._runner.history)
        packed = Packed(*(array.to(device) for array in pad_tokens(packing.packed, least=32)))
        recompute = torch.is_grad_enabled() and len(packed.tokens) > self.kept_tokens
        hidden = self.decoder.forward(packed, self._runner.past(packing), False, recompute).hidden
        place = {node: place for place, node in enumerate(read)}
        return hidden[[place[ends[index]] for index in range(len(readouts))]]

    def logits(self, readouts: Sequence[Readout], tokens: np.ndarray) -> Tensor:
        hidden = self.hidden(readouts)
        if self.adapter.rows is None:
            return self.decoder.logits(hidden, self.decoder.head[tokens.tolist()])
        return self.decoder.logits(hidden, self.adapter.rows[[self._row_of[token] for token in tokens.tolist()]])


class PlainNetwork(_LanguageNetwork):
    """Any causal model that transformers knows, one whole prompt for each readout."""

    piece_tokens = 1  # a row at a time

    def __init__(self, adapter: Adapter, device: torch.device) -> None:
        self.adapter, self.device = adapter, device
        adapter.model.train()  # which transformers needs for gradient checkpointing
        for module in adapter.model.modules():  # but the tuned path has no dropout either
            if not hasattr(module, "gradient_checkpointing"):
                module.training = False

    def hidden(self, readouts: Sequence[Readout]) -> Tensor:
        outputs = (self._forward(one, output_hidden_states=True) for one in readouts)
        return torch.stack([output.hidden_states[-1][0, -1] for output in outputs]).float()

    def logits(self, readouts: Sequence[Readout], tokens: np.ndarray) -> Tensor:
        return torch.stack([self._forward(one).logits[0, -1, tokens.tolist()] for one in readouts]).float()

    def _forward(self, readout: Readout, **options: bool) -> Any:
        return self.adapter.model(torch.tensor([readout.tokens], device=self.device), use_cache=False, **options)
