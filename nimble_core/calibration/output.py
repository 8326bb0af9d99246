"""The folder that `calibrate` writes, which is a model."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from nimble_core.bespoke import TEMPERATURE_FILE
from nimble_core.calibration.identity import weights_digest
from nimble_core.calibration.stored import Calibration, write_calibration
from nimble_core.checkpoint import ADAPTER_CONFIG, CALIBRATION, CASCADE, Checkpoint, open_checkpoint
from nimble_core.contract import CONTRACT, contract_json
from nimble_core.errors import InputError
from nimble_core.files import copy_files, is_free, new_folder, write_json
from nimble_core.hub import MODEL_FILES
from nimble_core.schema import Schema
from nimble_core.scorer import ParallelScorer
from nimble_core.seen import SEEN_FILE


def check_output(model: Checkpoint, output: Path) -> None:
    """Allow a new folder, the model's own, or one with an earlier calibration of the same weights."""
    if (output / CASCADE).exists():
        raise InputError(f"{output} holds a cascade. Name a new folder.")
    if is_free(output) or output == model.folder:
        return
    if not ((output / CALIBRATION).exists() and weights_digest(open_checkpoint(str(output))) == weights_digest(model)):
        raise InputError(f"{output} already exists, and is not a calibration of this model. Name a new folder.")


def write_output(scorer: ParallelScorer, schema: Schema | None, calibration: Calibration, output: Path) -> None:
    """`schema`, if given, becomes the folder's own."""
    model = scorer.checkpoint
    check_output(model, output)
    if not is_free(output):
        _write_contract(scorer, schema, output)
        write_calibration(output, calibration)
        return
    with new_folder(output) as folder:
        if model.adapter is None and model.base_name != str(model.weights) and scorer.form.layout != "nimble":
            copy_files(model.folder, [SEEN_FILE], folder)  # the contract points to the weights on the hub
        else:
            files = (file for pattern in (*MODEL_FILES, "*_Pooling/*.json") for file in model.folder.glob(pattern))
            for file in (file for file in files if file.is_file() and file.name != CASCADE):
                copy = folder / file.relative_to(model.folder)
                copy.parent.mkdir(exist_ok=True)
                _share(file.resolve(), copy, link=file.suffix == ".safetensors" and not model.adapter)
        _write_contract(scorer, schema, folder)
        write_calibration(folder, calibration)


def _share(file: Path, copy: Path, link: bool) -> None:
    """Full weights are large, so they are linked where the disk allows."""
    if link and file.stat().st_dev == copy.parent.stat().st_dev:
        try:
            return os.link(file, copy)
        except OSError:  # a disk without links
            pass
    shutil.copyfile(file, copy)


def _write_contract(scorer: ParallelScorer, schema: Schema | None, folder: Path) -> None:
    model, contract = scorer.checkpoint, scorer.checkpoint.contract
    if contract.form.layout == "nimble":  # Bespoke's own file is kept; its temperature may go by the folder's name
        if contract.temperature and not (folder / TEMPERATURE_FILE).exists():
            write_json(folder / TEMPERATURE_FILE, {"temperature": contract.temperature})
        return
    contract = replace(contract, form=scorer.form, schema=contract.schema if scorer.form.learned else schema)
    whole = (folder / "config.json").exists()
    contract = replace(contract, pointer=not whole and not (folder / ADAPTER_CONFIG).exists())
    if not whole:
        contract = replace(contract, base_model=model.base_name, base_revision=model.weights_revision)
    write_json(folder / CONTRACT, contract_json(contract))
