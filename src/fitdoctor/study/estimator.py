"""A study of a user's own scikit-learn estimator on a table."""

import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped, Evidence, Finding
from fitdoctor.core.metrics import Metric, find_metric
from fitdoctor.core.recipe import plain_values, spell
from fitdoctor.core.repeats import bind_copies
from fitdoctor.core.tuning import Tuning
from fitdoctor.diagnosis.leaks import leaking_columns
from fitdoctor.engines.adapting import adapt, reaching_the_last_step
from fitdoctor.engines.estimator import (
    COPIES,
    FIRST,
    LAST,
    EstimatorTrainer,
    last_step,
    takes_weights,
)
from fitdoctor.remedies.estimators import EstimatorPatient
from fitdoctor.remedies.knobs import Knob, known_knobs
from fitdoctor.study.conclusions import Intake
from fitdoctor.study.effort import EFFORTS
from fitdoctor.study.intake import table_intake
from fitdoctor.study.options import Options, values_by_name
from fitdoctor.study.own import examine_own
from fitdoctor.study.plan import Plan, folds_for, table_lab
from fitdoctor.study.runner import running, winding_up_on_ctrl_c
from fitdoctor.tables.prepare import Prepared

_WIDTH = 100


def task_of(estimator: Any, asked: str | None) -> str:
    if (
        isinstance(estimator, type)
        or not hasattr(estimator, "__sklearn_tags__")
        or not (is_classifier(estimator) or is_regressor(estimator))
    ):
        raise InputError(
            f"start= takes a classifier or a regressor, such as Ridge(); got {estimator!r}."
        )
    if any(isinstance(p, FrozenEstimator) for p in [estimator, *estimator.get_params().values()]):
        raise InputError(
            "A frozen estimator may have seen these rows. Give one that can be fitted."
        )
    task = "classification" if is_classifier(estimator) else "regression"
    if asked is not None and (asked == "regression") != (task == "regression"):
        raise InputError(f"task={asked!r} does not suit {estimator!r}, which is for {task}.")
    return task


def examine_estimator(
    prepared: Prepared,
    test: object,
    estimator: Any,
    tune: Any,
    metric: str | None,
    options: Options,
) -> tuple[Evidence, Any]:
    """The evidence, and the treated estimator, fitted on all rows."""
    (data, copies), frame = bind_copies(prepared.dataset), prepared.frame
    assert frame is not None
    if data.weights is not None and not takes_weights(estimator):
        raise InputError(f"{estimator!r} takes no sample weights. Leave out the weight column.")
    knobs = dict(known_knobs(estimator))
    knobs |= _named_knobs(tune, estimator, knobs)
    start = Tuning({name: estimator.get_params()[name] for name in knobs})
    labels, measure = np.array(prepared.target.classes), _metric(metric, estimator, data.classes)
    trainer = EstimatorTrainer(data, measure, estimator, frame, labels)
    probe = adapt(
        trainer, {c.name: c.type for c in prepared.summary.types if c.name in data.columns}
    )
    features, is_dense = reaching_the_last_step(probe, frame)
    if data.classes:
        trainer.gives_zeros = not trainer.predictions(probe, frame[:200]).all()
    trainer.metric = measure if metric else trainer.loss
    held_out = None if test is None else prepared.labelled(test)
    intake = _intake(prepared, trainer, copies, held_out)

    with running(trainer, options) as runner, winding_up_on_ctrl_c(runner):
        (lab, sample), effort = table_lab(runner, held_out, options.seed), EFFORTS[options.effort]
        patient = EstimatorPatient(
            start=start,
            rows=len(lab.folds[0].train),
            knobs=knobs,
            features=features,
            is_dense=is_dense,
            has_numbers=bool(trainer.continuous),
        )
        plan: Plan[Any] = Plan(lab, patient, effort, folds_for(lab.folds, effort.race_rows), sample)
        if sample:
            frame = prepared.labelled_frame(test) if held_out else frame.iloc[sample.rows]
        treated = examine_own(
            plan, intake, lambda trial: trainer.predictions(trial.model.estimator, frame)
        )
    model, left_out = treated.trial.model if treated.trial else (None, [])
    evidence = replace(
        treated.evidence,
        subject="estimator",
        changes=plain_values(treated.recipe.changes(start)),
        snippet="\n".join(_snippet(trainer, treated.recipe, start, left_out)) + "\n",
    )
    return evidence, model


def _intake(
    prepared: Prepared, trainer: EstimatorTrainer, copies: int, test: Dataset | None
) -> Intake:
    """The estimator gets every column as it is, unless it needs our encoder."""
    intake, summary = table_intake(prepared, trainer.data, copies, test), prepared.summary
    used = list(trainer.frame.columns)
    if trainer.encoder is not None:
        keys = [key for _, _, keys in trainer.encoder.transformers for key in keys]
        used = [key if isinstance(key, str) else used[key] for key in keys]
    given = {str(name).strip() for name in used}
    dropped = [each for each in summary.dropped if each.column not in given]
    dates = [c.name for c in summary.types if c.role == "input" and c.name not in given]
    dropped += [Dropped("a date, which your pipeline must encode", name) for name in dates]
    types = [
        replace(c, role="input" if c.name in given else "dropped")
        if c.role in ("input", "dropped")
        else c
        for c in summary.types
    ]
    unchecked = given & {c.name for c in summary.types if c.role == "dropped"}
    warnings = [*intake.warnings, *_leaks_among(unchecked, trainer)]
    return replace(
        intake,
        summary=replace(summary, dropped=dropped, types=types),
        warnings=[finding for finding in warnings if finding.code != "wild-inputs"],
        remarks=[finding for finding in intake.remarks if finding.code == "repeated-rows"],
    )


