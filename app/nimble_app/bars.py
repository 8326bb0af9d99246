"""A result as probability bars."""

from typing import Any

from rich.bar import Bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nimble_core.questions import Question

_MOST_CHOICES = 8


def show_result(result: dict[str, Any], questions: tuple[Question, ...], console: Console) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=24, overflow="fold")
    table.add_column(max_width=32, overflow="fold")
    table.add_column(width=24)
    table.add_column(justify="right", no_wrap=True)
    for question in questions:
        field = result["fields"][question.name]
        scores = field["scores"]
        likeliest = sorted(question.choices, key=lambda choice: -scores[choice.key])
        values = field["value"] if question.kind == "multi" else [field["value"]]
        shown = [choice for place, choice in enumerate(likeliest) if place < _MOST_CHOICES or choice.value in values]
        in_order = question.kind == "score" and len(likeliest) <= _MOST_CHOICES
        for place, choice in enumerate(question.choices if in_order else shown):
            chosen = choice.value in values
            style = "bold" if chosen else "dim"
            table.add_row(
                plain("" if place else question.name, "bold cyan"),
                plain(choice.label, style),
                Bar(1, 0, scores[choice.key], color="green" if chosen else "bright_black"),
                Text(f"{scores[choice.key]:.1%}", style),
            )
        if rest := len(likeliest) - len(shown):
            total = "" if question.kind == "multi" else f"{max(1 - sum(scores[one.key] for one in shown), 0):.1%}"
            table.add_row("", Text(f"and {rest} more", "dim"), "", Text(total, "dim"))
        if not values:
            table.add_row("", Text("none applies", "bold"))
        if verdict := _verdict(field):
            table.add_row("", verdict)
        table.add_row()
    console.print(table)
    for name, field in result["fields"].items():
        for found in field.get("evidence", ()):
            line = f'{name} = {found["choice"]}: {100 * found["drop"]:.1f} points less without "{found["text"]}"'
            console.print(plain(line), soft_wrap=True)
    for reason in dict.fromkeys(field["reason"] for field in result["fields"].values() if "reason" in field):
        console.print(Text(reason, "yellow"))
    if cut := result.get("truncated"):
        console.print(Text(f"The text was cut: {cut['from_tokens']} tokens to {cut['to_tokens']}.", "yellow"))
    metrics = result["metrics"]
    counts = f"{metrics['computed_tokens']} of {metrics['prompt_tokens']} prompt tokens computed"
    console.print(Text(f"{metrics['total_seconds'] * 1000:.0f} ms on {result['backend']}, {counts}", "dim"))


def _verdict(field: dict[str, Any]) -> Text:
    words = [("accepted", "green") if field["accepted"] else ("not accepted", "yellow")] if "accepted" in field else []
    words += [("unsure", "yellow")] * field.get("unsure", False)
    words += [("flagged", "yellow")] * field.get("flagged", False)
    words += [(field["action"], "green" if field["action"] == "act" else "yellow")] if "action" in field else []
    words += [(f"by {plain(field['answered_by'])}", "dim")] if "answered_by" in field else []
    return Text(", ").join(Text(*word) for word in words)


def plain(words: str, style: str = "") -> Text:
    """Keep users' words from acting as markup or as terminal codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in words), style)
