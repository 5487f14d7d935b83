"""Checks the estimator and the options, and runs the study."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Evidence
from fitdoctor.core.metrics import Metric, find_metric
from fitdoctor.core.recipe import plain_values
from fitdoctor.core.repeats import bind_copies
from fitdoctor.core.tuning import Tuning
from fitdoctor.engines.adapting import adapt, reaching_the_last_step
from fitdoctor.engines.estimator import (
    EstimatorTrainer,
    takes_weights,
)
from fitdoctor.remedies.estimators import EstimatorPatient
from fitdoctor.remedies.knobs import Knob, known_knobs
from fitdoctor.study.effort import EFFORTS
from fitdoctor.study.estimator.intake import estimator_intake
from fitdoctor.study.estimator.snippet import snippet_lines
from fitdoctor.study.options import Options, values_by_name
from fitdoctor.study.own import examine_own
from fitdoctor.study.plan import Plan, folds_for, table_lab
from fitdoctor.study.runner import running, winding_up_on_ctrl_c
from fitdoctor.tables.prepare import Prepared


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
    intake = estimator_intake(prepared, trainer, copies, held_out)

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
        snippet="\n".join(snippet_lines(trainer, treated.recipe, start, left_out)) + "\n",
    )
    return evidence, model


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
