"""What is observed in a script that runs, and in experiments on a copy of its model.

A function here runs an experiment, so it is called only when needed. It gives None if it cannot.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitdoctor.checks.registry import Observation
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.runs import Curve


@dataclass(frozen=True)
class FinalLosses(Observation):
    """Where a run ended, with both losses computed alike."""

    missing = "This takes a finished run whose loss can be set against that of a constant guess."

    train: float  # infinite if it diverged
    train_constant: float
    validation: float | None
    lowest_validation: float | None
    constant: float  # on the validation rows, if there are any
    is_squared: bool
    rows: int  # different training rows that were seen

    @property
    def unlearned(self) -> float:
        """The share of the constant's training loss that is left."""
        return self.train / self.train_constant

    @property
    def worse_share(self) -> float:
        """Likewise for the training or the validation loss, whichever leaves more."""
        return max(self.unlearned, (self.validation or 0) / self.constant)

    def share(self, loss: float) -> float:
        return (max(loss, 0) / self.constant) ** (0.5 if self.is_squared else 1)


class LeftOut(NamedTuple):
    """The layers that get gradients, never change, and are in no optimiser that takes steps."""

    layers: list[str]
    is_all: bool
    untrained: list[str]


@dataclass(frozen=True)
class Updates(Observation):
    missing = "The weights were not followed through the first steps."

    passes: int
    optimizer_steps: int
    stale: list[str]  # layers whose updates reuse the gradients of earlier updates
    lost: list[str]  # layers whose gradients are cleared before the optimiser's step
    left_out: LeftOut
    is_over: bool


@dataclass(frozen=True)
class Frozen(Observation):
    missing = "The frozen layers were not examined."

    untrained: list[str]  # frozen layers that the loss depends on, if all are as they were drawn


@dataclass(frozen=True)
class Modes(Observation):
    missing = "The model was not seen in both training and validation."

    active_in_validation: str  # "dropout" or "batch normalisation"
    idle_in_training: str
    # The validation loss as it is, and with batch statistics that were measured anew.
    refreshed: Callable[[], tuple[float, float] | None]


@dataclass(frozen=True, eq=False)
class ClassCounts(Observation):
    missing = "This takes one class for each row, in both training and validation."

    train: Ints
    validation: Ints
    right: Ints  # of the validation rows, in the last pass
    is_representative: bool  # whether a class that is missing from `train` is never trained on


@dataclass(frozen=True)
class SharedWindows(Observation):
    missing = "The rows are not windows that overlap."

    shared: int
    rows: int


@dataclass(frozen=True)
class BatchOrder(Observation):
    missing = "This takes several training batches, with one class for each row."

    batches: int
    alike: float  # the chance that two rows of a batch share their class
    by_chance: float


class Scale(NamedTuple):
    """Of each column or channel."""

    mean: Floats
    std: Floats

    @property
    def sizes(self) -> Floats:
        return np.hypot(self.mean, self.std)

    @property
    def pooled(self) -> "Scale":
        mean = self.mean.mean(keepdims=True)
        return Scale(mean, np.sqrt((self.std**2 + (self.mean - mean) ** 2).mean(keepdims=True)))


@dataclass(frozen=True, eq=False)
class InputScales(Observation):
    missing = "This takes inputs that are real numbers."

    train: Scale
    validation: Scale | None
    # The validation loss as it is, and with the inputs moved from one scale to another.
    rescaled: Callable[[Scale, Scale], tuple[float, float] | None]


@dataclass(frozen=True, eq=False)
class TargetScale(Observation):
    missing = "This takes targets that are amounts."

    scale: Scale


@dataclass(frozen=True)
class RowMixing(Observation):
    missing = "This takes a batch of several rows, and a copy of the model."

    rows: int
    changed: int  # other rows whose predictions change with one row's input
    is_symmetric: bool  # the order of the rows does not matter, as with batch statistics


@dataclass(frozen=True)
class NextTokens(Observation):
    missing = "The model does not predict the next token."

    sees_later: bool  # a prediction changes with a later token
    is_unshifted: bool  # each target is the input in its place


@dataclass(frozen=True)
class OutputRange(Observation):
    missing = "The model's output was not seen going into one of PyTorch's losses."

    function: str = ""  # that ends the model and bounds its output
    low: float = -math.inf
    high: float = math.inf
    is_logits: bool = False
    outside: float = 0.0  # the share of the targets
    floor: float = 0.0  # the share of their variance that lies beyond the bounds


@dataclass(frozen=True)
class NonFiniteOperation(Observation):
    missing = "The steps were not watched for values that are not finite."

    step: int = 0
    name: str = ""  # of the operation, if one turns ordinary numbers into NaN or infinity
    is_in_gradient: bool = False


@dataclass(frozen=True, eq=False)
class BatchSchedule(Observation):
    missing = "No schedule was stepped after every batch of an epoch."

    rates: Curve


class Variation(NamedTuple):
    rate: float = 1  # a factor
    scales_inputs: bool = False
    scales_targets: bool = False
    unfreezes: bool = False


@dataclass(frozen=True)
class Trials(Observation):
    """The first steps again, on a copy with the first weights, and with one thing changed."""

    missing = "The first steps could not be repeated on a copy of the model."

    rate: float
    update: float | None  # the typical size of an update over that of the weights, at its largest
    # Of each step, as a share of the constant's. Empty if there was no time.
    losses: Callable[[Variation], Sequence[float]]

    def end(self, change: Variation, steps: int | None = None) -> float:
        """The mean over the last quarter; infinite if it diverged or did not run."""
        losses = self.losses(change)[:steps]
        mean = float(np.mean(losses[-(len(losses) // 4 + 1) :])) if len(losses) else math.nan
        return mean if math.isfinite(mean) else math.inf

    def helps(self, change: Variation, factor: float, beyond: Variation | None = None) -> bool:
        """Whether its loss is below `factor` times that without it, after as many steps."""
        control = beyond or Variation()
        steps = len(self.losses(change))
        if not self.losses(control):
            return False
        if math.isfinite(self.end(control)):
            steps = min(steps, len(self.losses(control)))
        return self.end(change, steps) < factor * min(self.end(control, steps), 1.0)


class ReferenceScore(NamedTuple):
    loss: float  # in the script's own loss
    constant: float  # on the same rows
    rows: int  # that it was trained on

    @property
    def share(self) -> float:
        return self.loss / self.constant


@dataclass(frozen=True)
class ReferenceModel(Observation):
    missing = "No reference model could be trained on the script's rows."

    score: Callable[[], ReferenceScore | None]  # on the validation rows
    within: Callable[[], ReferenceScore | None]  # on training rows that were kept from it
