"""A curve of any length in bounded memory."""

import math
from dataclasses import dataclass, field

import numpy as np

from fitdoctor.core.runs import Curve

MOST_POINTS = 2048


@dataclass
class Trace:
    """Readings, averaged in ever wider bins once there are too many. The first stays as it is."""

    steps: list[int] = field(default_factory=list)  # where each bin ends
    totals: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    width: int = 1
    readings: int = 0
    last: float = math.nan
    lowest: float = math.inf
    lowest_step: int = 0

    def add(self, step: int, value: float) -> None:
        self.readings += 1
        self.last = value
        if -math.inf < value < self.lowest:
            self.lowest, self.lowest_step = value, step
        if self.readings > 2 and self.counts[-1] < self.width:
            self.steps[-1] = step
            self.totals[-1] += value
            self.counts[-1] += 1
            return
        if len(self.steps) > MOST_POINTS:
            self.steps[1:] = self.steps[2::2]
            self.totals[1:] = map(sum, zip(self.totals[1::2], self.totals[2::2], strict=True))
            self.counts[1:] = map(sum, zip(self.counts[1::2], self.counts[2::2], strict=True))
            self.width *= 2
        self.steps.append(step)
        self.totals.append(value)
        self.counts.append(1)

    def lately(self) -> float:
        """The mean over the last tenth."""
        bins = len(self.steps) // 10 + 1
        return sum(self.totals[-bins:]) / sum(self.counts[-bins:])

    def curve(self, exact_ends: bool = False) -> Curve:
        """With `exact_ends`, the lowest and the last reading stand for their bins."""
        steps, values = np.array(self.steps, np.int64), np.divide(self.totals, self.counts)
        if exact_ends and self.width > 1:
            values[-1] = self.last
            if math.isfinite(self.lowest):
                at = np.searchsorted(steps, self.lowest_step)
                steps = np.insert(steps, at, self.lowest_step)
                values = np.insert(values, at, self.lowest)
        return Curve(steps, values)
