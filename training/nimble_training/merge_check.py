"""Measures what saving a merged model did to its scores."""

from dataclasses import dataclass
from itertools import chain

from nimble_backends.torch.load import load
from nimble_core.backend import BackendOptions
from nimble_core.checkpoint import Checkpoint
from nimble_core.probes import TOLERANCE, largest_gap, probe, probe_readouts
from nimble_core.settings import token_limit
from nimble_core.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class MergeCheck:
    gap: float  # the largest difference in any candidate's probability
    readouts: int
    tolerance: float = TOLERANCE

    @property
    def passed(self) -> bool:
        return self.gap <= self.tolerance


def compare(unmerged: Checkpoint, merged: Checkpoint) -> MergeCheck:
    """Score the same probes on both, in float32 so that only the saved weights differ."""
    before, after = _probabilities(unmerged), _probabilities(merged)
    return MergeCheck(largest_gap(before, after), len(before))


def _probabilities(checkpoint: Checkpoint) -> list[list[float]]:
    contract, limit = checkpoint.contract, token_limit(checkpoint, None)
    by_text = probe_readouts(Tokenizer(checkpoint.tokenizer), contract.form, contract.schema, limit)
    return probe(load(checkpoint, BackendOptions("cpu", "float32"), streamed=True), list(chain(*by_text)))
