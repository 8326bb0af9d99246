"""What `nimble train` says before and after a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from nimble_app.bars import plain

if TYPE_CHECKING:
    from nimble_training import Plan

_MOST_CHOICES = 12


def show_plan(plan: "Plan", console: Console) -> None:
    dataset, recipe, form = plan.dataset, plan.recipe, plan.contract.form
    lines = ["Schema, inferred from the labels:"] * bool(dataset.inferred)
    for question in dataset.inferred:
        labels = [choice.label for choice in question.choices]
        more = f" and {len(labels) - _MOST_CHOICES} more" * (len(labels) > _MOST_CHOICES)
        lines.append(f"  {question.name} ({question.kind}): {', '.join(labels[:_MOST_CHOICES])}{more}")
    if dataset.ignored_columns:
        lines.append(f"Not taken as labels: {', '.join(dataset.ignored_columns)}.")
    left_out = [(dataset.unlabelled, "with no label"), (plan.overlapping, "that overlap the validation rows")]
    codes = "" if form.is_encoder else f", codes {form.codes}"
    lines += [
        f"Rows: {len(plan.training):,} for training, {len(plan.validation):,} for validation, "
        f"{len(plan.calibration):,} for calibration"
        + "".join(f"; left out, {count:,} {cause}" for count, cause in left_out if count)
        + ".",
        f"Layout {form.layout}{codes}. Epochs: {recipe.epochs:g}, in {plan.steps:,} steps of "
        f"{recipe.batch_size} rows, at learning rate {recipe.learning_rate:g} in {recipe.dtype}.",
    ]
    for line in lines:
        console.print(plain(line), soft_wrap=True)


def show_training(result: dict[str, Any], output: Path, console: Console) -> None:
    before, after = result["before"]["accuracy"], result["after"]["accuracy"]
    lines = [(f"Wrote {output}: step {result['best_step']:,} of {result['steps']:,}, the best.", "")]
    for name, old in result["earlier"].items():
        flag = " It dropped: to keep it, train on those rows too." * old["dropped"]
        change = f"Accuracy on earlier data, {name}: {old['before']:.1%} before, {old['after']:.1%} after.{flag}"
        lines.append((change, "yellow" * old["dropped"]))
    for name, cause in result["earlier_unchecked"].items():
        lines.append((f"Earlier data, {name}, was not checked. {cause} Name other rows with --earlier.", "yellow"))
    rows = result["validation_rows"]
    lines.append((f"Accuracy on {rows:,} validation rows: {before:.1%} before, {after:.1%} after.", "bold"))
    for line, style in lines:
        console.print(plain(line, style), soft_wrap=True)
