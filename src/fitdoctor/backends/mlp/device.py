"""Our large table networks as PyTorch modules, stacked on a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fitdoctor.backends.mlp.descent import Descent
from fitdoctor.backends.mlp.network import Network
from fitdoctor.backends.mlp.trainer import NetworkTrainer, Staged
from fitdoctor.backends.torch.batches import Batch
from fitdoctor.backends.torch.engine.bundling import checked_device, most_in_a_stack, stacks
from fitdoctor.backends.torch.engine.plan import (
    Strengths,
    TrainingPlan,
    UpdateRule,
    blocks,
    pace,
    sole_use,
)
from fitdoctor.backends.torch.engine.stack import Stack
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import Metric
from fitdoctor.core.pausing import pause
from fitdoctor.core.recipe import Recipe
from fitdoctor.solvers.kernel import layout

_ACTIVATIONS = {
    "relu": nn.ReLU(),
    "silu": nn.SiLU(),
    "gelu": nn.GELU("tanh"),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
}
# In weights × rows. One core takes about 0.7 ms for such a step, which is more than a GPU needs to
# launch one, however small.
LEAST_STEP_WORK = 25_000_000
_BYTES_PER_NUMBER = 32  # of a weight or a unit: with its gradient, moments and temporaries


class DeviceTrainer(NetworkTrainer):
    """Small networks, preprocessing and predictions stay on the CPU, so the model needs no GPU."""

    def __init__(self, data: Dataset, metric: Metric, device: str) -> None:
        super().__init__(data, metric)
        self.device = checked_device(device)

    @cached_property
    def _x(self) -> Tensor:
        return torch.tensor(self.data.x, device=self.device)

    def bundles(self, jobs: Sequence[Job[Recipe]]) -> list[list[Job[Recipe]]]:
        def most(job: Job[Recipe]) -> int:
            widths = self.widths(job.settings)
            numbers = sum((a + job.settings.batch_size) * b for a, b in pairwise([0, *widths]))
            return most_in_a_stack(self.device, _BYTES_PER_NUMBER * numbers)

        large = [job for job in jobs if not self.trains_alone(job)]
        small = [[job] for job in jobs if self.trains_alone(job)]
        return stacks(large, _shape, most, self.device) + small

    def trains_alone(self, job: Job[Recipe]) -> bool:
        """On the CPU. Sizes decide that and not a clock, so that a seed gives one result."""
        recipe = job.settings
        batch = min(recipe.batch_size, len(job.split.train))
        return recipe.optimizer == "path" or self.weight_count(recipe) * batch < LEAST_STEP_WORK

    def run_together(self, jobs: Sequence[Job[Recipe]]) -> list[Trial[Network]]:
        if self.trains_alone(jobs[0]):
            return super().run_together(jobs)
        staged = list(map(self.stage, jobs))
        with sole_use():
            trainings = [_DeviceTraining(self, each, self._on_device(each.data)) for each in staged]
            alike = defaultdict(list)
            for training in trainings:
                alike[training.shape].append(training.plan)
            for plans in alike.values():
                Stack(plans, _cross_entropy if self.data.classes else _squared_error).train()
        return [training.trial for training in trainings]

    def _on_device(self, data: Dataset) -> Tensor:
        return self._x if data is self.data else torch.tensor(data.x, device=self.device)


def _shape(job: Job[Recipe]) -> object:
    recipe = job.settings
    return recipe.hidden, recipe.activation, recipe.layer_norm, recipe.optimizer, recipe.batch_size


def _squared_error(output: Tensor, target: tuple[Tensor, Tensor]) -> Tensor:
    return ((output - target[0]).square().sum(1) * target[1]).mean()


def _cross_entropy(output: Tensor, target: tuple[Tensor, Tensor]) -> Tensor:
    return -((output.log_softmax(1) * target[0]).sum(1) * target[1]).mean()


def as_module(network: Network, inputs: int) -> nn.Sequential:
    """With `inputs` inputs. Those that the network lacks have no weight, and are fed zeros."""
    parts: list[nn.Module] = []
    for weights, bias in network.layers:
        if parts:
            normalising = [nn.LayerNorm(len(weights), elementwise_affine=False)]
            parts += [*normalising * network.layer_norm, _ACTIVATIONS[network.activation]]
            parts.append(nn.Dropout(0))
        padding = 0 if parts else inputs - len(weights)
        layer = nn.Linear(1, 1)
        layer.weight = nn.Parameter(functional.pad(torch.tensor(weights.T), (0, padding)))
        layer.bias = nn.Parameter(torch.tensor(bias))
        parts.append(layer)
    return nn.Sequential(*parts).float()


class _DeviceTraining:
    trial: Trial[Network]

    def __init__(self, trainer: NetworkTrainer, staged: Staged, x: Tensor) -> None:
        self._staged, self._x, recipe = staged, x, staged.job.settings
        self._monitor = trainer.monitor(staged.job)
        self._rows = rows = self._monitor.rows
        self._network = network = staged.untrained(rows)
        # Folds differ by a few inputs, such as rare levels. Padding lets them share a stack.
        self._inputs = layout.padded(staged.encoder.width)
        size, per_epoch = pace(staged.job, rows)
        self.shape = self._inputs, size
        self._model = as_module(network, self._inputs).to(x.device)
        self._encoder = [
            torch.tensor(part, device=x.device)
            for part in (staged.encoder.slots, staged.encoder.stds, staged.encoder.table, rows)
        ]
        self._mean_weight = 1 if staged.data.weights is None else staged.data.weights[rows].mean()
        rule = UpdateRule(recipe.optimizer == "adamw", 1.0, recipe.momentum, recipe.beta2)
        self.plan = TrainingPlan(
            self._model,
            blocks(staged.job, rows, max(1, self._inputs // 8), self._draw),
            self._stops(per_epoch),
            Strengths(recipe.weight_decay, recipe.l1, recipe.input_l1, recipe.clip),
            {
                name: rule._replace(l2=recipe.l2 * name.endswith("weight"))
                for name, _ in self._model.named_parameters()
            },
            {
                name: recipe.dropout
                for name, layer in self._model.named_children()
                if recipe.dropout and isinstance(layer, nn.Dropout)
            },
        )

    def _stops(self, per_epoch: int) -> Iterator[int]:
        for epoch in self._monitor.stops(self):
            yield epoch * per_epoch
            self._network = self._exported()
        trial = self._monitor.trial(self, self.snapshot, self._network.size)
        self.trial = self._staged.finish(trial)

    def _draw(self, rows: Ints, steps: int) -> tuple[Batch, Tensor]:
        data, recipe, network = self._staged.data, self._staged.job.settings, self._network
        device, (slots, stds, table, donors) = self._x.device, self._encoder
        raw = self._x[torch.from_numpy(rows).to(device)[:, None], slots]
        if recipe.swap:
            others = self._x[donors[torch.randint(len(donors), raw.shape, device=device)], slots]
            raw = torch.where(torch.rand_like(raw) < recipe.swap, others, raw)
        if recipe.noise:
            raw += torch.randn_like(raw) * (recipe.noise * stds)
        inputs = functional.pad(_encoded(raw, table), (0, self._inputs - table.shape[1]))
        y = torch.from_numpy(network.standardised(data.y[rows]))
        y = functional.one_hot(y.to(device).long(), data.classes) if data.classes else y[:, None]
        y = y.to(inputs)
        if recipe.mixup:
            shares = torch.rand_like(inputs[:, :1]) * (recipe.mixup / 2)
            inputs, y = (each.lerp(each.roll(1, 0), shares) for each in (inputs, y))
        weights = torch.ones_like(inputs[:, 0])
        if data.weights is not None:
            weights = torch.from_numpy(data.weights[rows] / self._mean_weight).to(inputs)
        return Batch((inputs,), {}, (y, weights)), torch.zeros(steps)

    def _exported(self) -> Network:
        linear = [layer for layer in self._model if isinstance(layer, nn.Linear)]
        layers = [
            (
                layer.weight.numpy(force=True).T[: len(like)].copy(),
                layer.bias.numpy(force=True).copy(),
            )
            for layer, (like, _) in zip(linear, self._network.layers, strict=True)
        ]
        return replace(self._network, layers=layers)

    @property
    def diverged(self) -> bool:
        return not all(weights.isfinite().all() for weights in self._model.parameters())

    def predict(self, rows: Ints) -> Floats:
        return self._network.predict(self._staged.data.x, rows)

    def gradient_norms(self) -> Floats:
        data, job = self._staged[:2]
        return Descent(
            self._network, job.settings, data, self._rows, job.seed, pause
        ).gradient_norms()

    def snapshot(self) -> Network:
        return self._network

    def restore(self, snapshot: Network) -> None:
        self._network = snapshot


def _encoded(raw: Tensor, table: Tensor) -> Tensor:
    """The formula of `encoding.py`."""
    position, shift, scale, low, high, softness, is_level, fill = table
    values = raw[:, position.long()]
    scaled = ((values - shift) * scale).clamp(low, high)
    softened = scaled * (1 + softness * scaled.square()).rsqrt()
    features = torch.where(is_level > 0, torch.where(values == shift, high, low), softened)
    return torch.where(values.isnan(), fill, features)
