"""Tells from a stock model's files whether it is an encoder, and of which kind."""

import json
from pathlib import Path
from typing import Any

from nimble_core.errors import ModelError
from nimble_core.files import read_json
from nimble_core.layouts import POOLINGS, PromptFormat

MODULES_FILE = "modules.json"  # sentence-transformers' list of what follows the model
POSITIONS_FROM_2 = ("roberta", "xlm-roberta", "camembert", "mpnet")

_ENCODERS = (*POSITIONS_FROM_2, "bert", "modernbert", "distilbert", "albert", "electra", "deberta", "deberta-v2")
_POOLING_KEYS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def encoder_form(folder: Path, config: dict[str, Any]) -> PromptFormat | None:
    architectures = str(config.get("architectures"))
    if "ForSequenceClassification" in architectures:
        return PromptFormat("cross")
    if (folder / MODULES_FILE).exists():
        return PromptFormat("vectors", pooling=_pooling(folder))
    is_decoder = "CausalLM" in architectures or "LMHead" in architectures
    return PromptFormat("cross") if config.get("model_type") in _ENCODERS and not is_decoder else None


def _pooling(folder: Path) -> str:
    file = folder / MODULES_FILE
    try:
        paths = {module["type"].rpartition(".")[2]: module["path"] for module in json.loads(file.read_bytes())}
        place = folder / paths["Pooling"] / "config.json"
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise ModelError(f"{file} must list sentence-transformers' modules, with a Pooling one.") from None
    for name in paths.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise ModelError(f"{file} has a {name} module, which Nimble does not run. Use a model that only pools.")
    config = read_json(place)
    modes = [_POOLING_KEYS.get(key, key) for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = config.get("pooling_mode") or " and ".join(modes)
    if mode not in POOLINGS:
        raise ModelError(f"{place} pools by {mode!r}. Nimble pools by {' or '.join(POOLINGS)}.")
    return str(mode)
