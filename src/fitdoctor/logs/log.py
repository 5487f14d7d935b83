"""The one table that every format is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fitdoctor.core.arrays import Flags, Floats, Ints

CUT_OFF = "The last line is cut off, and was left out."


class LoggedSeries(NamedTuple):
    """The filled cells of a column. NaN is a reading, never a gap."""

    rows: Ints  # rising
    values: Floats

    def where(self, chosen: Flags) -> "LoggedSeries":
        return LoggedSeries(self.rows[chosen], self.values[chosen])

    @property
    def finite(self) -> Floats:
        """Never empty."""
        values = self.values[np.abs(self.values) < 1e300]
        return values if len(values) else np.zeros(1)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A file's cells, before their meaning is known."""

    length: int
    numbers: dict[str, LoggedSeries]
    labels: dict[str, NDArray[Any]] = field(default_factory=dict)  # a text for every row
    headers: Sequence[int] = ()  # the rows before which the header is written again
    notes: Sequence[str] = ()
    title: str = ""  # where a file holds several sheets by name
    format: str = ""  # where the reader can tell

    def only(self, rows: Ints) -> "Sheet":
        numbers = {}
        for name, series in self.numbers.items():
            if len(series.rows):
                places = np.searchsorted(series.rows, rows).clip(max=len(series.rows) - 1)
                filled = series.rows[places] == rows
                numbers[name] = LoggedSeries(np.flatnonzero(filled), series.values[places[filled]])
        labels = {name: texts[rows] for name, texts in self.labels.items()}
        return replace(self, length=len(rows), numbers=numbers, labels=labels, headers=())


@dataclass(frozen=True, eq=False)
class Log:
    """Rows in the order in which they were written. They may span restarts."""

    path: Path
    format: str
    series: dict[str, LoggedSeries]
    epochs: Floats | None = None  # of every row
    steps: Floats | None = None
    label: str = ""  # the run's own name, where it has one
    headers: Sequence[int] = ()
    notes: Sequence[str] = ()


def from_readings(path: Path, format: str, readings: Mapping[str, Any]) -> Log:
    """For stores that keep each series apart, as a time, a step and a value for each reading."""
    parts = {name: np.array(part, float).reshape(-1, 3).T for name, part in readings.items()}
    for times, steps, _ in parts.values():
        times[:] = np.maximum.accumulate(times)  # a clock that is set back reorders nothing
        if (steps == steps[:1]).all() and len(steps) > 1:  # logged without a step
            steps[:] = np.arange(len(steps))
    times, steps, _ = np.concatenate([np.empty((3, 0)), *parts.values()], axis=1)
    order = np.argsort(times, kind="stable")
    rows = np.empty_like(order)
    rows[order] = np.arange(len(order))
    series, start = {}, 0
    for name, part in parts.items():
        series[name] = LoggedSeries(rows[start : start + part.shape[1]], part[2])
        start += part.shape[1]
    return Log(path, format, series, steps=steps[order])


def side_by_side(first: Log, second: Log) -> Log:
    """One run whose series were written to two files."""
    ours, theirs = (log.epochs if log.steps is None else log.steps for log in (first, second))
    if ours is None or theirs is None:
        return replace(first, series=second.series | first.series)
    added = {name: s._replace(rows=s.rows + len(ours)) for name, s in second.series.items()}
    clock = np.concatenate([ours, theirs])
    epochs, steps = (clock, None) if first.steps is None else (None, clock)
    return replace(first, series=added | first.series, epochs=epochs, steps=steps)
