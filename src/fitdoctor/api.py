"""The public functions. They wire the parts together."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import pandas as pd

from fitdoctor.backends.mlp.model import Model
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError, needs_extra
from fitdoctor.core.metrics import find_metric
from fitdoctor.core.quiet import guarded_warnings
from fitdoctor.core.recipe import Recipe, as_recipe
from fitdoctor.execution import journal
from fitdoctor.execution.limits import within_limits
from fitdoctor.execution.options import Options
from fitdoctor.report.report import Report
from fitdoctor.store import folder as store
from fitdoctor.tables.prepare import Prepared, prepare
from fitdoctor.tables.reading import Reading

if TYPE_CHECKING:
    from fitdoctor.backends.mlp.trainer import MakeTrainer


@within_limits
@guarded_warnings(silenced=False)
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
    start: Any = None,
    tune: Mapping[str, Iterable[Any]] | None = None,
    effort: str = "normal",
    budget: float | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    cluster: str | None = None,
    executor: object = None,
    progress: bool = False,
    dates: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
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
        start: The model to diagnose: a Recipe, or a scikit-learn estimator or pipeline. By
            default a plain, unregularised network.
        tune: Values to try for an estimator's parameters, such as `{"alpha": [0.1, 10]}`.
        effort: "quick", "normal" or "thorough".
        budget: A limit in seconds, after which the best model so far is returned.
        seed: The same seed gives the same result, at any number of threads.
        out: A folder to save the result in. A study that was stopped resumes from it.
        threads: By default one for each core.
        device: Where large networks train, such as "cuda". Any but "cpu" needs PyTorch.
        cluster: The address of a Dask scheduler to run the jobs on.
        executor: The same, as a Dask client or cluster.
        progress: Whether to show progress on stderr.
        dates: "day-first" or "month-first", where a file could mean either.
        decimal: "point" or "comma", likewise.
        sheet: Of an Excel file. By default the largest.
        encoding: Of a text file. By default it is detected.
    """
    began, folder = monotonic(), None if out is None else Path(out)
    executor = cluster if executor is None else executor
    options = Options(effort, seed, budget, threads, progress, began, folder, str(device), executor)
    ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
    reading, is_own = Reading(dates, decimal, sheet, encoding), hasattr(start, "fit")
    if tune is not None and not is_own:
        raise InputError("tune= is for a scikit-learn estimator given as start=.")
    if is_own and options.device != "cpu":
        raise InputError("device= is for fitdoctor's own networks, not for an estimator.")
    if folder is not None:
        store.check_writable(folder)
    roles: dict[str, Any] = {"group": group, "time": time, "weight": weight}
    read = partial(prepare, table, target, ignore=ignore, reading=reading, **roles)

    if is_own:
        from fitdoctor.backends.sklearn.arguments import task_of

        prepared = read(task=task_of(start, task), keep_frame=True)
    else:
        start, prepared = None if start is None else as_recipe(start), read(task=task)
    report = _study(prepared, test, start, tune, metric, options)

    columns = {"target": target} | roles
    given = {name: str(column) for name, column in columns.items() if column is not None}
    chosen = {"ignore": list(map(str, ignore)), "task": task, "metric": metric, "budget": budget}
    chosen |= {"start": None if start is None else " ".join(repr(start).split()), "effort": effort}
    chosen |= vars(reading) | {"device": device != "cpu" and options.device}
    settings = given | {k: v for k, v in chosen.items() if v} | {"seed": options.seed}
    report = replace(report, evidence=replace(report.evidence, settings=settings))
    if folder is None:
        return report
    earlier = report.save(folder)
    if not report.evidence.partial:
        journal.discard(folder)
    return replace(report, earlier=earlier)


def _study(
    prepared: Prepared, test: object, start: Any, tune: object, metric: str | None, options: Options
) -> Report:
    from fitdoctor.backends.mlp.backend import NetworkBackend
    from fitdoctor.study.plan import table_splits
    from fitdoctor.study.study import examine

    seed = options.seed
    if hasattr(start, "fit"):
        from fitdoctor.backends.sklearn.backend import EstimatorBackend

        estimator = EstimatorBackend(prepared, test, start, tune, metric)
        splits = table_splits(estimator.trainer, estimator.test, seed)
        return Report(*examine(estimator, splits, options))
    make_trainer = _make_trainer(metric, prepared.dataset, options)
    networks = NetworkBackend(prepared, test, start, make_trainer)
    splits = table_splits(networks.trainer, networks.test, seed)
    evidence, model = examine(networks, splits, options)
    assert isinstance(model, Model)
    return Report.of(evidence, model)


def _make_trainer(name: str | None, data: Dataset, options: Options) -> "MakeTrainer":
    metric = find_metric(name, data.classes).suited_to(data)
    if options.device == "cpu":
        from fitdoctor.backends.mlp.trainer import NetworkTrainer

        return partial(NetworkTrainer, metric=metric)
    with needs_extra("torch", "Training on a device"):
        from fitdoctor.backends.mlp.device import DeviceTrainer

    return partial(DeviceTrainer, metric=metric, device=options.device)


def load(folder: str | os.PathLike[str]) -> Report:
    """Open a result that `fit` or `Report.save` wrote. Nothing in the folder is run."""
    return Report(*store.read(Path(folder)))


@within_limits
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
    device: str = "cpu",
    executor: object = None,
    progress: bool = False,
    **reading: str | None,
) -> pd.DataFrame:
    """Cross-validate recipes on the same folds: one row for each, in the order given.

    The columns are `recipe`, `cv_loss`, `standard_error`, `train_loss`, `diverged`, `parameters`,
    `best_epoch` and `metric`. `cv_loss` and `train_loss` are in the metric, and infinite if any
    fold ended in NaN. With `curves`, the column `history` holds errors and gradient sizes during
    training. The other arguments are those of `fit`.
    """
    from fitdoctor.study.comparison import cross_validate

    options = Options(
        seed=seed, threads=threads, progress=progress, device=str(device), executor=executor
    )
    listed = [recipes] if isinstance(recipes, Recipe | str) else recipes
    checked = [as_recipe(recipe) for recipe in listed]
    prepared = prepare(
        table,
        target,
        group=group,
        time=time,
        weight=weight,
        ignore=ignore,
        task=task,
        reading=Reading(**reading),
    )
    make_trainer = _make_trainer(metric, prepared.dataset, options)
    return cross_validate(prepared.dataset, checked, folds, make_trainer, curves, options)
