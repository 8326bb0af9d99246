"""The training loop. Each step depends only on the seed and its number, so a resumed run ends where it would have."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

import torch

from nimble_core.errors import InputError
from nimble_core.labelled import Example
from nimble_training.batches import batches, varied
from nimble_training.plan import Plan
from nimble_training.run_folder import RunFolder
from nimble_training.trainer import Trainer

OnProgress = Callable[[int, int, str], None]

_LEAST_LOOKS = 4  # at the validation rows, in a run
_MOST_STEPS_UNSEEN = 500
_SAVE_SECONDS = 20.0
_SAVE_SHARE = 0.02  # of the run's time, at most


@dataclass(slots=True)
class Progress:
    step: int = 0
    seconds: float = 0.0
    before: dict[str, Any] = field(default_factory=dict)  # the measures of the validation rows, and of earlier data
    best: dict[str, Any] = field(default_factory=dict)  # the same for the checkpoint that is kept, and its step


def run_steps(
    plan: Plan, trainer: Trainer, folder: RunFolder, earlier: dict[str, list[Example]], on_progress: OnProgress
) -> Progress:
    """Train from the folder's last state to the end, keeping the best adapter there."""
    recipe, form = plan.recipe, plan.contract.form
    assert recipe.batch_size and recipe.learning_rate
    tensors, saved = folder.load_state()
    trainer.whiten(plan.training)  # on the first weights, so that a resumed run finds the same
    trainer.restore(tensors)
    progress = Progress(**saved)
    started = time.monotonic() - progress.seconds

    def look(label: str) -> dict[str, Any]:
        on_progress(progress.step, plan.steps, label)
        measure = asdict(trainer.measure(plan.validation))
        if not math.isfinite(measure["log_loss"]):
            raise _diverged(progress, folder)
        folder.log(step=progress.step, seconds=round(time.monotonic() - started, 2), validation=measure)
        return measure

    def on_earlier() -> dict[str, Any]:
        return {"earlier": {name: trainer.measure(rows).accuracy for name, rows in earlier.items()}}

    if not progress.before:
        progress.before = look("Measuring the start") | on_earlier()
    looks = max(_LEAST_LOOKS, plan.steps // _MOST_STEPS_UNSEEN)
    stops = {math.ceil(plan.steps * number / looks) for number in range(1, looks + 1)}
    usual_weight = fmean(row.weight for row in plan.training)
    next_save = time.monotonic() + _SAVE_SECONDS
    for batch in islice(batches(plan.training, recipe.batch_size, recipe.seed), progress.step, plan.steps):
        rng = random.Random(f"{recipe.seed} step {progress.step}")
        torch.manual_seed(rng.getrandbits(48) + trainer.processes.process_index)
        rate = recipe.learning_rate * _rate_share(progress.step, plan.schedule_steps, recipe.warmup)
        loss = trainer.step(varied(batch, form.layout, rng), rate, usual_weight)
        if math.isnan(loss):
            raise _diverged(progress, folder)
        progress.step, progress.seconds = progress.step + 1, time.monotonic() - started
        folder.log(step=progress.step, seconds=round(progress.seconds, 2), loss=loss, learning_rate=rate)
        if progress.step in stops:
            measure = look("Validating")
            if measure["scaled_log_loss"] <= progress.best.get("scaled_log_loss", math.inf):
                progress.best = measure | on_earlier() | {"step": progress.step}
                if folder.writes:
                    trainer.network.adapter.save(folder.path)
        if progress.step in stops or time.monotonic() > next_save:
            now = time.monotonic()
            folder.save_state(trainer.state(), asdict(progress))
            next_save = time.monotonic() + max(_SAVE_SECONDS, (time.monotonic() - now) / _SAVE_SHARE)
        on_progress(progress.step, plan.steps, f"Training, loss {loss:.3f}")
    return progress


def _rate_share(step: int, steps: int, warmup: float) -> float:
    """Rise in a line over the warm-up, then fall in a line to 0 at the end of the schedule."""
    rising = math.ceil(steps * warmup)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)


def _diverged(progress: Progress, folder: RunFolder) -> InputError:
    kept = f"{folder.path} keeps the adapter of step {progress.best['step']}" if progress.best else "Nothing was saved"
    return InputError(
        f"The loss is not finite after step {progress.step}, so training stopped. {kept}. "
        "Train again with a lower --learning-rate."
    )
