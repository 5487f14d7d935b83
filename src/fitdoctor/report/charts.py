"""Chart geometry, for `templates/charts.html` to draw.

Positions are percentages of the plot, so a chart stretches to any screen while its text and
strokes keep their size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

MOST_TICK_STEPS = 5
MOST_TABLE_ROWS = 40
MOST_POINTS = 600  # of a line: about one for each pixel
LARGEST_POWER = 300  # the next round number must still be a float

Values = Sequence[float | None]
Spot = tuple[float, float]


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


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def evenly(count: int, most: int) -> list[int]:
    """Up to `most` positions out of `count`, the first and the last among them."""
    if count <= most:
        return list(range(count))
    return [round(n * (count - 1) / (most - 1)) for n in range(most)]


def linear_axis(values: Iterable[float | None], whole: bool = False) -> Axis:
    """An axis from one round number to another that holds all `values`."""
    given, limit = known(values) or [0], 10.0**LARGEST_POWER
    low, high = (min(max(end, -limit), limit) for end in (min(given), max(given)))
    if math.isclose(low, high, abs_tol=1 / limit):
        low, high = min(low, 0), 1.5 * high if high > 1 / limit else 1
    least_step = max((high - low) / MOST_TICK_STEPS, whole)
    decade = 10.0 ** math.floor(math.log10(least_step))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least_step)
    ticks = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def log_axis(values: Iterable[float | None]) -> Axis:
    """An axis between powers of ten that holds all positive `values`."""
    powers = [math.log10(value) for value in values if value is not None and value > 0] or [0]
    powers = [min(max(power, -LARGEST_POWER), LARGEST_POWER) for power in powers]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    stride = math.ceil((high - low) / MOST_TICK_STEPS)
    ticks = [10.0**power for power in range(low, high + 1) if power % stride == 0]
    return Axis(10.0**low, 10.0**high, ticks, log=True)


def snug_axis(values: Iterable[float | None], whole: bool = False, log: bool = False) -> Axis:
    """An axis that ends where the values do, if that leaves two round numbers on it."""
    given = known(values) or [0]
    low, high = min(given), max(given)
    roomy = log_axis(given) if log else linear_axis(given, whole)
    ticks = [tick for tick in roomy.ticks if low <= tick <= high]
    return Axis(low, high, ticks, log) if len(ticks) > 1 else roomy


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
    label: str  # with none, it is left out of the legend and the table
    style: str  # CSS classes
    positions: Sequence[float]
    values: Values
    drawn: Literal["line", "dots", "area"] = "line"


@dataclass(frozen=True)
class Mark:
    """A point to single out. With a `reach`, it has a vertical interval."""

    label: str
    x: float
    y: float
    reach: tuple[float, float] | None = None


@dataclass(frozen=True)
class Rule:
    """An upright line. With `shades`, what lies to its right is greyed."""

    label: str
    x: float
    shades: bool = False


@dataclass(frozen=True)
class Chart:
    """Lines or dots, and a sentence on what they show."""

    title: str
    caption: str
    x_label: str
    y_label: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    mark: Mark | None = None
    rule: Rule | None = None
    square: bool = False  # for shapes, which must not stretch

    def stretches(self, series: Series) -> list[list[Spot]]:
        """The line's points from the top left corner, split wherever a value is missing."""
        points = [
            None if value is None else (self.x.at(position), round(100 - self.y.at(value), 2))
            for position, value in _thinned(series)
        ]
        return [list(filter(None, run)) for present, run in groupby(points, bool) if present]

    @property
    def tabled(self) -> list[Series]:
        return [series for series in self.series if series.label and not self.square]

    def table(self) -> list[tuple[float | str | None, ...]]:
        """The numbers drawn, thinned evenly to a readable length."""
        columns = [dict(zip(s.positions, s.values, strict=True)) for s in self.tabled]
        # The sparsest series chooses the rows, or it might have a number in none of them.
        positions = sorted({position for column in columns for position in column})
        if len(positions) > MOST_TABLE_ROWS:
            sparsest: dict[float, float | None] = min(columns, key=len)
            positions = sorted(sparsest)
        shown = [positions[n] for n in evenly(len(positions), MOST_TABLE_ROWS)]
        return [(at, *(column.get(at, "") for column in columns)) for at in shown]


@dataclass(frozen=True)
class Grid:
    """Named rows of shaded cells, from 0 for blank to 1 for full. None has no value."""

    title: str
    caption: str
    rows: Sequence[tuple[str, Values]]
    x_label: str
    x_ends: tuple[str, str]
    scale_label: str
    scale_ends: tuple[str, str]


def _thinned(series: Series) -> list[tuple[float, float | None]]:
    """Each run of points is reduced to its extremes, so that no spike is lost."""
    points = list(zip(series.positions, series.values, strict=True))
    if len(points) <= MOST_POINTS:
        return points
    size = math.ceil(2 * len(points) / MOST_POINTS)
    kept = {0, len(points) - 1}
    for first in range(0, len(points), size):
        run = enumerate(series.values[first : first + size], first)
        measured = [(value, n) for n, value in run if value is not None]
        kept |= {min(measured)[1], max(measured)[1]} if measured else {first}
    return [points[n] for n in sorted(kept)]
