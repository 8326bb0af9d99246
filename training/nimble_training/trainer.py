"""One step of training, and one look at held-out rows, on one process or shared among several."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from accelerate import PartialState
from accelerate.utils import broadcast, reduce
from torch import Tensor

from nimble_core.labelled import Example
from nimble_training.encoding import Encoder
from nimble_training.losses import LOSS_FUNCTIONS, Targets, cross_entropy, none_as_runner_up
from nimble_training.network import Network
from nimble_training.whitening import SAMPLE, Whitening

_MOST_GRADIENT = 1.0
_TEMPERATURES = 2 ** torch.linspace(-2, 3, 21)


@dataclass(frozen=True, slots=True)
class Measure:
    accuracy: float
    log_loss: float
    scaled_log_loss: float  # at the best temperature: calibration mends overconfidence, so this picks the checkpoint


class Trainer:
    def __init__(self, network: Network, encoder: Encoder, loss: str, processes: PartialState) -> None:
        self.network, self.encoder, self.loss, self.processes = network, encoder, LOSS_FUNCTIONS[loss], processes
        self.weights = network.adapter.parameters
        self.device = next(iter(self.weights.values())).device
        # The gradients are views of one tensor, so that summing over processes and clipping are one operation each.
        sizes = [weight.numel() for weight in self.weights.values()]
        self.gradient = torch.zeros(sum(sizes), device=self.device)
        for weight, part in zip(self.weights.values(), self.gradient.split(sizes), strict=True):
            weight.grad = part.view_as(weight)
        self.optimiser = torch.optim.AdamW(self.weights.values(), weight_decay=0.0, fused=True)
        self.whitening: Whitening | None = None

    @torch.no_grad()
    def whiten(self, examples: Sequence[Example]) -> None:
        """Learn from some of these rows how to step the rows of learned codes, if there are any."""
        if self.network.adapter.rows is not None:
            fields = fmean(min(len(example.labels), len(example.questions)) for example in examples)
            count = min(math.ceil(SAMPLE / fields), len(examples))
            pieces = self.encoder.pieces(random.Random(0).sample(examples, count), self.network.piece_tokens)
            hidden = broadcast(torch.cat([self.network.hidden(piece.distinct_readouts()) for piece in pieces]))
            self.whitening = Whitening(hidden) if hidden.isfinite().all() else None

    def backward(self, batch: Sequence[Example], usual_weight: float = 1.0) -> float:
        """Leave the batch's gradient in `gradient`, and return its loss.

        The loss is divided by the weight that this many labels usually have. The batch's own would cancel the weights.
        """
        self.gradient.zero_()
        scale = 1 / (usual_weight * sum(len(example.labels) for example in batch))
        total = torch.zeros((), device=self.device)
        for log_p, targets in self._answers(batch):
            loss = ((self.loss(log_p, targets) + none_as_runner_up(log_p, targets)) * targets.weights).sum() * scale
            loss.backward()
            total += loss.detach()
        if self.processes.num_processes > 1:
            self.gradient.copy_(reduce(self.gradient, "sum"))
        return float(reduce(total, "sum"))

    def step(self, batch: Sequence[Example], rate: float, usual_weight: float = 1.0) -> float:
        """Return the loss. If it or its gradient is not finite, return NaN and change nothing."""
        loss, length = self.backward(batch, usual_weight), float(self.gradient.norm())
        if not math.isfinite(loss + length):
            return math.nan
        self.gradient.mul_(_MOST_GRADIENT / max(length, _MOST_GRADIENT))
        self.optimiser.param_groups[0]["lr"] = rate
        rows = self.network.adapter.rows
        if rows is None or rows.grad is None or self.whitening is None:
            self.optimiser.step()
            return loss
        before = rows.detach().clone()
        rows.grad.copy_(self.whitening(rows.grad))
        self.optimiser.step()
        rows.detach().copy_(before + self.whitening(rows.detach() - before))
        return loss

    @torch.no_grad()
    def measure(self, examples: Sequence[Example]) -> Measure:
        """Rows count by their weights."""
        sums = torch.zeros(3 + len(_TEMPERATURES), device=self.device)
        for log_p, targets in self._answers(examples):
            right = targets.shares.gather(1, log_p.argmax(1, keepdim=True))[:, 0] == targets.shares.amax(1)
            losses = [cross_entropy((log_p / scale).log_softmax(-1), targets) for scale in (1, *_TEMPERATURES.tolist())]
            sums += torch.stack([torch.ones_like(losses[0]), right.float(), *losses]) @ targets.weights
        weight, *totals = reduce(sums, "sum").tolist()
        accuracy, log_loss, *scaled = (total / (weight or 1) for total in totals)
        return Measure(accuracy, log_loss, min(scaled))

    def state(self) -> dict[str, Tensor]:
        """Return all that a step depends on. The tensors are the live ones."""
        tensors = {f"weight/{name}": weight.detach() for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in self.optimiser.state[weight].items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            if kind == "weight":
                self.weights[name].detach().copy_(tensor)
            else:
                self.optimiser.state[self.weights[name]][kind] = tensor.to(self.device, copy=True)

    def _answers(self, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Targets]]:
        """Yield this process's share of the rows, a piece at a time."""
        own = examples[self.processes.process_index :: self.processes.num_processes]
        for piece in self.encoder.pieces(own, self.network.piece_tokens):
            yield self.network.log_probabilities(piece), piece.targets(self.device)
