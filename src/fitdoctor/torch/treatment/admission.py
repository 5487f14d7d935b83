"""Checks what a user handed over, before any training, and describes it for the study."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import DataSummary, Finding
from fitdoctor.core.folds import Split, spaced
from fitdoctor.core.layers import LayerReading
from fitdoctor.core.metrics import METRICS, find_metric
from fitdoctor.core.regimen import Regimen
from fitdoctor.core.repeats import bind_copies, shared_rows
from fitdoctor.diagnosis import data as about_data
from fitdoctor.diagnosis import leaks
from fitdoctor.diagnosis import thresholds as limit
from fitdoctor.engines.trainer import SAMPLE_ROWS
from fitdoctor.remedies.modules import ModulePatient
from fitdoctor.study.conclusions import Intake
from fitdoctor.study.options import values_by_name
from fitdoctor.torch.batches import Loss
from fitdoctor.torch.checking import inspect_batch
from fitdoctor.torch.penalties import proximal_l1
from fitdoctor.torch.treatment.augmenting import find_features
from fitdoctor.torch.treatment.case import Case
from fitdoctor.torch.treatment.factory import DEFAULT_RATE, seen_before
from fitdoctor.torch.treatment.guessing import not_positive
from fitdoctor.torch.treatment.learner import predictions
from fitdoctor.torch.treatment.stacking import gradients
from fitdoctor.torch.treatment.task import FAILURES, Task, recognise
from fitdoctor.torch.treatment.trainer import ModuleTrainer, loss_metric

FEWEST_ROWS = 10
_REFUSED = "miswired-loss", "non-finite-data"
_GRADIENT_TROUBLE = "vanishing-gradients", "exploding-gradients"


@dataclass(frozen=True)
class Admitted:
    trainer: ModuleTrainer
    intake: Intake
    layers: list[LayerReading]
    sizes: dict[str, list[Any]]

    def patient(self, rows: int) -> ModulePatient:
        trainer = self.trainer
        case, start, features = trainer.case, trainer.start, trainer.features
        anatomy = case.anatomy(start)
        return ModulePatient(
            start=start,
            rows=rows,
            sizes=self.sizes,
            image_side=min(features.image[1:]) if features and features.image else 0,
            spread=features.spread if features else 0.0,
            blendable=bool(features and features.is_alone),
            has_logits=trainer.task.kind == "classes",
            has_labels=trainer.task.kind != "loss",
            dropout=max(anatomy.dropouts.values(), default=0.0 if anatomy.entries else None),
            can_reinitialise=bool(case.fresh_layers(start)),
            can_normalise=bool(anatomy.hidden) and start.batch_size > 1,
            squashes=bool(anatomy.squashing),
            takes_l1=_takes_l1(trainer),
        )


def admit(
    case: Case, loss: Loss, epochs: int, metric: str | None, groups: Any, capacity: Any
) -> Admitted:
    if case.examples.count < FEWEST_ROWS or (case.valid and case.valid.count < FEWEST_ROWS):
        raise InputError(f"Training and validation each need at least {FEWEST_ROWS} rows.")
    sizes = _sizes(capacity)
    model = case.unchanged({}, 0)
    layers, findings = inspect_batch(model, case.read(model, case.probe_rows), loss)
    for finding in findings:
        if finding.code in _REFUSED:
            raise InputError(f"{finding.message} {finding.advice}")
    batch, rows = case.read(model, case.probe_rows), len(case.probe_rows)
    features = find_features(batch, rows)
    with torch.no_grad():
        task = recognise(loss, batch.through(model.eval()), batch.target, rows)
    if task.kind == "loss" and metric is not None:
        raise InputError("A metric needs a loss on one class or one number for each row.")
    _check_valid(case, model, task)

    data = _labelled(replace(case.dataset(task, model), groups=_group_codes(groups, case)), task)
    data, copies = (data, 0) if case.valid else bind_copies(data)
    rate = DEFAULT_RATE
    if case.factory.has_optimizer:
        rate = float(case.factory.optimizer(model).param_groups[0]["lr"])
    if not rate > 0:
        raise InputError("The optimiser's learning rate must be above 0.")
    start = Regimen(rate, case.batch_size, epochs, arguments=case.factory.defaults(list(sizes)))
    measure = loss_metric(task) if metric is None else find_metric(metric, task.classes)
    trainer = ModuleTrainer(data, measure, case, task, features, start)

    lines = np.arange(len(data))
    lines[case.examples.count :] -= case.examples.count
    intake = Intake(
        _summary(data),
        lines,
        [*_overlap(case, data), *_head_start(trainer, model)],
        [f for f in findings if f.code not in _GRADIENT_TROUBLE]
        + [about_data.repeated_rows(copies)] * bool(copies),
        [f for f in findings if f.code in _GRADIENT_TROUBLE],
    )
    return Admitted(trainer, intake, layers, sizes)


def _sizes(capacity: Any) -> dict[str, list[Any]]:
    sizes = values_by_name(capacity, "capacity", '{"width": [16, 256]}')
    for name in sizes.keys() & {field.name for field in fields(Regimen)}:
        raise InputError(f"capacity= cannot name {name!r}, which is a remedy's setting too.")
    return sizes


def _check_valid(case: Case, model: nn.Module, task: Task) -> None:
    if not case.valid:
        return
    rows = case.examples.count + np.arange(2)
    batch = case.read(model, rows)
    try:
        with torch.no_grad():
            task.predictions(batch.through(model), batch.target, len(rows))
    except FAILURES as error:
        raise InputError(
            f"The rows of `valid` must be like those of `dataset`, but they fail: {error}"
        ) from error


def _group_codes(groups: Any, case: Case) -> Any:
    if groups is None:
        return None
    values = np.asarray(groups.cpu() if isinstance(groups, torch.Tensor) else groups)
    if values.shape != (case.examples.count,):
        raise InputError(
            f"`groups` needs one value for each of the {case.examples.count:,} rows; its shape is "
            f"{values.shape}."
        )
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return np.append(codes, codes.max() + 1 + np.arange(case.valid.count if case.valid else 0))


def _labelled(data: Dataset, task: Task) -> Dataset:
    """With the labels checked, and any weights that the loss gives to classes."""
    if task.classes and not np.isin(data.y, np.arange(task.classes)).all():
        raise InputError(
            f"The model gives {task.classes} classes, so each label must be a whole number from 0 "
            f"to {task.classes - 1}; they run from {data.y.min():g} to {data.y.max():g}."
        )
    weights = getattr(task.loss, "weight", None) if task.kind == "classes" else None
    if task.classes and (positive := getattr(task.loss, "pos_weight", None)) is not None:
        weights = torch.tensor([1, float(positive)])
    if weights is None:
        return data
    return replace(data, weights=weights.double().cpu().numpy().clip(1e-12)[data.y.astype(np.intp)])


def _summary(data: Dataset) -> DataSummary:
    kind = "binary" if data.classes == 2 else "multiclass" if data.classes else "regression"
    kind = kind if data.y.any() or data.classes else "own loss"
    classes = [str(label) for label in range(data.classes)]
    return DataSummary(len(data), 0, len(data), "", kind, classes, [], [])


def _overlap(case: Case, data: Dataset) -> list[Finding]:
    if not case.valid:
        return []
    rows = np.split(np.arange(len(data)), [case.examples.count])
    shared = shared_rows(*(replace(data, x=data.x[part], y=data.y[part]) for part in rows))
    return [leaks.overlapping_test(shared, case.valid.count, "validation set")] if shared else []


def _head_start(trainer: ModuleTrainer, model: nn.Module) -> list[Finding]:
    """A model that knows the targets before any training may have seen these rows."""
    case, data = trainer.case, trainer.data
    if case.valid:
        return []
    rows = spaced(np.arange(len(data)), SAMPLE_ROWS)
    own, guessed = (
        predictions(trainer, model, rows),
        trainer.constant(Split(rows, rows)).predictions,
    )
    error, guessing = (trainer.loss.error(data, rows, each) for each in (own, guessed))
    if error < 0:
        raise not_positive()
    if not error < (1 - limit.HEAD_START) * guessing:
        return []
    is_flawless = bool(data.classes) and not METRICS["accuracy"].error(data, rows, own)
    if is_flawless or error < limit.MEMORISED * guessing:
        raise seen_before("The factory's model already fits these rows almost exactly")
    return [leaks.head_start(error, guessing)]


def _takes_l1(trainer: ModuleTrainer) -> bool:
    case = trainer.case
    if not case.factory.has_optimizer:
        return True
    model = case.model(trainer.start, 0)
    optimizer = case.factory.optimizer(model)
    gradients(model, case.read(model, case.probe_rows), trainer.task.loss)
    try:
        optimizer.step()
        proximal_l1(model, optimizer, 0.0)
    except (ValueError, TypeError, RuntimeError):
        return False
    return True
