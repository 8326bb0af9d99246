"""The trainable weights. PEFT names, starts and saves them, so that the result is an ordinary LoRA adapter."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors.torch import save
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nimble_backends.lora import Patch, read_patches
from nimble_backends.tensor_files import EMBEDDINGS, HEAD, embedding_name, plain_name, stored_tensors
from nimble_backends.torch.weights import read_tensor
from nimble_core.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from nimble_core.contract import Contract
from nimble_core.errors import InputError, ModelError
from nimble_core.files import write_whole
from nimble_core.layouts import choice_words
from nimble_core.tokenizer import AFTER_WORD, Tokenizer
from nimble_training.recipe import Recipe

_NAME = "default"
_RANK = 16
_VISION = r"(.*\.)?(visual|vision_tower|multi_modal_projector)\..*"


class Adapter:
    """Wraps `base`, whose own weights may be on the meta device. Goes on from the parent's adapter, if any."""

    def __init__(
        self,
        base: Any,
        parent: Checkpoint,
        contract: Contract,
        recipe: Recipe,
        tokenizer: Tokenizer,
        device: torch.device,
    ) -> None:
        self.tokens = [token for field in contract.form.learned for token in field.tokens]
        patches = _earlier_patches(parent)
        earlier = {name.removesuffix(".weight"): patch for name, patch in patches.items() if name != HEAD}
        if HEAD in patches and not set(patches[HEAD].rows) <= {
            t for f in parent.contract.form.learned for t in f.tokens
        }:
            raise _cannot_continue(parent)
        config = LoraConfig(
            task_type="CAUSAL_LM",
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
            trainable_token_indices={"lm_head": self.tokens} if self.tokens else None,
            **_shape(earlier, recipe, base, learned=bool(self.tokens)),
        )
        self.model: Any = get_peft_model(base, config)
        self.config = self.model.peft_config[_NAME]
        self.config.base_model_name_or_path, self.config.revision = contract.base_model, contract.base_revision
        self.parameters = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        for weight in self.parameters.values():
            torch.utils.swap_tensors(weight, nn.Parameter(torch.zeros(weight.shape, device=device)))
        self.layers = {plain_name(name): one for name, one in self.model.named_modules() if isinstance(one, LoraLayer)}
        self.rows = next((weight for name, weight in self.parameters.items() if "trainable_tokens" in name), None)

        def load(patch: Patch, role: str) -> Tensor:
            return read_tensor(parent.folder / ADAPTER_WEIGHTS, patch.tensors[role], device).float()

        torch.manual_seed(recipe.seed)
        with torch.no_grad():
            for name, layer in self.layers.items():
                layer.reset_lora_parameters(_NAME, True)
                for role, factor in zip("ab", self.factors(name)[:2], strict=True) if name in earlier else ():
                    factor.copy_(load(earlier[name], role))
            if self.rows is not None:
                trained = (
                    dict(zip(patches[HEAD].rows, load(patches[HEAD], "rows"), strict=True)) if HEAD in patches else {}
                )
                for row, first in zip(self.rows, _first_rows(parent, contract, tokenizer, trained), strict=True):
                    row.copy_(first)

    def factors(self, module: str) -> tuple[Tensor, Tensor, float]:
        """Return A [r, in], B [out, r] and the scale of their product, for the linear layer with this plain name."""
        layer: Any = self.layers[module]
        return layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight, layer.scaling[_NAME]

    def save(self, folder: Path) -> None:
        config = deepcopy(self.config)
        config.inference_mode = True
        if not (folder / ADAPTER_WEIGHTS).exists():
            config.save_pretrained(str(folder))
        tensors = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        write_whole(folder / ADAPTER_WEIGHTS, save(tensors, {"format": "pt"}))


def layer_number(module: str) -> int:
    """Return the place of the layer that holds a module, or -1 for a module outside the layers."""
    return next((int(part) for part in module.split(".") if part.isdecimal()), -1)


def _top_layers(base: Any, count: int | None, learned: bool) -> list[str]:
    """Name the linear modules of the text model's last `count` layers.

    By default that is all of them, or for learned codes the upper half: it learns nearly as much in each step, and a
    step takes two thirds of the time.
    """
    linear = [name for name, module in base.named_modules() if isinstance(module, nn.Linear | Conv1D)]
    numbers = {name: layer_number(name) for name in linear if not re.match(_VISION, name)}
    depth = max(numbers.values()) + 1
    first = max(depth - count, 0) if count else depth // 2 * learned
    return [name for name, number in numbers.items() if number >= first]


def _earlier_patches(parent: Checkpoint) -> dict[str, Patch]:
    if parent.adapter is None:
        return {}
    patches = read_patches(parent.adapter, {name: one.shape for name, one in stored_tensors(parent.weights).items()})
    for name, patch in patches.items():
        if name in EMBEDDINGS or patch.tensors.keys() != ({"rows"} if name == HEAD else {"a", "b"}):
            raise _cannot_continue(parent)
    return patches


def _cannot_continue(parent: Checkpoint) -> ModelError:
    return ModelError(
        f"Adapter {parent.name!r} is more than LoRA on linear layers, so training cannot go on from it. "
        "Merge it with `nimble merge-adapter`, and train from the result."
    )


def _shape(earlier: dict[str, Patch], recipe: Recipe, base: Any, learned: bool) -> dict[str, Any]:
    """Return the settings that say which layers are adapted, and at which rank and scale."""
    if not earlier:
        rank = recipe.rank or _RANK
        return {
            "target_modules": _top_layers(base, recipe.layers, learned),
            "r": rank,
            "lora_alpha": recipe.alpha or 2 * rank,
        }
    if recipe.layers is not None:
        raise InputError("An adapter goes on with its own layers. Leave out layers.")
    ranks = {name: patch.rank for name, patch in earlier.items()}
    alphas = {name: patch.rank * patch.scale for name, patch in earlier.items()}
    rank, alpha = max(ranks.values()), max(alphas.values())
    if recipe.rank not in (None, rank) or recipe.alpha not in (None, alpha):
        raise InputError(f"The adapter has rank {rank} and alpha {alpha:g}, and goes on with them. Leave both out.")
    return {
        "target_modules": list(earlier),
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": {name: own for name, own in ranks.items() if own != rank},
        "alpha_pattern": {name: own for name, own in alphas.items() if own != alpha},
    }


def _first_rows(
    parent: Checkpoint, contract: Contract, tokenizer: Tokenizer, trained: dict[int, Tensor]
) -> list[Tensor]:
    """Start a new choice's row at the mean of its words' rows, and an earlier choice's where it was."""
    stored = stored_tensors(parent.weights)
    name = HEAD if HEAD in stored else embedding_name(stored)
    if name is None:
        raise ModelError(f"Model {parent.name!r} has no lm_head in which to learn codes. Use words as codes.")
    head = read_tensor(stored[name].file, stored[name].name, torch.device("cpu"))
    earlier = {
        token: trained.get(token, head[token]) for field in parent.contract.form.learned for token in field.tokens
    }
    rows = []
    for field in contract.form.learned:
        spelled = (
            tokenizer.encode(f" {words}", AFTER_WORD) for words in choice_words(contract.form.wording, field.question)
        )
        own = [head[list(tokens)].float().mean(0) for tokens in spelled]
        own += [torch.stack(own).mean(0)] * (len(field.tokens) - len(own))  # a multi field's "no"
        rows += [earlier.get(token, row) for token, row in zip(field.tokens, own, strict=True)]
    return rows
