"""Turns a job on a table into a trial: clean, encode, select, project, then train."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fitdoctor.backends.mlp.descent import Descent
from fitdoctor.backends.mlp.encoding import (
    NO_INPUTS,
    Encoder,
    input_count,
    learn_encoder,
    pass_through,
)
from fitdoctor.backends.mlp.initialisation import initial_layers
from fitdoctor.backends.mlp.network import Network, PackedNetwork, encode
from fitdoctor.backends.monitor import READINGS, EpochMonitor
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import Split, hold_out, make_folds, spaced
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.memo import memo
from fitdoctor.core.pausing import pause
from fitdoctor.core.quantities import log_offset
from fitdoctor.core.recipe import Recipe, Scaling
from fitdoctor.execution.trainer import SAMPLE_ROWS, Trainer, without
from fitdoctor.solvers.components import principal_axes
from fitdoctor.solvers.kernel.layout import padded
from fitdoctor.solvers.linear import entry_order, fit_best

MAX_WEIGHTS = 10_000_000
# The most that the steps which need an encoded matrix look at.
_MATRIX_ROWS, _MATRIX_CELLS = 100_000, 20_000_000
_FEW_ROWS = 1000  # below this, one held-out part is too noisy to choose a penalty
_UPDATE_ROWS = 12  # an optimiser step costs about as much as this many rows
_UNIT_WORK = 16
_JUDGE_ROWS = 5000
_JUDGE = Recipe(
    activation="silu",
    scaling="robust",
    dropout=0.1,
    weight_decay=0.3,
    learning_rate=0.01,
    schedule="cosine",
    epochs=24,
    trim=True,
)


Names = tuple[str, ...]


class Staged(NamedTuple):
    """A job with its preprocessing learned."""

    data: Dataset
    job: Job[Recipe]
    encoder: Encoder
    finish: Callable[[Trial[Network]], Trial[Network]]  # gives the trial in the table's terms

    def untrained(self, rows: Ints) -> Network:
        recipe = self.job.settings
        return replace(
            _without_layers(self.data, rows, self.encoder, recipe.log_target),
            layers=initial_layers(recipe, self.encoder.width, self.data.outputs, self.job.seed),
            activation=recipe.activation,
            layer_norm=recipe.layer_norm,
        )


class NetworkTrainer(Trainer[Recipe, Network]):
    """Trains our own networks and linear models, from any number of threads."""

    thread_safe = True

    def run_together(self, jobs: Sequence[Job[Recipe]]) -> list[Trial[Network]]:
        return list(map(self.run, jobs))

    def run(self, job: Job[Recipe]) -> Trial[Network]:
        return self.train(self.stage(job))

    def judge(self, recipe: Recipe) -> Recipe:
        # Many rows need few passes, in larger batches.
        share = min(1, _JUDGE_ROWS / len(self.data)) ** 0.6
        epochs = max(2, round(_JUDGE.epochs * share))
        return replace(_JUDGE, epochs=epochs, batch_size=64 if share > 0.3 else 256)

    def stage(self, job: Job[Recipe]) -> Staged:
        pause()
        rows = len(job.split.train)
        if job.settings.trim:
            job = without(job, job.split.train[self.data.outlier_targets(job.split.train)])
        job = self.cleaned(job)
        recipe, split, removed = job.settings, job.split, rows - len(job.split.train)
        encoder = self._encoder(split, recipe.scaling, recipe.bins, recipe.categories)
        if recipe.keep_columns:
            count = recipe.keep_columns
            kept = self._ranking(split, count, recipe.categories)[:count]
            encoder = self._keep(encoder, set(kept))
        if not recipe.use_time:
            encoder = self._keep(encoder, set(self.data.columns) - {self.data.time_column})

        def finish(trial: Trial[Network]) -> Trial[Network]:
            return replace(self._unbiased(trial, split), removed=removed)

        staged = Staged(self.data, job, encoder, finish)
        return _on_components(staged) if recipe.components else staged

    def _unbiased(self, trial: Trial[Network], split: Split) -> Trial[Network]:
        """A model of logarithms predicts the median. One factor makes that the mean."""
        network, data = trial.model, self.data
        if (offset := network.log_offset) is None or self.metric.name == "mae":
            return trial
        rows = spaced(split.train, SAMPLE_ROWS)
        fitted, weights = network.predict(data.x, rows) + offset, data.weights_of(rows)
        if not 0 < (total := weights @ fitted[:, 0]) < np.inf:
            return trial
        factor = float(weights @ (data.y[rows] + offset) / total)
        return replace(
            trial,
            model=replace(network, target_mean=network.target_mean + math.log(factor)),
            predictions=(trial.predictions + offset) * factor - offset,
            train_error=self.metric.error(data, rows, fitted * factor - offset),
        )

    def train(self, staged: Staged) -> Trial[Network]:
        data, job = staged.data, staged.job
        if job.settings.optimizer == "path":
            return staged.finish(self._solve(data, job, staged.encoder))
        monitor = self.monitor(job)
        rows = monitor.rows
        network = staged.untrained(rows)
        descent = Descent(network, job.settings, data, rows, job.seed, pause)
        for epoch in monitor.stops(descent):
            descent.run_to(epoch)
        return staged.finish(monitor.trial(descent, descent.packed.unpack, network.size))

    def monitor(self, job: Job[Recipe]) -> EpochMonitor[Recipe, Network]:
        # A rate that settles gives smooth curves, and readings can add a fifth to a short job.
        return EpochMonitor(self, job, READINGS // (1 + (job.settings.schedule == "cosine")))

    def widths(self, recipe: Recipe) -> list[int]:
        return [input_count(self.data, recipe.bins), *recipe.hidden, self.data.outputs]

    def weight_count(self, recipe: Recipe) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.widths(recipe)))

    def check_size(self, recipe: Recipe) -> None:
        if recipe.log_target and (self.data.classes or self.data.y.min() < 0):
            raise InputError("log_target=True needs a numeric target that is never negative.")
        for name in sorted({*recipe.categories} - {*self.data.columns}):
            raise InputError(f"The recipe's categories name {name!r}, which is not an input.")
        if (weights := self.weight_count(recipe)) > MAX_WEIGHTS:
            raise InputError(
                f"On this table, {recipe} has {weights:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use narrower layers or fewer columns."
            )

    def work(self, job: Job[Recipe]) -> float:
        """A job's cost in multiply-adds per forward pass, with other costs in the same unit."""
        recipe, widths = job.settings, self.widths(job.settings)
        weights = sum(fan_in * padded(fan_out) for fan_in, fan_out in pairwise(widths))
        per_row = weights * (1 + _UPDATE_ROWS / recipe.batch_size) + _UNIT_WORK * sum(widths)
        return per_row * len(job.split.train) * recipe.epochs

    def _solve(self, data: Dataset, job: Job[Recipe], encoder: Encoder) -> Trial[Network]:
        rows = _affordable(job.split.train, encoder)
        if len(rows) < _FEW_ROWS:
            inner = make_folds(data, rows, 5, job.seed)
        else:
            inner = list(filter(None, [hold_out(data, rows, 4, job.seed)]))
        splits = [(np.searchsorted(rows, s.train), np.searchsorted(rows, s.score)) for s in inner]
        if not splits:
            trial = self.constant(job.split)
            return Trial(
                constant_network(trial.predictions[0]), trial.predictions, trial.train_error
            )
        network = _without_layers(data, rows, encoder, job.settings.log_target)
        y = network.standardised(data.y[rows])
        inputs = encode(encoder, data.x, rows)
        weights, bias, penalty = fit_best(
            inputs, y, data.classes, data.weights_of(rows), job.settings.l1_ratio, splits
        )
        network = replace(network, layers=[(weights.astype(np.float32), bias.astype(np.float32))])
        sample = spaced(job.split.train, SAMPLE_ROWS)
        train_error = self.metric.error(data, sample, network.predict(data.x, sample))
        predictions = network.predict(data.x, job.split.score)
        return Trial(network, predictions, train_error, size=network.size, penalty=penalty)

    # Many recipes share what is learned from one fold.
    @cached_property
    def _encoder(self) -> Callable[[Split, Scaling, int, Names], Encoder]:
        def learn(split: Split, scaling: Scaling, bins: int, categories: Names) -> Encoder:
            return learn_encoder(self.data, split.train, scaling, bins, categories)

        return memo(learn, 64)

    @cached_property
    def _ranking(self) -> Callable[[Split, int, Names], list[str]]:
        return memo(self._rank_features, 64)

    def _rank_features(self, split: Split, count: int, categories: Names) -> list[str]:
        """The user's columns in the order in which the lasso takes them up."""
        data, encoder = self.data, self._encoder(split, "robust", 0, categories)
        rows = _affordable(split.train, encoder)
        inputs = encode(encoder, data.x, rows)
        # The levels of a code would otherwise fill the count by themselves.
        count += sum(data.columns[slot] in categories for slot in encoder.sources)
        order = entry_order(inputs, data.y[rows], data.classes, data.weights_of(rows), count)
        return list(dict.fromkeys(data.columns[slot] for slot in encoder.sources[order]))

    def _keep(self, encoder: Encoder, kept: set[str]) -> Encoder:
        wanted = np.array([column in kept for column in self.data.columns])
        return encoder.only(np.flatnonzero(wanted[encoder.sources]))


