"""A whole schedule of gradient descent, with early stopping and recorded curves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import hold_out, spaced
from fitdoctor.core.job import Curves, Job, Trial
from fitdoctor.core.metrics import METRICS, Metric, find_metric
from fitdoctor.core.stopping import Stopper
from fitdoctor.engines.descent import Descent
from fitdoctor.engines.encoding import Encoder
from fitdoctor.engines.network import Network
from fitdoctor.engines.rules import initial_layers, reading_epochs

SAMPLE_ROWS = 2000  # for training errors and curves
_STOPPING_PARTS = 7  # early stopping watches one seventh of the training rows
_STOPPING_ROWS = 10_000


def untrained(data: Dataset, rows: Ints, encoder: Encoder) -> Network:
    """A network with no layers yet, whose outputs are in units of the target's spread."""
    if data.classes:
        return Network(encoder, [])
    y, weights = data.y[rows], data.weights_of(rows)
    mean = float(np.average(y, weights=weights))
    spread = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
    return Network(encoder, [], target_mean=mean, target_spread=spread or 1.0)


def descend(
    data: Dataset, job: Job, encoder: Encoder, metric: Metric, pause: Callable[[], None]
) -> Trial[Network]:
    recipe, rows = job.recipe, job.split.train
    # The stopping point is chosen on rows of its own, never on those that score the job.
    watch = hold_out(data, rows, _STOPPING_PARTS, job.seed) if recipe.early_stopping else None
    if watch:
        rows, watched = watch.train, spaced(watch.score, _STOPPING_ROWS)
    network = replace(
        untrained(data, rows, encoder),
        layers=initial_layers(recipe, encoder.width, data.outputs, job.seed),
        activation=recipe.activation,
        layer_norm=recipe.layer_norm,
    )
    descent = Descent(network, recipe, data, rows, job.seed, pause)
    packed, sample = descent.packed, spaced(rows, SAMPLE_ROWS)

    def error_on(rows: Ints, metric: Metric = metric) -> float:
        return metric.error(data, rows, packed.predict(data.x, rows))

    def reading() -> Floats:
        # Not in the user's metric: a bounded one could not show training blow up.
        scored, loss = job.split.score, find_metric(None, data.classes)
        predictions = packed.predict(data.x, scored)
        errors = [error_on(sample, loss), loss.error(data, scored, predictions), np.nan]
        if data.classes:
            errors[2] = METRICS["accuracy"].error(data, scored, predictions)
        return np.concatenate([errors, descent.gradient_norms()])

    due = reading_epochs(recipe.epochs).tolist() if job.record else [recipe.epochs]
    readings, stopper, best = [], Stopper(recipe.patience), None
    for epoch in range(recipe.epochs + 1) if watch else due:
        descent.run_to(epoch)
        if watch and epoch:
            if stopper.improves(epoch, error_on(watched)):
                best = packed.parameters.copy()
            if stopper.is_done(epoch):
                break
        if epoch in due[:-1]:
            readings.append(reading())
    if best is not None:
        packed.parameters[:] = best

    curves = None
    if job.record:
        # From where training stopped, the curves show the weights that were kept.
        table = np.array(readings + [reading()] * (len(due) - len(readings)))
        curves = Curves(np.array(due), table[:, 0], table[:, 1], table[:, 2], table[:, 3:])
    predictions = packed.predict(data.x, job.split.score)
    if descent.diverged:
        predictions[:] = np.nan
    return Trial(packed.unpack(), predictions, error_on(sample), curves, stopper.best_epoch)
