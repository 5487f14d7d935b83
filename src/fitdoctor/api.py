"""The Python doors. They wire the parts together."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from time import monotonic

import pandas as pd

from fitdoctor.core.metrics import find_metric
from fitdoctor.core.recipe import Recipe, as_recipe
from fitdoctor.model.model import Model
from fitdoctor.report.report import Report
from fitdoctor.store import folder as store
from fitdoctor.study.options import Options
from fitdoctor.tables.prepare import prepare


def fit(
    table: object,
    target: str,
    *,
    group: str | None = None,
    time: str | None = None,
    ignore: str | Iterable[str] = (),
    task: str | None = None,
    metric: str | None = None,
    weight: str | None = None,
    test: object = None,
    start: Recipe | str | None = None,
    effort: str = "normal",
    budget: float | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Report:
    """Diagnose a starting model on a table, try the remedies, and return the treated model.

    Args:
        table: A path (CSV, TSV, Parquet, Excel) or a dataframe.
        target: The column to predict.
        group: A column whose rows stay on one side of every split, such as a patient.
        time: A column of dates or numbers. Training then always precedes scoring.
        ignore: Columns to leave out.
        task: "regression" or "classification". By default the target decides.
        metric: What to select by. By default "rmse" or "log_loss".
        weight: A column of row weights.
        test: A held-out table, used for the headline score and nothing else.
        start: The model to diagnose. By default a plain, unregularised network.
        effort: "quick", "normal" or "thorough".
        budget: A limit in seconds, after which the best model so far is returned.
        seed: The same seed gives the same result, at any number of threads.
        out: A folder to save the result in.
        threads: By default one for each core.
        progress: Whether to show progress on stderr.
    """
    began = monotonic()
    from fitdoctor.study.study import examine

    ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
    options = Options(effort, seed, budget, threads, progress, began)
    recipe = None if start is None else as_recipe(start)
    if out is not None:
        store.check_writable(Path(out))
    prepared = prepare(
        table, target, group=group, time=time, weight=weight, ignore=ignore, task=task
    )
    held_out = None if test is None else prepared.labelled(test)
    measure = find_metric(metric, prepared.dataset.classes)

    evidence, blend, single = examine(prepared, held_out, recipe, measure, options)

    model = Model(prepared.schema, prepared.target, blend, single, measure.name, prepared.weight)
    columns = {"target": target, "group": group, "time": time, "weight": weight}
    given = {name: str(column) for name, column in columns.items() if column is not None}
    chosen = {"ignore": list(map(str, ignore)), "task": task, "metric": metric, "budget": budget}
    chosen |= {"start": repr(recipe) if recipe else None, "effort": effort}
    settings = given | {k: v for k, v in chosen.items() if v} | {"seed": options.seed}
    report = Report.of(replace(evidence, settings=settings), model)
    if out is not None:
        report.save(out)
    return report


def load(folder: str | os.PathLike[str]) -> Report:
    """Open a result that `fit` or `Report.save` wrote. Nothing in the folder is run."""
    return Report(*store.read(Path(folder)))


def compare(
    table: object,
    target: str,
    recipes: Iterable[Recipe | str],
    folds: int = 5,
    *,
    group: str | None = None,
    time: str | None = None,
    ignore: str | Iterable[str] = (),
    task: str | None = None,
    metric: str | None = None,
    weight: str | None = None,
    curves: bool = False,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Cross-validate recipes on the same folds: one row for each, in the order given.

    `cv_loss` and `train_loss` are in the metric, and infinite if any fold diverged. With
    `curves`, the column `history` holds errors and gradient sizes during training. The other
    arguments are those of `fit`.
    """
    from fitdoctor.study.comparison import cross_validate

    options = Options(seed=seed, threads=threads, progress=progress)
    listed = [recipes] if isinstance(recipes, Recipe | str) else recipes
    checked = [as_recipe(recipe) for recipe in listed]
    prepared = prepare(
        table, target, group=group, time=time, weight=weight, ignore=ignore, task=task
    )
    measure = find_metric(metric, prepared.dataset.classes)
    return cross_validate(prepared.dataset, checked, folds, measure, curves, options)
