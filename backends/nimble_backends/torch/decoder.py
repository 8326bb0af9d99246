"""The tuned forward pass: one layer loop for every family, over a packed tree."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nimble_backends.families import RECURRENT, Config, Family, layer_types
from nimble_backends.torch.attention_layer import AttentionKind, AttentionLayer, AttentionPlan
from nimble_backends.torch.delta_layer import DeltaLayer
from nimble_backends.torch.delta_rule import delta_rule
from nimble_backends.torch.packing import Packed
from nimble_backends.torch.pointwise import add_and_norm, rms_norm
from nimble_backends.torch.weights import Projection, Weights


class Past(NamedTuple):
    """What a pass goes on from. The last two are empty for a model without recurrent layers."""

    memory: list[Tensor]  # [L, 2, Hkv, tokens, d] keys and values, for each past node
    rows: Tensor  # [L, E, W, C]
    states: Tensor  # [L, E, H, dk, dv]


class Output(NamedTuple):
    """The final hidden states, and by layer what is asked to be saved."""

    hidden: Tensor  # [R, D] float32
    memory: list[Tensor]  # [2, Hkv, T, d]
    rows: list[Tensor]  # [S, W, C]
    states: list[Tensor]  # [S, H, dk, dv]


@dataclass(frozen=True, slots=True)
class _Layer:
    kind: str
    mixer: AttentionLayer | DeltaLayer
    expand: Projection
    contract: Projection
    mixer_norm: Tensor
    mlp_norm: Tensor
    after_mixer: Tensor | None
    after_mlp: Tensor | None


class Decoder:
    def __init__(self, config: Config, family: Family, weights: Weights, tied: bool) -> None:
        self.device, self.dtype = weights.device, weights.dtype
        self.eps = config.rms_norm_eps
        self.embedding, self.head = weights.embedding_and_head(tied)
        self.embedding_scale = config.hidden_size**0.5 if family.scaled_embedding else 1.0
        self.softcap = getattr(config, "final_logit_softcapping", None)
        kinds = layer_types(config, family)
        self.kinds = {kind: AttentionKind(config, kind, weights) for kind in set(kinds) - {RECURRENT}}

        def norm(name: str) -> Tensor:
            return weights.tensor(f"{name}.weight", torch.float32) + family.norm_offset

        def layer(name: str, kind: str, last: bool) -> _Layer:
            second = norm(f"{name}.post_attention_layernorm")
            return _Layer(
                kind,
                mixer=DeltaLayer(config, weights, f"{name}.linear_attn")
                if kind == RECURRENT
                else AttentionLayer(config, family, weights, f"{name}.self_attn", last),
                expand=weights.linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj", gated_by=family.activation),
                contract=weights.linear(f"{name}.mlp.down_proj"),
                mixer_norm=norm(f"{name}.input_layernorm"),
                mlp_norm=norm(f"{name}.pre_feedforward_layernorm") if family.output_norms else second,
                after_mixer=second if family.output_norms else None,
                after_mlp=norm(f"{name}.post_feedforward_layernorm") if family.output_norms else None,
            )

        self.layers = [layer(f"layers.{index}", kind, index == len(kinds) - 1) for index, kind in enumerate(kinds)]
        self.recurrent = [layer.mixer for layer in self.layers if isinstance(layer.mixer, DeltaLayer)]
        self.final_norm = norm("norm")

    def forward(self, packed: Packed, past: Past, save: bool, recompute: bool = False) -> Output:
        """Compute the new tokens. Changes nothing in `past`, and on a GPU never waits for the device.

        With `recompute`, each layer's activations are found again for the gradient, and not kept.
        """
        rule = delta_rule(packed) if self.recurrent else None
        plans: dict[tuple[str, bool], AttentionPlan] = {}
        memory: list[Tensor] = []
        rows: list[Tensor] = []
        states: list[Tensor] = []
        run = partial(checkpoint, self._layer, use_reentrant=False) if recompute else self._layer
        residual = self.embedding[packed.tokens].float() * self.embedding_scale  # [T, D], float32 throughout
        update = torch.zeros_like(residual, dtype=self.dtype)
        for index, layer in enumerate(self.layers):
            last = layer is self.layers[-1]
            reads = packed.reads if last else None
            if layer.kind == RECURRENT:
                given = (packed, rule, past.rows[len(rows)], past.states[len(rows)])
                update, residual, (row, state) = run(layer, update, residual, reads, given)
                rows.append(row)
                states.append(state)
            else:
                if (layer.kind, last) not in plans:
                    plans[layer.kind, last] = self.kinds[layer.kind].plan(packed, reads)
                earlier = [node[index - len(rows)] for node in past.memory]
                update, residual, (new,) = run(layer, update, residual, reads, (plans[layer.kind, last], earlier))
                if save:
                    memory.append(new)
        return Output(rms_norm(residual + update, self.final_norm, self.eps), memory, rows, states)

    def logits(self, hidden: Tensor, rows: Tensor) -> Tensor:
        """Return float32 logits [R, candidates] from the candidates' rows of the head, and no others."""
        logits = hidden @ rows.float().T
        return (logits / self.softcap).tanh() * self.softcap if self.softcap else logits

    def _layer(
        self, layer: _Layer, update: Tensor, residual: Tensor, reads: Tensor | None, given: tuple[Any, ...]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the MLP's update, the residual that it is for, and what the mixer remembers."""
        residual, x = add_and_norm(update, residual, layer.mixer_norm, self.eps)
        update, *remembered = layer.mixer(x, *given)
        if reads is not None:  # attention has already left the other tokens out
            residual, update = residual[reads], update[reads] if layer.kind == RECURRENT else update
        residual, x = add_and_norm(self._after(update, layer.after_mixer), residual, layer.mlp_norm, self.eps)
        return self._after(layer.contract(layer.expand(x)), layer.after_mlp), residual, remembered

    def _after(self, update: Tensor, norm: Tensor | None) -> Tensor:
        return update if norm is None else rms_norm(update, norm, self.eps).to(self.dtype)
