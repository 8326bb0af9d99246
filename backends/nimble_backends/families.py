"""How the model families on the tuned path differ from Llama."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError, first_line

Config = Any  # a transformers text config, whose attributes differ by family

RECURRENT = "linear_attention"
SLIDING = "sliding_attention"


@dataclass(frozen=True, slots=True)
class Family:
    head_norms: bool = False  # queries and keys are normalised head by head
    norm_offset: float = 0.0  # norms scale by this plus their weight
    output_norms: bool = False  # a norm follows each sublayer too
    scaled_embedding: bool = False
    gated_attention: bool = False
    activation: str = "silu"
    layer_types: bool = True  # whether the family heeds the config's layer types


_FAMILIES = {
    "llama": Family(layer_types=False),
    "qwen2": Family(),
    "qwen3": Family(head_norms=True),
    "gemma3_text": Family(
        head_norms=True, norm_offset=1.0, output_norms=True, scaled_embedding=True, activation="gelu_pytorch_tanh"
    ),
    "qwen3_5_text": Family(head_norms=True, norm_offset=1.0, gated_attention=True),
}
# The other kinds change their frequencies with the length of the whole sequence, so a prefix cannot be shared.
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")


def read_config(checkpoint: Checkpoint) -> tuple[Config, bool]:
    """Return the config of a causal model's text part, and whether its head is tied to its embedding."""
    try:
        whole = AutoConfig.from_pretrained(checkpoint.weights, trust_remote_code=False)
        config = whole.get_text_config()
    except Exception as error:
        raise ModelError(f"Cannot load {checkpoint.name!r}: {first_line(error)}") from error
    names = whole.architectures or []
    causal = all(name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in names)
    if not causal or whole.is_encoder_decoder or getattr(config, "use_bidirectional_attention", False):
        kind = names[0] if names else whole.model_type
        raise ModelError(f"Model {checkpoint.name!r} ({kind}) is not a causal language model. Choose one that is.")
    return config, any(getattr(one, "tie_word_embeddings", False) for one in (whole, config))


def tuned_family(config: Config) -> Family | None:
    """Return the model's family, or None if the tuned path would not compute exactly what transformers does."""
    family = _FAMILIES.get(config.model_type)
    if family is None:
        return None
    activation = getattr(config, "hidden_activation", None) or config.hidden_act
    ropes = {_rope(config, kind)["rope_type"] for kind in layer_types(config, family)}
    if activation != family.activation or not ropes <= set(_FIXED_ROPES):
        return None
    return None if getattr(config, "attn_logit_softcapping", None) else family


def layer_types(config: Config, family: Family) -> list[str]:
    return list(config.layer_types) if family.layer_types else ["full_attention"] * config.num_hidden_layers


def head_size(config: Config) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def attention_scale(config: Config) -> float:
    return float(getattr(config, "query_pre_attn_scalar", head_size(config)) ** -0.5)


def rope_frequencies(config: Config, kind: str) -> tuple[Tensor, float]:
    """Return the rotary frequencies of this kind of layer, and the factor on their cosines and sines."""
    rope = _rope(config, kind)
    if rope["rope_type"] != "default":
        layer_type = kind if kind in config.rope_parameters else None
        frequencies, factor = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config, layer_type=layer_type)
        return frequencies, float(factor)
    size = int(head_size(config) * rope.get("partial_rotary_factor", 1.0))
    return 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size), 1.0


def _rope(config: Config, kind: str) -> dict[str, Any]:
    rope: dict[str, Any] = config.rope_parameters.get(kind, config.rope_parameters)
    return rope
