"""`nimble curate`, `nimble replay` and `nimble verify-dataset`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nimble_app.progress import progress_bar


def _model(help: str) -> Any:
    return Option(help=help, rich_help_panel="Models (by default none: the sources' own patterns are used)")


def curate(
    sources: Annotated[list[Path], Argument(help="TOML or JSON files, or folders of them.")],
    output: Annotated[Path, Option(help="A new folder, or that of a run to go on with.")],
    pairs: Annotated[int | None, Option(help="Tries for each source. Default: 100, or 10 with an endpoint.")] = None,
    seed: Annotated[int, Option(help="Decides the pairs and the split.")] = 0,
    eval_share: Annotated[float, Option(help="The share of source families that go to eval.jsonl.")] = 0.2,
    writer: Annotated[str | None, _model("The name of a model at --url that writes rules and pairs.")] = None,
    checker: Annotated[str | None, _model("The name of a model that checks them. Default: the writer.")] = None,
    scorer: Annotated[str | None, _model("Check with this Nimble model instead: a folder or a hub id.")] = None,
    url: Annotated[str | None, _model("An OpenAI-compatible endpoint. Its key is OPENAI_API_KEY.")] = None,
    checker_url: Annotated[str | None, _model("Another one for the checker. Its key is CHECKER_API_KEY.")] = None,
    concurrency: Annotated[int, _model("Calls at a time.")] = 4,
    max_calls: Annotated[int | None, _model("Stop after this many new calls.")] = None,
    max_tokens: Annotated[int | None, _model("Stop before new calls could pass this many tokens.")] = None,
) -> None:
    """Write and check pairs of texts that differ in one fact, as training data."""
    import nimble_curation

    with progress_bar("Reading the sources") as on_progress:
        report = nimble_curation.curate(
            sources,
            output,
            pairs=pairs,
            seed=seed,
            eval_share=eval_share,
            writer=writer,
            checker=checker,
            scorer=scorer,
            url=url,
            checker_url=checker_url,
            concurrency=concurrency,
            max_calls=max_calls,
            max_tokens=max_tokens,
            on_progress=on_progress,
        )
    _show_yield(report, output)


def replay(
    run: Annotated[Path, Argument(help="The output folder of `nimble curate`.")],
    output: Annotated[Path, Option(help="A new folder.")],
) -> None:
    """Build a curated dataset again from its records, with no network or key."""
    import nimble_curation

    with progress_bar("Checking the records") as on_progress:
        report = nimble_curation.replay(run, output, on_progress=on_progress)
    _show_yield(report, output)
    print("Every file has the same bytes as in the run.")


def verify_dataset(folder: Annotated[Path, Argument(help="It holds train.jsonl, eval.jsonl, manifest.json.")]) -> None:
    """Check a curated dataset's files and splits, and derive every label again."""
    import nimble_curation

    found = nimble_curation.verify_dataset(folder)
    print(f"Verified: {found['train']:,} training and {found['eval']:,} evaluation rows, {found['pairs']:,} pairs.")
    if found["uncertified"]:
        print(f"The labels of {found['uncertified']:,} rows were not checked, as they have no certificate.")


def _show_yield(report: dict[str, Any], output: Path) -> None:
    print(f"Kept {report['kept']:,} of {report['kept'] + report['rejected']:,} pairs.")
    for reason, count in report["reasons"].items():
        print(f"  Rejected {count:,}: {reason}.")
    if report["calls"]:
        print(f"Calls: {report['calls']:,}, with {report['tokens']:,} tokens.")
    if report["unfinished"]:
        print(f"The cap left {report['unfinished']:,} pairs unfinished. Run `nimble curate` again to go on.")
    print(f"Wrote {output}: {report['rows']['train']:,} rows in train.jsonl, {report['rows']['eval']:,} in eval.jsonl.")
