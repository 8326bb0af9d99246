"""A checkpoint's tensors, read one at a time with any adapter merged in."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from nimble_backends.lora import Patch, read_patches
from nimble_backends.tensor_files import EMBEDDING, HEAD, stored_tensors
from nimble_backends.torch.linear import GatedLinear, Linear
from nimble_core.checkpoint import ADAPTER_WEIGHTS
from nimble_core.errors import ModelError

Projection = Callable[[Tensor], Tensor]


class Weights:
    """Gives tensors by plain name, on `device`. Only what is asked for is read, and no file stays mapped."""

    def __init__(self, folder: Path, adapter: Path | None, device: torch.device, dtype: torch.dtype) -> None:
        self.folder, self.adapter, self.device, self.dtype = folder, adapter, device, dtype
        self.stored = stored_tensors(folder)
        shapes = {name: stored.shape for name, stored in self.stored.items()}
        self.patches: dict[str, Patch] = read_patches(adapter, shapes) if adapter else {}

    def tensor(self, name: str, dtype: torch.dtype | None = None, source: str | None = None) -> Tensor:
        """Return a tensor in `dtype`, by default as stored. `source` names the one that it is tied to."""
        stored = self.stored.get(source or name)
        if stored is None:
            raise ModelError(f"The weights in {self.folder} lack {name!r}, which config.json calls for.")
        tensor = read_tensor(stored.file, stored.name, self.device)
        dtype = dtype if dtype and tensor.is_floating_point() else tensor.dtype
        if name in self.patches:
            assert self.adapter is not None
            tensor = patched(tensor, self.patches[name], self.adapter)
        return tensor.to(dtype)

    def linear(self, *modules: str, gated_by: str | None = None) -> Projection:
        """Return the named linear layers as one: outputs side by side, or the first, activated, times the second."""
        weight, bias = self.stacked(modules)
        return GatedLinear(weight, bias, gated_by) if gated_by else Linear(weight, bias)

    def stacked(self, modules: Sequence[str]) -> tuple[Tensor, Tensor | None]:
        """Return the weights of linear layers, one below the other, and their biases if they have any."""

        def joined(part: str) -> Tensor:
            return torch.cat([self.tensor(f"{module}.{part}", self.dtype) for module in modules])

        return joined("weight"), joined("bias") if any(f"{m}.bias" in self.stored for m in modules) else None

    def embedding_and_head(self, tied: bool) -> tuple[Tensor, Tensor]:
        """Return both tables, as one tensor where they are equal. Rows are only looked up, so they stay as stored."""
        exact = {name: self.dtype if name in self.patches else None for name in (EMBEDDING, HEAD)}
        embedding = self.tensor(EMBEDDING, exact[EMBEDDING])
        if tied and HEAD not in self.stored:
            if self.patches.keys().isdisjoint(exact):
                return embedding, embedding
            return embedding, self.tensor(HEAD, exact[HEAD], source=EMBEDDING)
        head = self.tensor(HEAD, exact[HEAD])
        return embedding, embedding if torch.equal(head, embedding) else head


class StreamedWeights(Weights):
    """Reads each linear layer anew when it is used. Slow, but a pass then needs memory for one layer only."""

    def linear(self, *modules: str, gated_by: str | None = None) -> Projection:
        load = super().linear
        return lambda x: load(*modules, gated_by=gated_by)(x)


def read_tensor(file: Path, name: str, device: torch.device) -> Tensor:
    with safe_open(file, "pt") as tensors:
        return tensors.get_tensor(name).to(device, copy=True)


def patched(base: Tensor, patch: Patch, adapter: Path) -> Tensor:
    """Return `base` with an adapter's change merged in, in float32."""
    merged = patch.apply(
        base.to(torch.float32, copy=bool(patch.rows)),  # it may be tied to the embedding
        lambda name: read_tensor(adapter / ADAPTER_WEIGHTS, name, base.device).float(),
    )
    return merged.contiguous()
