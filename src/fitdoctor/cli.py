"""The `fitdoctor` command: arguments in, text out. Results go to stdout, progress to stderr."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fitdoctor
from fitdoctor.core.errors import InputError

if TYPE_CHECKING:
    from fitdoctor import Model, Report

app = typer.Typer(
    help="Finds out why a model does not generalise, and which remedy fixes it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Text, not Path, so that messages quote the name as it was typed.
Table = Annotated[str, Argument(help="A CSV, TSV, Parquet or Excel file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="The folder that `fit` wrote.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where to save. An earlier result there is kept.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of the summary.")]
Single = Annotated[bool, Option("--single", help="Use the best single network, not the blend.")]


def _column(help: str) -> typer.models.OptionInfo:
    return Option(metavar="COL", help=help)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fitdoctor {fitdoctor.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    table: Table,
    target: Annotated[str, _column("The column to predict.")],
    group: Annotated[str | None, _column("Rows that share its value are never split.")] = None,
    time: Annotated[str | None, _column("Train on earlier rows, score on later ones.")] = None,
    ignore: Annotated[list[str] | None, _column("Leave it out. May be repeated.")] = None,
    weight: Annotated[str | None, _column("Weight the rows by it.")] = None,
    task: Annotated[str | None, Option(help="regression or classification.")] = None,
    metric: Annotated[
        str | None,
        Option(help="rmse, mse, mae, r2; log_loss, accuracy, balanced_accuracy, auc, brier."),
    ] = None,
    test: Annotated[
        str | None, Option(metavar="TABLE", help="Held-out rows for the headline score.")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="RECIPE", help='The model to diagnose, as "hidden=(256, 256), epochs=50".'),
    ] = None,
    effort: Annotated[str, Option(help="quick, normal or thorough.")] = "normal",
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Return the best model found by then.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same result.")] = 0,
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None,
    out: Out = Path("fitdoctor-result"),
    json: Json = False,
) -> None:
    """Diagnose a network on a table, try the remedies, and save the treated model."""
    from fitdoctor.store.folder import check_writable

    check_writable(out)
    report = fitdoctor.fit(
        table,
        target,
        group=group,
        time=time,
        ignore=ignore or (),
        weight=weight,
        task=task,
        metric=metric,
        test=test,
        start=start,
        effort=effort,
        budget=budget,
        seed=seed,
        threads=threads,
        progress=True,
    )
    _deliver(report, out, json)


@app.command()
def predict(
    folder: Folder,
    table: Table,
    keep: Annotated[list[str] | None, _column("Copy it to the output. May be repeated.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to stdout.")] = None,
    single: Single = False,
) -> None:
    """Predict with a saved model. Writes CSV: the prediction, then class probabilities."""
    from fitdoctor.report.spreadsheet import to_csv
    from fitdoctor.report.wording import dropped_subject
    from fitdoctor.store.folder import replace_file, result_files
    from fitdoctor.tables.read import read_table

    model, rows = _model(folder, single), read_table(table)
    if out and out.exists() and any(map(out.samefile, [Path(table), *result_files(folder)])):
        raise InputError(
            f"--out {out} would overwrite the input or the result. Choose another file."
        )
    kept = [rows.verbatim(name) for name in keep or ()]
    frame = model.predict_frame(rows)
    for skipped in rows.skipped:
        _note(f"Skipped {dropped_subject(skipped)}: {skipped.reason}")
    for place, column in enumerate(kept):
        name = f"{column.name}_input" if column.name in frame else column.name
        frame.insert(place, name, column, allow_duplicates=True)
    if out:
        replace_file(out, to_csv(frame).encode())
        _note(f"Wrote {len(frame):,} predictions to {out}")
    else:
        sys.stdout.buffer.write(to_csv(frame).encode())


@app.command()
def evaluate(folder: Folder, table: Table, single: Single = False, json: Json = False) -> None:
    """Measure a saved model's error on new rows that have the target."""
    import msgspec

    result = _model(folder, single).evaluate(table)
    if json:
        print(msgspec.json.encode(result).decode())
        return
    metric, error, rows, skipped = (
        result.pop(key) for key in ("metric", "error", "rows", "rows_skipped")
    )
    left_out = f" ({skipped:,} more had no target or no weight)" if skipped else ""
    print(f"{metric} {error:.6g} on {rows:,} rows{left_out}")
    print("also: " + ", ".join(f"{k} {v:.4g}" for k, v in result.items() if k != metric))


@app.command()
def demo(out: Out = Path("fitdoctor-demo"), json: Json = False) -> None:
    """Run `fit` on the diabetes table that scikit-learn ships."""
    from sklearn.datasets import load_diabetes

    table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={"target": "progression"})
    _deliver(fitdoctor.fit(table, "progression", progress=True), out, json)


def _model(folder: Path, single: bool) -> "Model":
    model = fitdoctor.load(folder).model
    if model is None:
        raise InputError(f"{folder} holds a report but no model. Give a folder that `fit` wrote.")
    return model.single if single else model


def _deliver(report: "Report", out: Path, json: bool) -> None:
    from rich.console import Console

    earlier = report.save(out)
    if json:
        sys.stdout.buffer.write(report.to_json().encode())
    else:
        Console().print(report)
    sys.stdout.flush()
    _note(f"Saved in {out}. The full report is {out / 'report.html'}", "\n")
    if earlier:
        _note(f"The earlier result is now in {earlier}")


def _note(text: str, before: str = "") -> None:
    from fitdoctor.report.wording import printable

    print(before + printable(text), file=sys.stderr)


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        _note(f"Error: {error}")
        sys.exit(2)
