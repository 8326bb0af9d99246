"""A layer's attention half: projections, head norms, RoPE and the output gate."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.families import SLIDING, Config, Family, attention_scale, head_size, rope_frequencies
from nimble_backends.torch.attention import TreeAttention, tree_attention
from nimble_backends.torch.packing import Packed
from nimble_backends.torch.pointwise import rotate
from nimble_backends.torch.weights import Weights


@dataclass(frozen=True, slots=True)
class AttentionPlan:
    """What the attention layers of one kind share during a pass."""

    cos: Tensor  # [T, 1, d]
    sin: Tensor  # [T, 1, rotated part of d]
    attend: TreeAttention
    rows: Tensor | None  # the only tokens whose output is wanted, if not all


class AttentionKind:
    """The positions and the window of one kind of layer."""

    def __init__(self, config: Config, kind: str, weights: Weights) -> None:
        frequencies, self.factor = rope_frequencies(config, kind)
        self.frequencies = frequencies.to(weights.device)
        self.window = config.sliding_window if kind == SLIDING else None
        self.size, self.dtype = head_size(config), weights.dtype
        self.scale = attention_scale(config) ** 0.5  # queries and keys each take half, for free, as they are rotated

    def plan(self, packed: Packed, rows: Tensor | None) -> AttentionPlan:
        angles = packed.depths[-len(packed.tokens) :, None, None] * self.frequencies
        cos, sin = angles.cos() * self.factor, angles.sin() * self.factor
        cos = F.pad(torch.cat([cos, cos], -1), (0, self.size - 2 * len(self.frequencies)), value=1.0)
        attend = tree_attention(packed, rows, self.window, self.dtype)
        return AttentionPlan(cos * self.scale, torch.cat([-sin, sin], -1) * self.scale, attend, rows)


class AttentionLayer:
    def __init__(self, config: Config, family: Family, weights: Weights, name: str, last: bool) -> None:
        self.size, self.eps, self.gated = head_size(config), config.rms_norm_eps, family.gated_attention
        self.key_heads = config.num_key_value_heads
        # The last layer needs keys and values for every token, but queries only where it is read.
        self.query = weights.linear(f"{name}.q_proj") if last else None
        self.project = weights.linear(*(f"{name}.{part}_proj" for part in ("kv" if last else "qkv")))
        self.output = weights.linear(f"{name}.o_proj")
        self.query_norm, self.key_norm = (
            weights.tensor(f"{name}.{part}_norm.weight", torch.float32) + family.norm_offset
            if family.head_norms
            else None
            for part in "qk"
        )

    def __call__(self, x: Tensor, plan: AttentionPlan, past: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the output for the plan's rows, and the new keys and values [2, Hkv, T, d]."""
        heads = self.project(x).unflatten(1, (-1, self.size))
        queries, keys, values = heads.split([heads.shape[1] - 2 * self.key_heads, self.key_heads, self.key_heads], 1)
        cos, sin = plan.cos, plan.sin
        keys = rotate(keys, cos, sin, self.key_norm, self.eps)
        new = torch.stack([keys.transpose(0, 1), values.transpose(0, 1)])
        if self.query is not None:
            queries = self.query(x[plan.rows]).unflatten(1, (-1, self.size))
            cos, sin = cos[plan.rows], sin[plan.rows]
        if self.gated:
            queries, opening = queries[:, 0::2], queries[:, 1::2]
        queries = rotate(queries, cos, sin, self.query_norm, self.eps)
        mixed = plan.attend(queries, torch.cat([*past, new], 2) if past else new)
        if self.gated:
            mixed = mixed * opening.sigmoid()
        return self.output(mixed.flatten(1)), new
