"""A checkpoint: weights, perhaps an adapter, and the contract that says how to prompt them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nimble_core.bespoke import read_bespoke_contract
from nimble_core.contract import CONTRACT, Contract, read_contract
from nimble_core.encoder_files import POSITIONS_FROM_2, encoder_form
from nimble_core.errors import ModelError
from nimble_core.files import read_json, setting
from nimble_core.hub import locate

DEFAULT_MODEL = "Qwen/Qwen3.5-4B"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
CALIBRATION = "calibration.json"
CASCADE = "cascade.json"
TOKENIZER_FILES = ("tokenizer*", "chat_template.*", "vocab.*", "merges.txt", "*_tokens.json", "*_tokens_map.json")

_WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: str
    revision: str | None
    folder: Path
    weights: Path  # the folder of the full weights: `folder`, or the base that it names
    weights_revision: str | None
    base_name: str  # how another process finds `weights`: a hub id or a whole path
    config: dict[str, Any]  # that folder's config.json
    contract: Contract

    @property
    def adapter(self) -> Path | None:
        return self.folder if (self.folder / ADAPTER_CONFIG).exists() else None

    @property
    def short_name(self) -> str:
        """Its hub id, or its folder's name without the path."""
        return self.folder.name if Path(self.name).expanduser().is_dir() else self.name

    @property
    def tokenizer(self) -> Path:
        return self.folder if (self.folder / "tokenizer.json").exists() else self.weights

    @property
    def window(self) -> int | None:
        """The most tokens that the model takes, if it has such a limit."""
        window = next(filter(None, map(self._number, _WINDOW_KEYS)), None)
        return window - 2 if window and self.config.get("model_type") in POSITIONS_FROM_2 else window

    @property
    def vocabulary(self) -> int | None:
        return self._number("vocab_size")

    @property
    def mlx_quantised(self) -> bool:
        return "quantization" in self.config

    def stamp(self) -> str:
        """Return a digest that changes when any of the checkpoint's files is rewritten, without reading them."""
        files = [
            (str(file), file.stat().st_size, file.stat().st_mtime_ns)
            for folder in (self.folder, self.weights)
            for file in sorted(folder.iterdir())
            if file.suffix in (".safetensors", ".json", ".jinja")
        ]
        return hashlib.sha256(repr(files).encode()).hexdigest()

    def _number(self, key: str) -> int | None:
        file = self.weights / "config.json"
        number: int | None = setting(file, setting(file, self.config, "text_config", dict, self.config), key, int)
        return number


def open_checkpoint(model: str, revision: str | None = None, *, base: str | None = None) -> Checkpoint:
    """Find a model by folder or hub id, and read its small files. `base` replaces the base that an adapter names."""
    folder, commit = locate(model, revision)
    contract = Contract()
    if (folder / CONTRACT).exists():
        content = read_json(folder / CONTRACT)
        if "task" in content:
            contract = read_bespoke_contract(folder, content, model, folder / ADAPTER_WEIGHTS)
        else:
            contract = read_contract(folder / CONTRACT, content)
    base_name, weights, weights_revision = model, folder, commit
    if (folder / ADAPTER_CONFIG).exists():
        if not (folder / ADAPTER_WEIGHTS).exists():
            raise ModelError(f"Adapter {model!r} has no {ADAPTER_WEIGHTS}. Save it in the safetensors format.")
        base_name, weights, weights_revision = (base, *locate(base, None)) if base else _locate_base(folder, contract)
        if (weights / ADAPTER_CONFIG).exists():
            raise ModelError(f"The base of adapter {model!r} is itself an adapter. Merge that one first.")
    elif base is not None:
        raise ModelError(f"Model {model!r} is not an adapter: it has no {ADAPTER_CONFIG}.")
    elif contract.pointer and contract.base_model:
        base_name, (weights, weights_revision) = (
            contract.base_model,
            locate(contract.base_model, contract.base_revision),
        )
    if not (weights / "config.json").exists():
        raise ModelError(f"{weights} is not a model: it has no config.json.")
    if not any(weights.glob("*.safetensors")):
        raise ModelError(f"{weights} has no weights in the safetensors format, the only one that Nimble loads.")
    base_name = str(weights) if Path(base_name).expanduser().is_dir() else base_name
    config = read_json(weights / "config.json")
    if not (folder / CONTRACT).exists() and (form := encoder_form(weights, config)):
        contract = Contract(form)
    if contract.form.is_encoder and (folder / ADAPTER_CONFIG).exists():
        raise ModelError(f"Model {model!r} is an adapter on an encoder. Merge it into its base with PEFT.")
    return Checkpoint(model, commit, folder, weights, weights_revision, base_name, config, contract)


def _locate_base(folder: Path, contract: Contract) -> tuple[str, Path, str | None]:
    file = folder / ADAPTER_CONFIG
    config = read_json(file)
    base = contract.base_model or setting(file, config, "base_model_name_or_path", str)
    if not base:
        raise ModelError(f"{file} names no base model. Set base_model_name_or_path.")
    try:
        return base, *locate(base, contract.base_revision or setting(file, config, "revision", str))
    except ModelError as error:
        raise ModelError(f"The base of adapter {folder}: {error}") from error
