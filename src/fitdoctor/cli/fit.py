"""`fitdoctor fit` and `fitdoctor demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fitdoctor
from fitdoctor.cli.shared import Dates, Decimal, Encoding, Json, Out, Sheet, Table, column, deliver


def fit(
    table: Table,
    target: Annotated[str, column("The column to predict.")],
    group: Annotated[str | None, column("Rows that share its value are never split.")] = None,
    time: Annotated[str | None, column("Train on earlier rows, score on later ones.")] = None,
    ignore: Annotated[list[str] | None, column("Leave it out. May be repeated.")] = None,
    weight: Annotated[str | None, column("Weight the rows by it.")] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="regression or classification.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="rmse, mse, mae, r2; log_loss, accuracy, balanced_accuracy, auc, brier.",
        ),
    ] = None,
    test: Annotated[
        str | None, Option(metavar="TABLE", help="Held-out rows for the headline score.")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="RECIPE", help='The model to diagnose, as "hidden=(256, 256), epochs=50".'),
    ] = None,
    effort: Annotated[str, Option(metavar="LEVEL", help="quick, normal or thorough.")] = "normal",
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Return the best model found by then.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same result.")] = 0,
    threads: Annotated[
        int | None, Option(metavar="N", help="By default, one for each core.")
    ] = None,
    device: Annotated[
        str, Option(metavar="NAME", help="Where large networks train: cpu, or cuda.")
    ] = "cpu",
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
    ] = None,
    out: Out = Path("fitdoctor-result"),
    json: Json = False,
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Diagnose and treat a network on a table. Saves the report and the treated model."""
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
        device=device,
        cluster=cluster,
        out=out,
        progress=True,
        dates=dates,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )
    deliver(report, out, json)


def demo(out: Out = Path("fitdoctor-demo"), json: Json = False) -> None:
    """Run `fit` on the diabetes table that scikit-learn ships."""
    from fitdoctor.solvers.linear.tracer import compile_solver_ahead

    compile_solver_ahead()  # scikit-learn takes a second to import.
    from sklearn.datasets import load_diabetes

    table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={"target": "progression"})
    deliver(fitdoctor.fit(table, "progression", out=out, progress=True), out, json)
