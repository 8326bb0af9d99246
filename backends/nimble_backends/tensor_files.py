"""A model's safetensors files: which tensors they hold, under names that do not depend on the model's wrapper."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from nimble_core.errors import ModelError, first_line
from nimble_core.files import read_json

EMBEDDING = "embed_tokens.weight"
EMBEDDINGS = (EMBEDDING, "wte.weight", "word_embeddings.weight")  # what a head may be tied to, in any family
HEAD = "lm_head.weight"
INDEX = "model.safetensors.index.json"


@dataclass(frozen=True, slots=True)
class Stored:
    file: Path
    name: str
    shape: tuple[int, ...]


def plain_name(name: str) -> str:
    """Drop the prefixes of PEFT and of vision-language wrappers, leaving `layers.0.mlp.up_proj.weight`, say."""
    return re.sub(r"^((base_model|model|language_model|transformer)\.)+", "", name)


def embedding_name(names: Container[str]) -> str | None:
    return next((name for name in EMBEDDINGS if name in names), None)


def is_text_weight(name: str) -> bool:
    """Tell whether scoring can need the tensor with this plain name."""
    return not name.startswith(("visual.", "vision_tower.", "multi_modal_projector.", "mtp."))


def tensor_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """Read one file's header."""
    try:
        with safe_open(file, "numpy") as tensors:
            return {name: tuple(tensors.get_slice(name).get_shape()) for name in tensors.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"Cannot read the weights in {file}: {first_line(error)}. Fetch them again.") from None


def stored_tensors(folder: Path) -> dict[str, Stored]:
    """List a model's tensors by plain name."""
    names = ["model.safetensors"]
    if not (folder / names[0]).exists() and (folder / INDEX).exists():
        names = sorted({Path(name).name for name in read_json(folder / INDEX).get("weight_map", {}).values()})
    return {
        plain_name(name): Stored(folder / file, name, shape)
        for file in names
        for name, shape in tensor_shapes(folder / file).items()
    }
