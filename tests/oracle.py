"""The slow, obvious way to read logits, and random trees of prompts to check against it."""

import torch
import transformers
from tiny_models import VOCABULARY, model_class

from nimble_core import Prompt
from nimble_core.tree import Readout


def load_plain(folder, dtype=torch.float32):
    return model_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(folder, dtype=dtype).eval()


@torch.no_grad()
def plain_logits(model, prompts):
    """Run each prompt or readout whole through plain transformers: no cache, packing or padding."""
    rows = []
    for one in prompts:
        tokens, candidates = (
            (one.token_ids, one.candidate_ids) if isinstance(one, Prompt) else (one.tokens, one.candidates)
        )
        logits = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits
        rows.append(logits[0, -1, list(candidates)].float().tolist())
    return rows


def largest_gap(got, want):
    pairs = [(a, b) for left, right in zip(got, want, strict=True) for a, b in zip(left, right, strict=True)]
    return torch.tensor(pairs, dtype=torch.float64).diff().abs().max().item()  # NaN if any is


def random_tree(rng, earlier=(), count=10, lengths=(1, 1, 2, 3, 5, 9, 30, 64, 65, 140), vocabulary=VOCABULARY):
    """Readouts with nested forks, uneven branches, repeats, and some that begin others or the `earlier` ones."""

    def run(size):
        return tuple(rng.randrange(vocabulary) for _ in range(size))

    readouts = []
    for _ in range(count):
        known = [*earlier, *readouts]
        parts = rng.choice(known).parts if known and rng.random() < 0.85 else ()
        parts = parts[: rng.randint(1, len(parts))] if parts else ()
        if parts and rng.random() < 0.3:
            parts = (*parts[:-1], parts[-1][: rng.randint(1, len(parts[-1]))])
        if not parts or rng.random() < 0.85:
            parts = (*parts, run(rng.choice(lengths)))
        readouts.append(Readout(parts, run(rng.randint(1, 5)), rng.randint(0, len(parts))))
    return readouts
