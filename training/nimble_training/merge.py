"""Merges a LoRA adapter into its base, giving a folder that plain transformers loads."""

import math
from collections.abc import Callable
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors import SafetensorError
from safetensors.torch import save_file

from nimble_backends.families import read_config
from nimble_backends.tensor_files import HEAD, INDEX, embedding_name
from nimble_backends.torch.weights import Weights
from nimble_core.bespoke import MERGE_RECORD, TEMPERATURE_FILE, file_sha256, release_name
from nimble_core.calibration.identity import weights_digest
from nimble_core.calibration.stored import read_calibration, write_calibration
from nimble_core.checkpoint import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CALIBRATION,
    TOKENIZER_FILES,
    Checkpoint,
    open_checkpoint,
)
from nimble_core.contract import CONTRACT
from nimble_core.errors import InputError, ModelError, first_line
from nimble_core.files import copy_files, is_free, new_folder, write_json
from nimble_core.seen import SEEN_FILE
from nimble_training.merge_check import MergeCheck, compare

RECORD_VERSION = 1
DTYPES = ("float32", "bfloat16", "float16")

_BASE_FILES = ("generation_config.json", "*preprocessor_config.json", "processor_config.json")
_CONTRACT_FILES = (CONTRACT, TEMPERATURE_FILE, SEEN_FILE)
_SHARD_BYTES = (32 * 2**20, 2 * 2**30)


def merge_adapter(
    adapter: str | PathLike[str],
    output: str | PathLike[str],
    *,
    base: str | PathLike[str] | None = None,
    revision: str | None = None,
    dtype: str | None = None,
    on_progress: Callable[[int, int, str], None] = lambda done, total, label: None,
) -> MergeCheck:
    """Write the merged model to the new folder `output`, and return how far its scores are from the adapter's.

    Tensors are merged in float32 and saved in `dtype`, by default each in its own. The folder appears only when whole.
    """
    if dtype not in (None, *DTYPES):
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    target = Path(output).expanduser().resolve()
    if not is_free(target):
        raise InputError(f"{output} already exists. Name a new folder.")
    source = open_checkpoint(fspath(adapter), revision, base=None if base is None else fspath(base))
    if source.adapter is None:
        raise ModelError(f"Model {source.name!r} is not an adapter: it has no {ADAPTER_CONFIG}.")
    if source.mlx_quantised or "quantization_config" in source.config:
        raise ModelError(
            "The base is quantised, and rounding would lose the adapter. Name unquantised weights as base."
        )
    weights = Weights(source.weights, source.adapter, torch.device("cpu"), torch.float32)

    try:
        with new_folder(target) as folder:
            untied = _write_weights(weights, read_config(source)[1], dtype, folder, on_progress)
            _write_small_files(source, untied, dtype, folder)
            on_progress(0, 1, "Comparing scores")
            merged = open_checkpoint(str(folder))
            check = compare(source, merged)
            _carry_calibration(source, merged)
            record = {
                "format_version": RECORD_VERSION,
                "adapter": release_name(source.name),
                "adapter_sha256": file_sha256(source.adapter / ADAPTER_WEIGHTS),
                "base_revision": source.weights_revision,
                "check": asdict(check),
            }
            write_json(folder / MERGE_RECORD, record)
    except SafetensorError as error:
        raise InputError(f"Cannot write {output}: {first_line(error)}") from error
    return check


def _carry_calibration(source: Checkpoint, merged: Checkpoint) -> None:
    """Let the merged weights inherit it. Its probes then decide, at each load, whether it still holds."""
    if (source.folder / CALIBRATION).exists():
        stored = read_calibration(source.folder)
        if stored.weights == weights_digest(source):
            stored = stored.model_copy(update={"weights": weights_digest(merged)})
        write_calibration(merged.folder, stored)


def _write_weights(
    weights: Weights, tied: bool, dtype: str | None, folder: Path, on_progress: Callable[[int, int, str], None]
) -> bool:
    """Write shards small enough that memory stays well under the model's size. Tell whether the head was untied."""
    sources = {stored.name: (name, name) for name, stored in weights.stored.items()}  # file's name -> own, and tied to
    embedding = embedding_name(weights.stored)
    untied = tied and (embedding in weights.patches or HEAD in weights.patches)
    if untied and embedding and HEAD not in weights.stored:
        wrapper = "language_model." if weights.stored[embedding].name.startswith("language_model.") else ""
        sources[wrapper + HEAD] = (HEAD, embedding)

    def size(names: tuple[str, str]) -> int:
        return math.prod(weights.stored[names[1]].shape) * (4 if dtype == "float32" else 2)

    least, most = _SHARD_BYTES
    plan = split_state_dict_into_shards_factory(
        sources,
        get_storage_size=size,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=min(max(sum(map(size, sources.values())) // 8, least), most),
    )
    total = 0
    for done, (file, names) in enumerate(plan.filename_to_tensors.items()):
        on_progress(done, len(plan.filename_to_tensors), "Merging shards")
        shard = {}
        for name in names:
            own, source = sources[name]
            shard[name] = weights.tensor(own, getattr(torch, dtype) if dtype else None, source)
        total += sum(tensor.nbytes for tensor in shard.values())
        save_file(shard, folder / file, metadata={"format": "pt"})
    if plan.is_sharded:
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": plan.tensor_to_filename})
    return untied


def _write_small_files(source: Checkpoint, untied: bool, dtype: str | None, folder: Path) -> None:
    kept = ((source.weights, _BASE_FILES), (source.tokenizer, TOKENIZER_FILES), (source.folder, _CONTRACT_FILES))
    for origin, patterns in kept:
        copy_files(origin, patterns, folder)

    def changed(config: dict[str, Any]) -> dict[str, Any]:
        config = config | ({"tie_word_embeddings": False} if untied else {})
        if dtype is not None:
            config = {key: value for key, value in config.items() if key != "torch_dtype"} | {"dtype": dtype}
        return config | ({"text_config": changed(config["text_config"])} if "text_config" in config else {})

    write_json(folder / "config.json", changed(source.config))
