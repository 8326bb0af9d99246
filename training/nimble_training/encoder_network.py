"""An encoder for the training loop. Its own weights are trained, and saved whole."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch import Tensor

from nimble_backends.encoders.backend import distinct_texts
from nimble_backends.encoders.model import EncoderModel
from nimble_core.checkpoint import TOKENIZER_FILES, Checkpoint
from nimble_core.encoder_files import MODULES_FILE
from nimble_core.files import copy_files, write_json
from nimble_core.layouts import PromptFormat
from nimble_core.tree import Passage, Readout
from nimble_training.adapter import layer_number
from nimble_training.encoding import Piece
from nimble_training.losses import ABSENT
from nimble_training.recipe import Recipe

_PIECE_TOKENS = {"cpu": 2048, "cuda": 16_384}
_EMBEDDINGS = re.compile("embed|shared")  # most of a small model, yet a step meets only a few of their rows


class FullWeights:
    rows = None

    def __init__(self, model: EncoderModel, parent: Checkpoint, layers: int | None) -> None:
        self._model, self._parent = model, parent
        named = dict(model.module.named_parameters())
        first = max(map(layer_number, named)) + 1 - layers if layers else 0
        for name, weight in named.items():
            is_unused = model.form.layout == "vectors" and "pooler" in name
            weight.requires_grad_(not (_EMBEDDINGS.search(name) or is_unused or 0 <= layer_number(name) < first))
        self.parameters = {name: weight for name, weight in named.items() if weight.requires_grad}

    def save(self, folder: Path) -> None:
        """Write a model that transformers opens, and for option vectors sentence-transformers too."""
        with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            self._model.module.save_pretrained(scratch)
            copy_files(self._parent.tokenizer, TOKENIZER_FILES, Path(scratch))
            for file in Path(scratch).iterdir():
                file.replace(folder / file.name)
        if self._model.form.layout == "vectors":
            modules = (("Transformer", ""), ("Pooling", "1_Pooling"))
            listed = [
                {"idx": place, "name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for place, (kind, path) in enumerate(modules)
            ]
            is_mean = self._model.form.pooling == "mean"
            pooling = {"pooling_mode_mean_tokens": is_mean, "pooling_mode_cls_token": not is_mean}
            (folder / "1_Pooling").mkdir(exist_ok=True)
            width = {"word_embedding_dimension": self._model.module.config.hidden_size}
            write_json(folder / "1_Pooling" / "config.json", width | pooling)
            write_json(folder / MODULES_FILE, listed)


class EncoderNetwork:
    def __init__(self, parent: Checkpoint, form: PromptFormat, recipe: Recipe, device: torch.device) -> None:
        torch.manual_seed(recipe.seed)  # for a new head
        self.model = EncoderModel(parent, form, device, torch.float32, frozen=False)
        self.adapter = FullWeights(self.model, parent, recipe.layers)
        self.piece_tokens = _PIECE_TOKENS[device.type] // (4 if recipe.gradient_checkpointing else 1)
        self._narrow = recipe.dtype == "bfloat16"

    def hidden(self, readouts: Sequence[Readout]) -> Tensor:
        texts, places = distinct_texts(readouts)
        return self.model.vectors([(Passage(text, len(text)),) for text in texts])[places]

    def log_probabilities(self, piece: Piece) -> Tensor:
        asked = [readout.statements for readout in piece.readouts]
        widest = max(map(len, asked))
        logits, places = self._compare(piece.readouts) if self.model.form.layout == "vectors" else self._read(piece)
        # Two more places hold the logit of a choice with no statement, and that of padding.
        logits = torch.cat([logits, logits.new_tensor([0.0, ABSENT])])
        index = [[next(places) if one else -2 for one in own] + [-1] * (widest - len(own)) for own in asked]
        return F.log_softmax(logits[torch.tensor(index, device=logits.device)], 1)

    def _compare(self, readouts: Sequence[Readout]) -> tuple[Tensor, Iterator[int]]:
        """Return logits, and the place among them of each readout's statements in turn."""
        fields = {id(readout.statements): readout.statements for readout in readouts}
        distinct = {one: place for place, one in enumerate(dict.fromkeys(filter(None, chain(*fields.values()))))}
        columns = {key: [distinct[one] for one in own if one] for key, own in fields.items()}
        texts, rows = distinct_texts(readouts)
        with self._precision():
            vectors = self.model.vectors([*((Passage(text, len(text)),) for text in texts), *distinct])
        logits = self.model.similarity(*vectors.split([len(texts), len(distinct)]))
        pairs = zip(rows, readouts, strict=True)
        return logits.flatten(), (row * len(distinct) + at for row, one in pairs for at in columns[id(one.statements)])

    def _read(self, piece: Piece) -> tuple[Tensor, Iterator[int]]:
        pairs = [(readout.parts[0], passage) for readout in piece.readouts for passage in chain(*readout.statements)]
        with self._precision():
            return self.model.entailment(pairs), iter(range(len(pairs)))

    def _precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self._narrow)