MakeTrainer = Callable[[Dataset], NetworkTrainer]


def constant_network(guess: Floats) -> Network:
    has_classes, weights = len(guess) > 1, np.zeros((1, len(guess)), np.float32)
    bias = np.log(guess).astype(np.float32) if has_classes else weights[0]
    return Network(
        NO_INPUTS, [(weights, bias)], target_mean=0.0 if has_classes else float(guess[0])
    )


def _on_components(staged: Staged) -> Staged:
    """Train on principal components, then fold the projection into the first layer."""
    data, job, encoder, _ = staged
    inputs = encode(encoder, data.x, _affordable(spaced(job.split.train, 5000), encoder))
    mean = inputs.mean(axis=0)
    axes, stds = principal_axes(inputs - mean, job.settings.components)
    # One scale for all: whitening would lift the noise of the last components.
    unit = float(np.sqrt(np.mean(stds**2))) or 1.0
    axes = axes / unit
    projection = PackedNetwork(Network(encoder, [(axes, -mean @ axes)]))
    projected = replace(data, x=projection.last_layer(data.x, np.arange(len(data))))

    def finish(trial: Trial[Network]) -> Trial[Network]:
        (weights, bias), *rest = trial.model.layers
        with np.errstate(all="ignore"):
            weights = axes[:, trial.model.encoder.sources] @ weights
            first = (weights, bias - mean @ weights)
        network = replace(trial.model, encoder=encoder, layers=[first, *rest])
        return staged.finish(replace(trial, model=network, size=network.size))

    return Staged(projected, job, pass_through(stds / unit), finish)


def _without_layers(data: Dataset, rows: Ints, encoder: Encoder, in_logs: bool) -> Network:
    """With no layers yet. Its outputs are in units of the target's standard deviation."""
    if data.classes:
        return Network(encoder, [])
    network = Network(encoder, [], log_offset=log_offset(data.y[rows]) if in_logs else None)
    y, weights = network.standardised(data.y[rows]), data.weights_of(rows)
    mean = float(np.average(y, weights=weights))
    std = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
    return replace(network, target_mean=mean, target_std=std or 1.0)


def _affordable(rows: Ints, encoder: Encoder) -> Ints:
    return spaced(rows, min(_MATRIX_ROWS, max(_FEW_ROWS, _MATRIX_CELLS // encoder.width)))
