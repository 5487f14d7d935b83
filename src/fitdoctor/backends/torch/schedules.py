"""A user's schedule of the learning rate, as a table with a line for each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from fitdoctor.backends.torch.optimizers import momentum_of, options_of
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.errors import InputError

EXAMPLE = (
    "For example: make_scheduler=lambda optimizer, length: "
    "torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=length)."
)


class RateTable(NamedTuple):
    rates: Floats  # (steps, groups)
    momenta: Floats  # (steps,) Adam's first beta, or SGD's momentum

    def at(self, steps: Ints) -> "RateTable":
        return RateTable(self.rates[steps], self.momenta[steps])

    def is_plain(self, optimizer: Optimizer) -> bool:
        """Whether it only multiplies all the optimiser's rates by one factor."""
        groups = optimizer.param_groups
        rate_ratios = np.array([float(group["lr"] / groups[0]["lr"]) for group in groups])
        is_even = np.allclose(
            self.rates, self.rates[:, :1] * rate_ratios[: self.rates.shape[1]], atol=0
        )
        return bool(is_even and (self.momenta == momentum_of(groups[0])).all())


class UserSchedule(ABC):
    @abstractmethod
    def table(self, epochs: int, per_epoch: int) -> RateTable: ...

    def on_plateau(self, length: int) -> ReduceLROnPlateau | None:
        """A fresh one, if the schedule follows the validation loss."""
        return None


@dataclass(eq=False)
class RecordedSchedule(UserSchedule):
    """As a script had it, stretched to any length."""

    recorded: RateTable

    def table(self, epochs: int, per_epoch: int) -> RateTable:
        steps = epochs * per_epoch
        return self.recorded.at(np.arange(steps) * len(self.recorded.rates) // steps)


class _Idle(Optimizer):
    """Has an optimiser's settings and none of its weights, for a scheduler to work on."""

    def step(self, closure: Any = None) -> Any:
        return None


@dataclass(eq=False)
class MadeSchedule(UserSchedule):
    """From `make_scheduler`."""

    make: Callable[[Optimizer, int], Any]
    interval: str
    groups: list[dict[str, Any]]  # without their weights
    defaults: dict[str, Any]
    _tables: dict[tuple[int, int], RateTable] = field(default_factory=dict)

    def table(self, epochs: int, per_epoch: int) -> RateTable:
        if (epochs, per_epoch) not in self._tables:
            each = per_epoch if self.interval == "epoch" else 1
            table = self._followed(epochs * per_epoch // each)
            self._tables[epochs, per_epoch] = table.at(np.arange(epochs * per_epoch) // each)
        return self._tables[epochs, per_epoch]

    def on_plateau(self, length: int) -> ReduceLROnPlateau | None:
        scheduler = self.make(self._optimizer(), length)
        return scheduler if isinstance(scheduler, ReduceLROnPlateau) else None

    def _optimizer(self) -> Optimizer:
        return _Idle([group | {"params": [torch.zeros(1)]} for group in self.groups], self.defaults)

    def _followed(self, length: int) -> RateTable:
        optimizer, rates, momenta = self._optimizer(), [], []
        try:
            scheduler = self.make(optimizer, length)
            for number in range(length):
                if number and not isinstance(scheduler, ReduceLROnPlateau):
                    optimizer.step()
                    scheduler.step()
                rates.append([float(group["lr"]) for group in optimizer.param_groups])
                momenta.append(momentum_of(optimizer.param_groups[0]))
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise InputError(
                f"make_scheduler(optimizer, {length}) must return a scheduler that can take "
                f"{length:,} steps, one for each {self.interval}, but: {error}. Folds and longer "
                f"training change that number, so use the second argument. {EXAMPLE}"
            ) from error
        if getattr(scheduler, "optimizer", optimizer) is not optimizer:
            raise InputError(f"make_scheduler must use the optimiser that it is given. {EXAMPLE}")
        return RateTable(np.array(rates), np.array(momenta))


def made_schedule(make: Any, interval: str, optimizer: Optimizer) -> MadeSchedule:
    if not callable(make):
        raise InputError(f"make_scheduler must be a function. {EXAMPLE}")
    if interval not in ("step", "epoch"):
        raise InputError(f'scheduler_interval must be "step" or "epoch"; got {interval!r}.')
    groups = [options_of(group) for group in optimizer.param_groups]
    return MadeSchedule(make, interval, groups, optimizer.defaults)
