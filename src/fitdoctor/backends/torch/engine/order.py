"""The order in which training meets its rows. Every batch is full."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, repeat
from typing import Any

import numpy as np

from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.core.arrays import Floats, Ints


class Order:
    """One shuffle of the rows after another."""

    def per_epoch(self, rows: Ints, size: int) -> int:
        """Steps, with batches of this size."""
        return math.ceil(len(rows) / size)

    def stream(self, rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Endless stretches of rows, to be cut into batches."""
        while True:
            yield rng.permutation(rows)


SHUFFLED = Order()


@dataclass(frozen=True, eq=False)
class BalancedOrder(Order):
    """Each class is drawn equally often."""

    labels: Floats

    def stream(self, rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
        labels = self.labels[rows].astype(np.intp)
        chances = 1 / np.bincount(labels)[labels]
        while True:
            yield rng.choice(rows, len(rows), p=chances / chances.sum())


@dataclass(frozen=True, eq=False)
class SamplerOrder(Order):
    """A loader's own sampler, without the rows that a fold holds out."""

    sampler: Any
    rows: int  # of the whole data set
    drawn: int  # in an epoch
    drops_last: bool

    def per_epoch(self, rows: Ints, size: int) -> int:
        steps = self.drawn * len(rows) / self.rows / size
        return max(1, math.floor(steps) if self.drops_last else math.ceil(steps))

    def stream(self, rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
        sampler, last = copy.copy(self.sampler), (self.per_epoch(rows, size) - 1) * size
        if hasattr(sampler, "generator"):
            sampler.generator = None  # The user's would advance, and tie one job to another.
        for epoch in count():
            seed_everything(int(rng.integers(2**31)))
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            drawn: Ints = np.fromiter(islice(sampler, self.drawn), np.intp)
            drawn = drawn[kept] if (kept := np.isin(drawn, rows)).any() else rows
            # A short last batch repeats its own rows, which leaves its mean gradient as it is.
            ending = drawn[last:] if len(drawn) > last else drawn
            yield np.append(np.resize(drawn, last), np.resize(ending, size))


@dataclass(frozen=True, eq=False)
class RecordedOrder(Order):
    """The very batches that a script trained on, again and again."""

    batches: Ints  # (steps, size)
    rows: int
    epochs: int

    def per_epoch(self, rows: Ints, size: int) -> int:
        return max(1, round(len(self.batches) / self.epochs * len(rows) / self.rows))

    def stream(self, rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
        drawn = self.batches.ravel()
        return repeat(drawn if len(rows) == self.rows else drawn[np.isin(drawn, rows)])
