"""Turns a job into a trial: clean, encode, select, project, then train."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import Split, hold_out, make_folds, spaced
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import Metric
from fitdoctor.core.recipe import Recipe, Scaling
from fitdoctor.engines.cleaning import worst_suspects
from fitdoctor.engines.components import principal_axes
from fitdoctor.engines.encoding import NO_INPUTS, Encoder, input_count, learn_encoder, pass_through
from fitdoctor.engines.kernel.layout import padded
from fitdoctor.engines.linear import entry_order, fit_best
from fitdoctor.engines.network import Network, PackedNetwork, encode
from fitdoctor.engines.training import SAMPLE_ROWS, descend, untrained

MAX_WEIGHTS = 10_000_000
_MATRIX_CELLS = 20_000_000  # the most that the steps which need an encoded matrix look at
_FEW_ROWS = 1000  # below this, one held-out part is too noisy to choose a penalty
_UPDATE_ROWS = 12  # an optimiser step costs about as much as this many rows
_UNIT_WORK = 16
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


class Engine:
    """Runs jobs on one data set, from any number of threads."""

    def __init__(
        self, data: Dataset, metric: Metric, pause: Callable[[], None] = lambda: None
    ) -> None:
        self.data, self.metric, self._pause = data, metric, pause
        # Many recipes share what is learned from one fold.
        self._encoder = lru_cache(64)(self._learn_encoder)
        self._ranking = lru_cache(64)(self._rank_features)
        self._judged = lru_cache(16)(self._judge)

    def run(self, job: Job) -> Trial[Network]:
        self._pause()
        recipe, split = job.recipe, job.split
        if recipe.trim:
            removed = split.train[self.data.wild_targets(split.train)]
            return self._run_without(removed, replace(job, recipe=replace(recipe, trim=False)))
        if recipe.clean:
            removed = worst_suspects(self.data, *self._judged(split, job.seed), recipe.clean)
            return self._run_without(removed, replace(job, recipe=replace(recipe, clean=0)))
        encoder = self._encoder(split, recipe.scaling, recipe.bins)
        if recipe.keep_columns:
            count = recipe.keep_columns
            encoder = self._keep(encoder, set(self._ranking(split, count)[:count]))
        if not recipe.use_time:
            encoder = self._keep(encoder, set(self.data.columns) - {self.data.time_column})
        if recipe.components:
            return self._run_on_components(job, encoder)
        return self._train(self.data, job, encoder)

    def _run_without(self, removed: Ints, job: Job) -> Trial[Network]:
        split = Split(np.setdiff1d(job.split.train, removed), job.split.score)
        trial = self.run(replace(job, split=split))
        return replace(trial, removed=trial.removed + len(removed))

    def _widths(self, recipe: Recipe) -> list[int]:
        return [input_count(self.data, recipe.bins), *recipe.hidden, self.data.outputs]

    def check_size(self, recipe: Recipe) -> None:
        weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(self._widths(recipe)))
        if weights > MAX_WEIGHTS:
            raise InputError(
                f"On this table, {recipe} has {weights:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use narrower layers or fewer columns."
            )

    def work(self, job: Job) -> float:
        """A job's cost in multiply-adds per forward pass, with other costs in the same unit."""
        recipe, widths = job.recipe, self._widths(job.recipe)
        weights = sum(fan_in * padded(fan_out) for fan_in, fan_out in pairwise(widths))
        per_row = weights * (1 + _UPDATE_ROWS / recipe.batch_size) + _UNIT_WORK * sum(widths)
        return per_row * len(job.split.train) * recipe.epochs

    def constant(self, split: Split) -> Trial[Network]:
        """The best guess that ignores the inputs."""
        data, rows = self.data, split.train
        network = untrained(data, rows, NO_INPUTS)
        bias = np.zeros(1)
        if data.classes:
            counts = np.bincount(data.y[rows].astype(np.intp), data.weights_of(rows), data.classes)
            bias = np.log((counts + 0.5) / counts.sum())
        elif self.metric.name == "mae":
            median = np.quantile(
                data.y[rows], 0.5, weights=data.weights_of(rows), method="inverted_cdf"
            )
            network = replace(network, target_mean=float(median))
        return self._linear_trial(data, split, network, np.zeros((1, data.outputs)), bias)

    def _train(self, data: Dataset, job: Job, encoder: Encoder) -> Trial[Network]:
        if job.recipe.optimizer != "path":
            return descend(data, job, encoder, self.metric, self._pause)
        rows = _affordable(job.split.train, encoder)
        if len(rows) < _FEW_ROWS:
            inner = make_folds(data, rows, 5, job.seed)
        else:
            inner = list(filter(None, [hold_out(data, rows, 4, job.seed)]))
        splits = [(np.searchsorted(rows, s.train), np.searchsorted(rows, s.score)) for s in inner]
        if not splits:
            return self.constant(job.split)
        network = untrained(data, rows, encoder)
        y = (data.y[rows] - network.target_mean) / network.target_spread
        inputs = encode(encoder, data.x, rows)
        weights, bias, penalty = fit_best(
            inputs, y, data.classes, data.weights_of(rows), job.recipe.l1_ratio, splits
        )
        return replace(self._linear_trial(data, job.split, network, weights, bias), penalty=penalty)

    def _linear_trial(
        self, data: Dataset, split: Split, network: Network, weights: Floats, bias: Floats
    ) -> Trial[Network]:
        network = replace(network, layers=[(weights.astype(np.float32), bias.astype(np.float32))])
        sample = spaced(split.train, SAMPLE_ROWS)
        train_error = self.metric.error(data, sample, network.predict(data.x, sample))
        return Trial(network, network.predict(data.x, split.score), train_error)

    def _learn_encoder(self, split: Split, scaling: Scaling, bins: int) -> Encoder:
        return learn_encoder(self.data, split.train, scaling, bins)

    def _rank_features(self, split: Split, count: int) -> list[str]:
        """The user's columns in the order in which the lasso takes them up."""
        data, encoder = self.data, self._encoder(split, "robust", 0)
        rows = _affordable(split.train, encoder)
        inputs = encode(encoder, data.x, rows)
        order = entry_order(inputs, data.y[rows], data.classes, data.weights_of(rows), count)
        return list(dict.fromkeys(data.columns[slot] for slot in encoder.sources[order]))

    def _keep(self, encoder: Encoder, kept: set[str]) -> Encoder:
        wanted = np.array([column in kept for column in self.data.columns])
        return encoder.only(np.flatnonzero(wanted[encoder.sources]))

    def _run_on_components(self, job: Job, encoder: Encoder) -> Trial[Network]:
        """Train on principal components, then fold the projection into the first layer."""
        data = self.data
        inputs = encode(encoder, data.x, _affordable(spaced(job.split.train, 5000), encoder))
        mean = inputs.mean(axis=0)
        axes, spreads = principal_axes(inputs - mean, job.recipe.components)
        # One scale for all: whitening would lift the noise of the last components.
        unit = float(np.sqrt(np.mean(spreads**2))) or 1.0
        axes = axes / unit
        projection = PackedNetwork(Network(encoder, [(axes, -mean @ axes)]))
        projected = replace(data, x=projection.last_layer(data.x, np.arange(len(data))))
        trial = self._train(projected, job, pass_through(spreads / unit))
        (weights, bias), *rest = trial.model.layers
        with np.errstate(all="ignore"):
            weights = axes[:, trial.model.encoder.sources] @ weights
            first = (weights, bias - mean @ weights)
        return replace(trial, model=replace(trial.model, encoder=encoder, layers=[first, *rest]))

    def _judge(self, split: Split, seed: int) -> tuple[Ints, Floats]:
        """Training rows, and predictions for them from models that saw only other such rows."""
        # Judging a label is not forecasting, so later training rows may judge earlier ones.
        inner = make_folds(replace(self.data, times=None), split.train, 3, seed)
        if not inner:
            return split.train, self.constant(Split(split.train, split.train)).predictions
        trials = [self.run(Job(_JUDGE, part, seed)) for part in inner]
        rows = np.concatenate([part.score for part in inner])
        return rows, np.concatenate([trial.predictions for trial in trials])


def _affordable(rows: Ints, encoder: Encoder) -> Ints:
    return spaced(rows, max(_FEW_ROWS, _MATRIX_CELLS // encoder.width))
