"""Runs passes of the token tree on the tuned decoder, and turns what it remembers into states for the tree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from nimble_backends.candidates import read_candidates
from nimble_backends.torch.buckets import pad_tokens
from nimble_backends.torch.decoder import Decoder, Output, Past
from nimble_backends.torch.packing import Packed, Packing, pack
from nimble_core.passes import Pass
from nimble_core.tree import Node, Tokens

Forward = Callable[[Packed, Past, bool], Output]


@dataclass(frozen=True, slots=True)
class TorchState:
    memory: Tensor  # [L, 2, Hkv, tokens, d] keys and values of the node's own tokens
    recurrent: tuple[Tensor, ...] = ()  # [L, W, C] convolution rows and [L, H, dk, dv] states, at the node's end
    resumable: bool = True

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.memory, *self.recurrent))

    def split(self, at: int) -> tuple[Self, Self]:
        upper, lower = (part.clone() for part in self.memory.tensor_split([at], 3))
        cut = type(self)(upper, (), resumable=self.resumable and not self.recurrent)
        return cut, type(self)(lower, self.recurrent, self.resumable)


class TorchRunner:
    def __init__(self, decoder: Decoder, pass_tokens: int, forward: Forward | None = None) -> None:
        """`forward` may replace the decoder's own. It is given index arrays that are still on the CPU."""
        self.decoder, self.pass_tokens = decoder, pass_tokens
        self.forward = forward or (lambda packed, past, save: decoder.forward(pad_tokens(packed), past, save))
        layers = decoder.recurrent
        rows, states = (layers[0].rows_shape, layers[0].state_shape) if layers else ((0,), (0,))
        self.history = rows[0]
        self.start = (
            torch.zeros((), device=decoder.device, dtype=decoder.dtype).expand(len(layers), *rows),
            torch.zeros((), device=decoder.device).expand(len(layers), *states),
        )

    @torch.inference_mode()
    def run(self, work: Pass) -> tuple[list[list[float]], list[TorchState]]:
        packing = pack(work, self.history)
        try:
            output = self.forward(packing.packed, self.past(packing), bool(work.saves))
            states = [_saved(output, index, packing.starts[node], node) for index, node in enumerate(work.saves)]
            return self._logits(output.hidden, [candidates for _, candidates in work.reads]), states
        except RuntimeError as error:
            # Only the GPU's allocator has an exception of its own.
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                raise MemoryError from None
            raise

    def past(self, packing: Packing) -> Past:
        entries = [self.start if node.parent is None else _state(node).recurrent for node in packing.entries]
        rows, states = (
            parts[0][:, None] if len(parts) == 1 else torch.stack(parts, 1)
            for parts in zip(*entries or [self.start], strict=True)
        )
        return Past([_state(node).memory for node in packing.past], rows, states)

    def _logits(self, hidden: Tensor, candidates: list[Tokens]) -> list[list[float]]:
        def logits_of(tokens: np.ndarray) -> np.ndarray:
            rows = self.decoder.head[torch.from_numpy(tokens).to(hidden.device)]
            return self.decoder.logits(hidden, rows).cpu().numpy()

        return read_candidates(candidates, logits_of)


def _state(node: Node) -> TorchState:
    return cast(TorchState, node.state)


def _saved(output: Output, index: int, start: int, node: Node) -> TorchState:
    """Copy one node's share out of a pass, so that it holds no more memory than it is charged for."""
    memory = torch.stack([layer[:, :, start : start + len(node.tokens)] for layer in output.memory])
    kinds = (output.rows, output.states) if output.rows else ()
    return TorchState(memory, tuple(torch.stack([layer[index] for layer in layers]) for layers in kinds))