def _leaks_among(names: set[str], trainer: EstimatorTrainer) -> list[Finding]:
    """Our own models drop an id, but an estimator gets it, and the rows may be sorted."""
    data, numbers = trainer.data, trainer.frame.select_dtypes("number")
    numbers = numbers.rename(columns=lambda label: str(label).strip())
    numbers = numbers.loc[:, numbers.columns.isin(names)]
    if numbers.empty:
        return []
    # Beside a blank column, since a table's only input is not checked.
    x = np.c_[np.full(len(data), np.nan), numbers.rank().to_numpy(np.float32, na_value=np.nan)]
    columns, levels = ("", *numbers), np.zeros(x.shape[1], np.intp)
    return leaking_columns(replace(data, x=x, levels=levels, columns=columns), columns[:1])


def _metric(name: str | None, estimator: Any, classes: int) -> Metric:
    if not classes or hasattr(estimator, "predict_proba"):
        return find_metric(name, classes)
    metric = find_metric(name or "accuracy", classes)
    ranks = metric.name == "1-auc" and hasattr(estimator, "decision_function")
    if "accuracy" not in metric.name and not ranks:
        raise InputError(f"{estimator!r} gives no probabilities for {name}. Use accuracy.")
    return metric


def _named_knobs(tune: Any, estimator: Any, known: dict[str, Knob]) -> dict[str, Knob]:
    values = values_by_name(tune, "tune", '{"alpha": [0.1, 10]}')
    for name in values.keys() - estimator.get_params().keys():
        raise InputError(
            f"The estimator has no parameter {name!r}. It has: {', '.join(estimator.get_params())}."
        )

    def knob(name: str) -> Knob:
        remedy = known[name].remedy if name in known else "capacity"
        return Knob(remedy, lambda value, rows: [values[name]])

    return {name: knob(name) for name in values}


def _snippet(
    trainer: EstimatorTrainer, recipe: Tuning, start: Tuning, left_out: list[int]
) -> Iterator[str]:
    own = {k: v for k, v in recipe.changes(start).items() if k in recipe.parameters}
    added, encoder = trainer.added_steps(recipe), trainer.encoder
    parts = [step for _, step in added] + [encoder] * (encoder is not None)
    inside = [value for part in parts for value in [part, *part.get_params().values()]]
    imported: list[Any] = [type(value) for value in inside if hasattr(value, "fit")]
    imported += [*filter(inspect.isroutine, inside), *[Pipeline] * bool(parts)]
    is_weighted = trainer.data.weights is not None
    yield f"# Uses your estimator, X{', y and weights' if is_weighted else ' and y'}."
    yield from ["import numpy as np"] * bool(recipe.jitter or left_out)
    yield from ["import pandas as pd"] * bool(recipe.jitter)
    yield "from sklearn.base import clone"
    yield from sorted({f"from {k.__module__.split('._')[0]} import {k.__name__}" for k in imported})
    yield ""
    yield "model = clone(estimator)" + f".set_params({spell(own)})" * bool(own)
    if parts and not isinstance(trainer.estimator, Pipeline):
        yield f"model = Pipeline([({LAST!r}, model)])"
    if encoder is not None:
        yield "encoder = ColumnTransformer(["
        yield from (
            f"    ({n!r}, {_source(step)}, {names})," for n, step, names in encoder.transformers
        )
        yield "])"
        yield f"model.steps.insert(0, ({FIRST!r}, encoder))"
    for name, step in added:
        yield f"model.steps.insert(-1, ({name!r}, {_source(step)}))"
    x, y, weights = "X", "y", "weights"
    if left_out:
        yield from textwrap.wrap(f"doubtful = {left_out}", _WIDTH, subsequent_indent="    ")
        yield "kept = np.delete(np.arange(len(X)), doubtful)"
        yield "X, y = X.iloc[kept], np.asarray(y)[kept]"
        yield from ["weights = np.asarray(weights)[kept]"] * is_weighted
    if recipe.jitter:
        yield f"numbers = {trainer.continuous}"
        yield f"copies = pd.concat([X] * {COPIES}, ignore_index=True)"
        yield "noise = np.random.default_rng(0).normal(size=copies[numbers].shape)"
        yield f"noisy = copies[numbers] + noise * {recipe.jitter} * X[numbers].std().to_numpy()"
        yield "copies[numbers] = noisy.clip(X[numbers].min(), X[numbers].max(), axis=1)"
        x = "pd.concat([X, copies], ignore_index=True)"
        y, weights = (f"np.tile({name}, {1 + COPIES})" for name in (y, weights))
    keyword = f"{last_step(trainer.built(recipe))[0]}sample_weight"
    yield f"model.fit({x}, {y}{f', {keyword}={weights}' * is_weighted})"


def _source(step: Any) -> str:
    if isinstance(step, Pipeline):
        return f"Pipeline([{', '.join(f'({n!r}, {_source(each)})' for n, each in step.steps)}])"
    usual = type(step)().get_params()
    own = {k: v for k, v in step.get_params().items() if repr(v) != repr(usual[k])}
    given = [f"{name}={getattr(value, '__name__', repr(value))}" for name, value in own.items()]
    return f"{type(step).__name__}({', '.join(given)})"
