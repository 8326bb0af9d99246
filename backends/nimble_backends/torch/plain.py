"""Any causal model that transformers knows: one whole prompt for each readout. Slow, and right for every family."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from nimble_backends.lora import read_patches
from nimble_backends.tensor_files import plain_name
from nimble_backends.torch.weights import patched
from nimble_core.backend import Between, Reading
from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import ModelError, first_line
from nimble_core.tree import Readout


class _CandidateHead(nn.Module):
    """Stands in for the output layer, so that whatever scaling or capping a family does after it still applies."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias
        self.candidates: list[int] = []

    def forward(self, hidden: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias[self.candidates].float()
        logits = hidden.new_zeros((1, 1, len(self.weight)), dtype=torch.float32)
        logits[..., self.candidates] = F.linear(hidden[:, -1:].float(), self.weight[self.candidates].float(), bias)
        return logits


def load_base(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    """Return the checkpoint's model in transformers, without its adapter."""
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.weights,
            dtype=dtype,
            device_map=device,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise ModelError(f"Cannot load {checkpoint.name!r} as a causal model: {first_line(error)}") from error
    model, report = loaded
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise ModelError(f"The weights of {checkpoint.name!r} lack {min(report['missing_keys'])!r}.")
    return model


class PlainBackend:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self.name, self.dtype, self.device = device.type, str(dtype).removeprefix("torch."), device
        self.model = load_base(checkpoint, device, dtype)
        if checkpoint.adapter is not None:
            named = dict(self.model.named_parameters(remove_duplicate=False))
            names = {plain_name(name): name for name in named}
            patches = read_patches(checkpoint.adapter, {plain: named[name].shape for plain, name in names.items()})
            for plain, patch in patches.items():
                module, _, attribute = names[plain].rpartition(".")
                merged = patched(named.pop(names[plain]).detach(), patch, checkpoint.adapter).to(dtype)
                setattr(self.model.get_submodule(module), attribute, nn.Parameter(merged))
        self.head = _CandidateHead(self.model.get_output_embeddings())
        self.model.set_output_embeddings(self.head)
        self._lock = threading.Lock()

    @torch.inference_mode()
    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        readings, left = [], sum(map(len, readouts))
        for readout in readouts:
            with self._lock:
                self.head.candidates = list(readout.candidates)
                logits = self.model(torch.tensor([readout.tokens], device=self.device), use_cache=False).logits
            readings.append(Reading(logits[0, -1, list(readout.candidates)].tolist(), len(readout)))
            left -= len(readout)
            if between and left:
                between(left)
        return readings

    def clear_cache(self) -> None:
        """This path keeps none."""
