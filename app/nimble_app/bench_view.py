"""Draw the report of `nimble bench`."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

Entry = Mapping[str, Any]

_NOISY = 1.5  # median over best


def show_bench(report: Entry, console: Console) -> None:
    hardware = report["hardware"]
    setup = [report["backend"], report["dtype"], hardware["gpu"] or hardware["cpu"]]
    if report["backend"] == "cpu":
        setup.append(_count(report["threads"], "thread"))
    console.print(Text(report["model"], style="bold"))
    console.print(Text(", ".join(setup), style="dim"))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    table.add_column("Shape", no_wrap=True)
    table.add_column("Engine", no_wrap=True)
    for title in ("Median ms", "Best ms", "Runs", "Ratio", "Gap"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, shape in report["shapes"].items():
        labels = [name, _count(shape["fields"], "field"), _count(shape["tokens"]["distinct"], "token")]
        rows = list(_rows(shape))
        for index in range(max(len(rows), len(labels))):
            style, cells = rows[index] if index < len(rows) else ("", [])
            label = Text(labels[index] if index < len(labels) else "", style="dim" if index else "bold")
            table.add_row(label, *(Text(cell, style=style) for cell in cells))
        table.add_section()
    console.print(Padding(table, (1, 0), expand=False))

    for line in _findings(report):
        console.print(Text(line))
    legend = "Ratio: median time over Nimble's. Gap: largest difference from Nimble's probabilities. Tokens: distinct."
    console.print(Text(legend, style="dim"))


def _rows(shape: Entry) -> Iterator[tuple[str, list[str]]]:
    yield "bold", ["nimble", *_times(shape["nimble"])]
    for name, peer in sorted(shape["peers"].items(), key=lambda item: item[1]["median_ms"]):
        yield "", [name, *_times(peer), f"{peer['ratio']:.2f}x", f"{peer['probability_gap']:.4f}"]
    if floor := shape["floor"]:
        yield "dim", ["floor: linear layers", *_times(floor)]
        yield "dim", ["  + attention products", _ms(floor["attention_ms"])]


def _findings(report: Entry) -> Iterator[str]:
    for name, shape in report["shapes"].items():
        if shape["fastest_peer"]:
            yield f"{name}: {shape['ratio']:.2f}x the speed of the fastest peer, {shape['fastest_peer']}."
        if any(entry["median_ms"] > _NOISY * entry["best_ms"] for entry in (shape["nimble"], *shape["peers"].values())):
            yield f"{name}: times varied widely. Run again when the machine is idle."
        if new := shape.get("new_question"):
            cached, cold = _ms(new["cached"]["median_ms"]), _ms(new["cold"]["median_ms"])
            yield f"{name}: a new question on the cached text takes {cached} ms; cold, {cold} ms ({new['ratio']:.1f}x)."
        for peer, reason in shape["left_out"].items():
            yield f"{name}: {peer} was left out: {reason}."
    for peer, reason in report["left_out"].items():
        yield f"{peer} was left out: {reason}."


def _times(entry: Entry) -> list[str]:
    return [_ms(entry["median_ms"]), _ms(entry["best_ms"]), str(entry["runs"])]


def _ms(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
