"""PEFT LoRA adapters, as changes to a base model's weights. The arithmetic suits torch and MLX arrays alike."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nimble_backends.tensor_files import HEAD, embedding_name, plain_name, tensor_shapes
from nimble_core.checkpoint import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from nimble_core.errors import ModelError
from nimble_core.files import read_json

Array = Any

# Each changes what the model computes in a way that no change of weights can.
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "target_parameters",
    "use_qalora",
)
# With these, PEFT also rewrites the base weights on loading.
_REWRITES_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
# The end of a tensor's name -> the base tensor that it changes, and its role
_ROLES = {
    ".lora_A.weight": (".weight", "a"),
    ".lora_B.weight": (".weight", "b"),
    ".lora_B.bias": (".bias", "shift"),
    ".lora_embedding_A": (".weight", "a"),
    ".lora_embedding_B": (".weight", "b"),
    ".lora_magnitude_vector": (".weight", "magnitude"),
    ".lora_magnitude_vector.weight": (".weight", "magnitude"),
    ".base_layer.weight": (".weight", "whole"),
    ".base_layer.bias": (".bias", "whole"),
    ".token_adapter.trainable_tokens_delta": (".weight", "rows"),  # despite its name, it replaces them
}


@dataclass(slots=True)
class Patch:
    """What an adapter does to one base tensor."""

    rank: int
    scale: float
    transposed: bool = False  # the base tensor is [in, out]
    tensors: dict[str, str] = field(default_factory=dict)  # role -> name in the adapter's file
    rows: Sequence[int] = ()  # the tokens whose rows are replaced

    def apply(self, base: Array, load: Callable[[str], Array]) -> Array:
        """Return the changed tensor. `base`, which is used up, and what `load` gives for a name are float32."""
        parts = {role: load(name) for role, name in self.tensors.items()}
        result: Array = parts.get("whole", base)
        if "rows" in parts:
            result[list(self.rows)] = parts["rows"]
        if "shift" in parts:
            result = result + self.scale * parts["shift"]
        if "a" not in parts:
            return result
        result = (result.T if self.transposed else result) + (self.scale * parts["b"]) @ parts["a"]
        if "magnitude" in parts:  # DoRA
            result = result * (parts["magnitude"] / (result * result).sum(1) ** 0.5)[:, None]
        return result.T if self.transposed else result


def read_patches(adapter: Path, base: Mapping[str, Sequence[int]]) -> dict[str, Patch]:
    """Match every tensor of an adapter to one of the `base` shapes. Both `base` and the result go by plain name."""
    config = read_json(adapter / ADAPTER_CONFIG)
    _check_supported(adapter, config)
    shapes = tensor_shapes(adapter / ADAPTER_WEIGHTS)
    if not shapes:
        raise ModelError(f"Adapter {adapter} holds no tensors.")
    if embedding := embedding_name(base):  # a tied head can be adapted by itself
        base = {HEAD: base[embedding], **base}
    patches: dict[str, Patch] = {}
    for name in shapes:
        end = next((end for end in _ROLES if name.endswith(end)), "")
        target_end, role = _ROLES.get(end, ("", "whole"))
        module = name.removesuffix(end)
        target = plain_name(module + target_end)
        if target not in base:
            raise ModelError(
                f"Adapter {adapter}: tensor {name!r} matches no module of the base model. "
                "Check base_model_name_or_path in its adapter_config.json."
            )
        patch = patches.setdefault(target, Patch(*_rank_and_scale(config, module.removeprefix("base_model.model."))))
        patch.transposed |= "lora_embedding" in end or (role == "a" and bool(config.get("fan_in_fan_out")))
        patch.tensors[role] = name
        if role == "rows":
            patch.rows = _head_rows(config) or ()
    for target, patch in patches.items():
        if not _fits(patch, shapes, tuple(base[target])):
            raise ModelError(
                f"Adapter {adapter}: its tensors for {target!r} are incomplete, or do not fit the base model's shape "
                f"{list(base[target])}. Check base_model_name_or_path in its adapter_config.json."
            )
    return patches


def _check_supported(adapter: Path, config: Mapping[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise ModelError(f"Adapter {adapter} is of type {config.get('peft_type')}; only LORA adapters can be loaded.")
    refused = [key for key in _UNSUPPORTED if config.get(key)]
    if config.get("trainable_token_indices") and _head_rows(config) is None:
        refused.append("trainable_token_indices on the input embedding")
    if str(config.get("init_lora_weights")).lower().startswith(_REWRITES_BASE):
        refused.append(f"init_lora_weights={config['init_lora_weights']}")
    if refused:
        raise ModelError(f"Adapter {adapter} uses {refused[0]}, which cannot be scored exactly. Merge it with PEFT.")


def _head_rows(config: Mapping[str, Any]) -> list[int] | None:
    """Return the trainable tokens, if they are in the output head alone."""
    tokens = config.get("trainable_token_indices")
    rows = tokens["lm_head"] if isinstance(tokens, dict) and tokens.keys() == {"lm_head"} else None
    return rows if isinstance(rows, list) and all(type(row) is int and row >= 0 for row in rows) else None


def _rank_and_scale(config: Mapping[str, Any], module: str) -> tuple[int, float]:
    def setting(patterns: str, key: str) -> float:
        by_pattern = (config.get(patterns) or {}).items()
        matches = (value for pattern, value in by_pattern if re.fullmatch(rf"(.*\.)?({pattern})", module))
        return float(next(matches, config.get(key, 8)))  # PEFT's default for both

    rank = setting("rank_pattern", "r")
    return int(rank), setting("alpha_pattern", "lora_alpha") / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _fits(patch: Patch, shapes: Mapping[str, tuple[int, ...]], base: tuple[int, ...]) -> bool:
    found = {role: shapes[name] for role, name in patch.tensors.items()}
    if "rows" in found:
        return found == {"rows": (len(patch.rows), *base[1:])} and max(patch.rows, default=0) < base[0]
    if any(found.get(role, base) != base for role in ("whole", "shift")):
        return False
    if found.keys() <= {"whole", "shift"}:
        return True
    if len(base) != 2:
        return False
    outputs, inputs = reversed(base) if patch.transposed else base
    rank = patch.rank
    lengths = found.get("magnitude", (outputs,))
    return (found.get("a"), found.get("b"), lengths) == ((rank, inputs), (outputs, rank), (outputs,))
