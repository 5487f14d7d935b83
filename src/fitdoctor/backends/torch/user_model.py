"""All that a user handed over: their factory, rows and loss, checked on one batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch import plain
from fitdoctor.backends.torch.batches import Batch, Loss, as_batch, tensor_leaves
from fitdoctor.backends.torch.engine.order import SHUFFLED, Order
from fitdoctor.backends.torch.examples import Examples
from fitdoctor.backends.torch.factory import Factory
from fitdoctor.backends.torch.introspection import Structure, introspect
from fitdoctor.backends.torch.own_loss import with_targets
from fitdoctor.backends.torch.schedules import UserSchedule
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import spaced
from fitdoctor.core.settings import Change

_HASH_COLUMNS = 4
SCALE_ROWS = 1000
_EVALUATION_BATCHES = 4  # at once, since no gradient needs room
# A function of `plain`, and its arguments after the model.
LayerChange = tuple[Any, tuple[Any, ...]]


@dataclass(eq=False)
class UserModel:
    """Rows are numbered through the training examples, and on through any validation examples."""

    factory: Factory
    examples: Examples
    valid: Examples | None
    device: torch.device
    batch_size: int
    owns_loss: bool = False  # the model computes it, and no usual loss of its logits is the same
    found_loss: str = ""  # or the name of the one that is
    order: Order = SHUFFLED
    schedule: UserSchedule | None = None
    accumulation: int = 1  # parts of a batch, whose gradients add up
    loss_scale: float = 1.0  # on each part's loss
    training_loss: Loss | None = None  # where that is not the one that scores
    given: Change = field(default_factory=dict)  # other settings of the user's own training
    _structures: dict[str, Structure] = field(default_factory=dict)

    def read(self, model: nn.Module, rows: Ints, training: bool = False) -> Batch:
        """`rows` lie all in the training examples or all in the validation ones."""
        count = self.examples.count
        if self.valid and rows[0] >= count:
            return self._on_device(self.valid.read(rows - count), model)
        return self._on_device(self.examples.read(rows, training), model)

    def _on_device(self, given: Any, model: nn.Module) -> Batch:
        batch = self.batch(given, model)
        if all(isinstance(x, Tensor) and x.device == self.device for x in _parts(batch)):
            return batch
        return tree_map_only(Tensor, lambda each: each.to(self.device), batch)

    def batch(self, given: Any, model: nn.Module) -> Batch:
        return with_targets(given, model) if self.owns_loss else as_batch(given, model)

    def chunks(self, rows: Ints) -> list[Ints]:
        """Batches that are only scored."""
        return np.array_split(rows, math.ceil(len(rows) / self.at_once))

    @property
    def row_sets(self) -> list[Examples]:
        return [self.examples, self.valid] if self.valid else [self.examples]

    @property
    def row_numbers(self) -> list[Ints]:
        """Of each of the sets."""
        ends = np.cumsum([each.count for each in self.row_sets])
        return np.split(np.arange(ends[-1]), ends[:-1])

    @property
    def per_epoch(self) -> int:
        """Steps, on all the training examples."""
        return self.order.per_epoch(np.arange(self.examples.count), self.batch_size)

    @property
    def probe_rows(self) -> Ints:
        return spaced(np.arange(self.examples.count), self._rows_in_a_pass)

    @property
    def at_once(self) -> int:
        """The most rows in a batch that is only scored."""
        return self._rows_in_a_pass * _EVALUATION_BATCHES

    @property
    def _rows_in_a_pass(self) -> int:
        return max(self.batch_size // self.accumulation, 4)

    def unchanged(self, arguments: dict[str, Any], seed: int) -> nn.Module:
        model = self.factory.model(arguments, seed).to(self.device)
        if self.factory.is_lazy:
            with torch.no_grad():
                self.read(model, self.probe_rows).through(model.eval())
        return model

    def structure(self, settings: ModuleSettings) -> Structure:
        """Of the model as its factory builds it."""
        key = repr(sorted(settings.arguments.items()))
        if key not in self._structures:
            model = self.unchanged(settings.arguments, 0)
            self._structures[key] = introspect(model, self.read(model, self.probe_rows))
        return self._structures[key]

    def fresh_layers(self, settings: ModuleSettings) -> list[str]:
        return [
            name for name in self.structure(settings).weighted if name not in self.factory.loaded
        ]

    def pretrained_layers(self, settings: ModuleSettings) -> list[str]:
        """In the order in which they run, with the layers between them, such as normalisation."""
        order = self.structure(settings).order
        places = [place for place, name in enumerate(order) if name in self.factory.loaded]
        fresh = self.fresh_layers(settings)
        return [name for name in order[: max(places, default=-1) + 1] if name not in fresh]

    def layer_changes(self, settings: ModuleSettings) -> Iterator[LayerChange]:
        """The changes that stay in the treated model."""
        structure = self.structure(settings)
        if settings.unfreeze:
            yield plain.set_trainable, ([""], True)
        if settings.frozen_share:
            layers = self.pretrained_layers(settings)
            layers = [name for name in layers if name != structure.order[-1]]
            yield plain.set_trainable, (layers[: round(settings.frozen_share * len(layers))], False)
        if settings.relu and structure.squashing:
            yield plain.use_relu, (structure.squashing,)
        if settings.reinitialise:
            yield plain.reinitialise, (self.fresh_layers(settings),)
        if settings.normalise:
            yield plain.normalise, (structure.hidden,)
        if settings.relu:
            yield from ((plain.relu_between, pair) for pair in structure.squashed)
        if settings.dropout is not None and structure.dropouts:
            yield plain.set_dropout, (settings.dropout,)

    def model(self, settings: ModuleSettings, seed: int, rows: Ints | None = None) -> nn.Module:
        """Any scales are learned from `rows`, by default from all the training examples."""
        # First, since finding them draws random numbers.
        changes = list(self.layer_changes(settings))
        model = self.unchanged(settings.arguments, seed)
        for change, arguments in changes:
            change(model, *arguments)
        if settings.scale_inputs or settings.scale_targets:
            rows = np.arange(self.examples.count) if rows is None else rows
            sample = self.read(model, spaced(rows, SCALE_ROWS))
            if settings.scale_inputs:
                place = real_input(sample.inputs)
                assert place is not None
                plain.standardise_inputs(model, sample.inputs[place], place)
            if settings.scale_targets:
                plain.standardise_targets(model, sample.target)
        return model

    def optimizer(self, model: nn.Module, settings: ModuleSettings) -> torch.optim.Optimizer:
        optimizer = self.factory.optimizer(model)
        if settings.all_weights:
            plain.add_missing_weights(model, optimizer)
        return optimizer

    def dataset(self, model: nn.Module, has_targets: bool) -> Dataset:
        """What folds and scores need: the targets, and a digest of each row to find copies by."""
        digests, targets = [], []
        for examples in self.row_sets:
            for rows, given in examples.chunks():
                batch = self.batch(given, model)
                digests.append(_digests(batch, rows))
                targets.append(
                    batch.target.flatten().cpu().double() if has_targets else np.zeros(rows)
                )
        x, y = np.concatenate(digests), np.concatenate(targets)
        levels = np.zeros(_HASH_COLUMNS, np.intp)
        return Dataset(x, levels, ("",) * _HASH_COLUMNS, y)


def _parts(batch: Batch) -> list[Any]:
    return [*batch.inputs, *batch.keywords.values(), batch.target]


def real_input(inputs: Sequence[Any]) -> int | None:
    """Which of the model's arguments holds the largest real numbers, in columns or channels."""
    sizes = {
        place: float(each.abs().max())
        for place, each in enumerate(inputs)
        if isinstance(each, Tensor) and each.is_floating_point() and each.ndim > 1
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def row_bytes(tensors: list[Tensor], rows: int) -> np.ndarray:
    """(rows, bytes) of all these tensors side by side."""
    flat = [each.detach().flatten().contiguous().view(torch.uint8).cpu() for each in tensors]
    return torch.cat([each.view(rows, -1) for each in flat], dim=1).numpy()


def _digests(batch: Batch, rows: int) -> Floats:
    tensors = tensor_leaves(batch)
    if not all(each.isfinite().all() for each in tensors):
        raise InputError("The rows hold NaN or infinity. Fill in or drop the missing values.")
    tensors = [each for each in tensors if each.shape[:1] == (rows,)]
    if len(tensors) < 2:  # The inputs are no tensors, so copies cannot be told.
        tensors.append(torch.randint(256, (rows, 16), dtype=torch.uint8))
    joined = row_bytes(tensors, rows)
    digests = b"".join(blake2b(row, digest_size=4 * _HASH_COLUMNS).digest() for row in joined)
    return np.frombuffer(digests, np.float32).reshape(rows, _HASH_COLUMNS)
