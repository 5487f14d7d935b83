"""Chart geometry, for `templates/charts.html` to draw.

Positions are percentages of the plot, so a chart stretches to any screen while its text and
strokes keep their size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

MOST_TICK_STEPS = 5
MOST_TABLE_ROWS = 40


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    def at(self, value: float) -> float:
        """How far along the axis `value` lies: 0 at `low`, 100 at `high`."""
        low, high = self.low, self.high
        if self.log:  # a zero rests on the axis's end
            low, high, value = math.log(low), math.log(high), math.log(value if value > 0 else low)
        # Browsers drop a shape whose coordinates are too far out.
        return round(min(max(100 * (value - low) / (high - low), -1e4), 1e4), 2)

    def within(self, value: float) -> float:
        """As `at`, but held to the axis's ends."""
        return min(max(self.at(value), 0), 100)


def linear_axis(values: Iterable[float | None], whole: bool = False) -> Axis:
    """An axis from one round number to another that holds all `values`."""
    known = [value for value in values if value is not None] or [0]
    low, high = min(known), max(known)
    if math.isclose(low, high):
        low, high = min(low, 0), max(1.5 * high, 0) or 1
    least_step = max((high - low) / MOST_TICK_STEPS, whole)
    decade = 10.0 ** math.floor(math.log10(least_step))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least_step)
    ticks = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Iterable[float | None]) -> Axis:
    """An axis between powers of ten that holds all positive `values`."""
    powers = [math.log10(value) for value in values if value is not None and value > 0] or [0]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    stride = math.ceil((high - low) / MOST_TICK_STEPS)
    return Axis(10.0**low, 10.0**high, [10.0**n for n in range(low, high + 1, stride)], log=True)


def size_axis(sizes: Sequence[int]) -> Axis:
    """A logarithmic axis marked at those of the `sizes` whose labels have room."""
    ticks: list[float] = []
    axis = Axis(max(min(sizes), 1) / 1.2, max(*sizes, 1) * 1.2, ticks, log=True)
    for size in sorted(sizes, reverse=True):
        if not ticks or axis.at(ticks[-1]) - axis.at(size) > 100 / (MOST_TICK_STEPS + 1):
            ticks.append(size)
    return axis


@dataclass(frozen=True)
class Series:
    label: str
    style: str  # a CSS class
    values: Sequence[float | None]


@dataclass(frozen=True)
class Mark:
    """A point to single out. With a `reach`, it has a vertical interval."""

    label: str
    x: float
    y: float
    reach: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """Lines over shared `positions`, and a sentence on what they show."""

    title: str
    caption: str
    x_label: str
    y_label: str
    x: Axis
    y: Axis
    positions: Sequence[int]
    series: Sequence[Series]
    mark: Mark | None = None

    def stretches(self, series: Series) -> list[list[tuple[float, float]]]:
        """The line's points from the top left corner, split wherever a value is missing."""
        points = [
            None if value is None else (self.x.at(position), round(100 - self.y.at(value), 2))
            for position, value in zip(self.positions, series.values, strict=True)
        ]
        return [list(filter(None, run)) for known, run in groupby(points, bool) if known]

    def table(self) -> list[tuple[float | None, ...]]:
        """The numbers drawn, thinned evenly to a readable length, with the last row kept."""
        rows = list(zip(self.positions, *(series.values for series in self.series), strict=True))
        return rows[:: -math.ceil(len(rows) / MOST_TABLE_ROWS)][::-1]
