"""Everything that decides a run, worked out and checked before any weights load."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from transformers import AutoConfig

from nimble_backends.families import read_config
from nimble_backends.torch.load import best_precision
from nimble_core.bespoke import file_sha256
from nimble_core.checkpoint import Checkpoint, open_checkpoint
from nimble_core.contract import Contract
from nimble_core.errors import InputError
from nimble_core.labelled import Dataset, Example, read_labelled, text_digest
from nimble_core.labelled.units import split_off, unit_numbers
from nimble_core.schema import parse_schema, schema_of
from nimble_core.seen import Seen, read_seen
from nimble_core.settings import token_limit
from nimble_core.tokenizer import Tokenizer
from nimble_training.batches import steps_per_epoch
from nimble_training.encoding import Encoder
from nimble_training.prompting import new_contract
from nimble_training.recipe import Recipe

# The arguments of `train` that a run remembers, with files as whole paths
Job = dict[str, Any]

READING = ("text_column", "encoding", "sheet")


@dataclass(frozen=True, slots=True)
class Plan:
    parent: Checkpoint
    contract: Contract
    recipe: Recipe
    tokenizer: Tokenizer
    encoder: Encoder
    dataset: Dataset
    training: list[Example]
    validation: list[Example]
    calibration: list[Example]
    overlapping: int  # rows left out for sharing a text or a group with the validation file
    seen: Seen  # every text that will have made the new model
    steps: int
    schedule_steps: int

    def record(self) -> dict[str, Any]:
        """Return what must be the same for a run to be resumed, besides its contract."""
        parts = {"training": self.training, "validation": self.validation, "calibration": self.calibration}
        return {
            "settings": asdict(self.recipe),
            "steps": self.steps,
            "rows": {name: {"count": len(rows), "sha256": _digest(rows)} for name, rows in parts.items()},
        }

    def file_digests(self) -> dict[str, str]:
        return {file.name: file_sha256(file) for file in self.dataset.files if file.is_file()}


def make_plan(job: Job, device: torch.device, begun: Contract | None = None) -> Plan:
    """`begun` is the contract of the run that is to go on. Its wording holds, whatever the defaults are by now."""
    recipe = Recipe().updated(job["settings"])
    parent = open_checkpoint(job["model"], job.get("revision"))
    reading: Job = {key: job.get(key) for key in READING}
    known = parse_schema(parent.contract.schema) if parent.contract.schema else ()
    columns = job.get("label_columns", ())
    dataset = read_labelled(job["data"], job.get("schema"), known=known, infer=True, label_columns=columns, **reading)
    examples, seen = dataset.examples, read_seen(parent.folder)

    given: list[Example] = []
    if "validation" in job:
        schemas = {id(row.questions): row.questions for row in examples}
        own = tuple({question.name: question for schema in schemas.values() for question in schema}.values())
        given = read_labelled(job["validation"], split="test", known=own, **reading).examples
        numbers = unit_numbers([*given, *examples]).tolist()
        held = set(numbers[: len(given)])
        examples = [row for row, unit in zip(examples, numbers[len(given) :], strict=True) if unit not in held]
    training, validation, calibration = _split(examples, given, seen.training, recipe.seed)

    tokenizer = Tokenizer(parent.tokenizer)
    contract = new_contract(parent, tokenizer, training, recipe, job.get("policy"))
    if begun:
        kept = {key: getattr(begun.form, key) for key in ("wording", "sort_choices", "text_share")}
        contract = replace(contract, form=replace(contract.form, **kept))
    encoder = Encoder(tokenizer, contract.form, token_limit(parent, contract.max_input_tokens))
    encoder.check([*examples, *given])

    config = AutoConfig.from_pretrained(parent.weights) if contract.form.is_encoder else read_config(parent)[0]
    recipe = recipe.settled(len(training), config.hidden_size, contract.form)
    recipe = replace(recipe, dtype=best_precision(device)) if recipe.dtype == "auto" else recipe
    assert recipe.batch_size and recipe.epochs and recipe.schedule_epochs
    epoch = steps_per_epoch(training, recipe.batch_size, recipe.seed)
    return Plan(
        parent,
        contract,
        recipe,
        tokenizer,
        encoder,
        dataset,
        training,
        validation,
        calibration,
        overlapping=len(dataset.examples) - len(examples),
        seen=Seen(seen.training | _texts(training), seen.validation | _texts(validation)),
        steps=max(round(epoch * recipe.epochs), 1),
        schedule_steps=max(round(epoch * recipe.schedule_epochs), 1),
    )


def _split(examples: list[Example], validation: list[Example], seen: set[int], seed: int) -> list[list[Example]]:
    """Hold rows out for validation, unless some are given, and for calibration. No earlier run has trained on them."""
    if not examples:
        raise InputError("Every training row shares a text or a group with the validation rows. Give other rows.")
    count = len(examples)
    fewest = max(min(count // 10, 50), 1)
    held = max(min(count // 10, 4000), 2 * fewest)
    picking = max(held * 3 // 10, fewest)  # the guarantee has more use for rows than the choice of a checkpoint has
    sizes = [0 if validation else picking, held - picking]
    training, drawn, calibration = split_off(examples, sizes, seed, lambda row: text_digest(row.text) not in seen)
    if not (validation or drawn):
        raise InputError(
            f"None of the {count} rows can be held out: they share their texts or groups, or the model has been "
            "trained on them. Add other rows, or name a file of them with --validation."
        )
    training = [row for row in training if row.weight]
    if not training:
        raise InputError("Every training row has the weight 0. Give some rows a weight.")
    return [training, validation or drawn, calibration]


def _texts(rows: Sequence[Example]) -> set[int]:
    return {text_digest(row.text) for row in rows}


def _digest(rows: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    schemas: dict[int, bytes] = {}
    for row in rows:
        if id(row.questions) not in schemas:
            schemas[id(row.questions)] = hashlib.sha256(ascii(schema_of(row.questions)).encode()).digest()
        labels = [(name, *label) for name, label in row.labels.items()]
        digest.update(schemas[id(row.questions)] + ascii((row.text, labels, row.weight, row.group)).encode())
    return digest.hexdigest()
