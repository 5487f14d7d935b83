"""`treat`: the study of a user's own module."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, SequentialSampler

from fitdoctor.backends.torch.arguments import FEWEST_ROWS, make_trainer, sizes_to_try
from fitdoctor.backends.torch.backend import ModuleBackend
from fitdoctor.backends.torch.batches import Loss
from fitdoctor.backends.torch.engine.bundling import checked_device
from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.backends.torch.examples import as_examples, order_of
from fitdoctor.backends.torch.factory import Factory
from fitdoctor.backends.torch.own_loss import own_loss, usual_loss
from fitdoctor.backends.torch.schedules import MadeSchedule, made_schedule
from fitdoctor.backends.torch.training import state_of
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.checks.training import BatchSchedule, Frozen
from fitdoctor.checks.verdict import judge
from fitdoctor.core.errors import InputError
from fitdoctor.core.runs import Curve
from fitdoctor.execution.limits import within_limits
from fitdoctor.execution.options import Options, whole_number
from fitdoctor.report.report import Report
from fitdoctor.store.folder import check_writable
from fitdoctor.study.modules import study_module
from fitdoctor.torch.checking import inspect_batch, probe_batch
from fitdoctor.torch.layers import layers_of
from fitdoctor.torch.observing.initial_weights import look_untrained

_COLLAPSED = 1e-3  # of a schedule's highest rate


@within_limits
def treat(
    make_model: Callable[..., nn.Module],
    dataset: Any,
    loss: Loss | None = None,
    valid: Any = None,
    make_optimizer: Callable[[Any], torch.optim.Optimizer] | None = None,
    epochs: int = 30,
    batch_size: int | None = None,
    groups: Any = None,
    budget: float | None = None,
    seed: int = 0,
    *,
    make_scheduler: Callable[[torch.optim.Optimizer, int], Any] | None = None,
    scheduler_interval: str = "step",
    time: Any = None,
    capacity: Mapping[str, Iterable[Any]] | None = None,
    folds: int | None = None,
    metric: str | Callable[[Any, Any], Any] | None = None,
    eval_dataset: Any = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    effort: str = "normal",
    device: str | torch.device | None = None,
    threads: int | None = None,
    executor: object = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Report:
    """Diagnose a PyTorch model, try the remedies, and return it treated, with the recipe as code.

    Args:
        make_model: Builds a fresh model. It may load pretrained weights.
        dataset: `(inputs, targets)` tensors, a dict of tensors, a Dataset or a DataLoader.
        loss: `loss(output, targets)` gives one number. Without it, the model gets the whole batch
            and returns its own loss: alone, in a tuple, or under the name "loss".
        valid: Validation rows, in the same form. Without them, `dataset` is dealt into folds.
        make_optimizer: Takes the parameters, or the model. By default Adam at 0.001. Its settings
            are part of the baseline.
        epochs: How long the untreated model trains.
        batch_size: Rows in a step. By default the loader's, or else 64.
        groups: A value for each row. Rows that share one stay on one side of every split.
        budget: A limit in seconds, after which the best model so far is returned.
        seed: The same seed gives the same result.
        make_scheduler: `make_scheduler(optimizer, length)` gives the schedule of the learning rate.
        scheduler_interval: "step" or "epoch": how often it is stepped, and the unit of `length`.
        time: A number or a date for each row. Training then always precedes scoring.
        capacity: Values to try for the factory's arguments, such as `{"width": [16, 256]}`.
        folds: Deal the rows into this many folds, and score them all. By default there are five,
            which are scored until they cover 700 rows (3,500 at thorough effort), or fewer for a
            costly model.
        metric: What to select by, such as "accuracy" or `metric(output, targets)`. By default the
            loss.
        eval_dataset: The rows of `dataset` without its random transforms. Required if it has any.
        collate_fn: Makes a batch of a list of rows.
        effort: "quick", "normal" or "thorough".
        device: By default, where the factory puts the model.
        threads: How many cores to use. By default all.
        executor: A Dask client, or a scheduler's address, to run the jobs on.
        out: A folder to save the report and the weights in.
        progress: Whether to show progress on stderr.
    """
    options = Options(effort, seed, budget, threads, progress, monotonic(), executor=executor)
    epochs = whole_number("number of epochs", epochs, 1)
    if batch_size is None:
        batch_size = dataset.batch_size if isinstance(dataset, DataLoader) else None
    batch_size = whole_number("batch size", 64 if batch_size is None else batch_size, 1)
    if folds is not None and valid is not None:
        raise InputError("Give either folds= or valid=, not both.")
    folds = folds if folds is None else whole_number("number of folds", folds, 2)
    if out is not None:
        check_writable(Path(out))
    with sole_use():
        factory = Factory(make_model, make_optimizer, may_be_trained=valid is not None)
        place, dtype = checked_device(device or factory.like.device), factory.like.dtype
        examples = as_examples(dataset, "dataset", dtype, collate_fn, eval_dataset).near(place)
        held = None if valid is None else as_examples(valid, "valid", dtype, collate_fn).near(place)
        if examples.count < FEWEST_ROWS or (held and held.count < FEWEST_ROWS):
            raise InputError(f"Training and validation each need at least {FEWEST_ROWS} rows.")
        user = UserModel(factory, examples, held, place, batch_size, loss is None)
        user.order = order_of(dataset)
        if isinstance(getattr(user.order, "sampler", None), SequentialSampler):
            user.given = {"shuffle": False}
        sizes, model = sizes_to_try(capacity), user.unchanged({}, 0)
        factory.loaded -= {layer.name for layer in layers_of(model) if look_untrained([layer])}
        factory.is_fresh = look_untrained(layers_of(model))
        factory.refuse_hidden_schedule(model)
        if make_scheduler is not None:
            optimizer = factory.optimizer(model)
            user.schedule = made_schedule(make_scheduler, scheduler_interval, optimizer)
        loss = _loss_of_model(user) if loss is None else loss
        seen = inspect_batch(model, batch := user.read(model, user.probe_rows), loss)
        if findings := judge(seen.loss).findings:
            raise InputError(f"{findings[0].message} {findings[0].advice}")
        wiring = [seen.loss, *([] if user.owns_loss else probe_batch(model, batch, loss))]
        trainer, copies = make_trainer(user, model, loss, epochs, metric, sizes, groups, time)
        frozen, collapsed = _frozen_layers(model), _collapsed_schedule(user, epochs)
        wiring += [frozen, collapsed]
        backend = ModuleBackend(trainer, model, copies, sizes, wiring, seen.layers)
        suspected = {"frozen-random": frozen.untrained, "rate-collapsed": collapsed}
        backend.causes = tuple(code for code, sign in suspected.items() if sign)
    evidence, treated = study_module(backend, folds, options)
    name = evidence.score.metric if callable(metric) and evidence.score else metric
    chosen = {"folds": folds, "metric": name, "budget": budget, "effort": effort}
    settings = {"epochs": epochs, "batch_size": batch_size} | {k: v for k, v in chosen.items() if v}
    settings |= {"seed": options.seed}
    weights = None
    if isinstance(treated, nn.Module):
        state = state_of(treated, () if factory.is_built else factory.loaded)
        weights = safetensors.torch.save({name: t.cpu() for name, t in state.items()})
    report = Report(replace(evidence, settings=settings), treated, weights)
    if out is not None:
        report.save(out)
    return report


def _frozen_layers(model: nn.Module) -> Frozen:
    frozen = [x for x in layers_of(model) if not any(weight.requires_grad for weight in x.weights)]
    return Frozen([x.name for x in frozen if x.has_matrix] if look_untrained(frozen) else [])


def _collapsed_schedule(user: UserModel, epochs: int) -> BatchSchedule | None:
    """The user's schedule, if it steps after every batch and is near zero by half of the run."""
    if not (isinstance(user.schedule, MadeSchedule) and user.schedule.interval == "step"):
        return None
    rates = user.schedule.table(epochs, user.per_epoch).rates[:, 0]
    if rates[len(rates) // 2 :].max() >= _COLLAPSED * rates.max():
        return None
    return BatchSchedule(Curve(np.arange(1, len(rates) + 1), rates))


def _loss_of_model(user: UserModel) -> Loss:
    """A usual loss brings accuracy, calibration and more remedies, so it is looked for first."""
    model, rows = user.unchanged({}, 0), user.probe_rows
    given = [user.examples.read(part) for part in (rows, (rows + 1) % user.examples.count)]
    with torch.no_grad():
        loss = usual_loss(model, tree_map_only(Tensor, lambda each: each.to(user.device), given))
    user.owns_loss, user.found_loss = loss is None, type(loss).__name__ if loss else ""
    return loss or own_loss
