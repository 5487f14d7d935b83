"""The shape of a loss curve: how far it fell, how far it has risen since, and where it is going."""

import math
from functools import cached_property

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.diagnosis import run_thresholds as limit

_MOST_POINTS = 1000
_FLOOR = 1e-12  # of a curve's largest value: what a loss of exactly zero counts as
LARGEST = 1e300  # so that sums stay finite
# The median size of a second difference of white noise, in standard deviations.
_SECOND_DIFFERENCE = 0.6745 * math.sqrt(6)


def averaged(values: Floats, parts: int) -> Floats:
    """The means of at most `parts` stretches of nearly equal length."""
    if len(values) <= parts:
        return values
    edges = np.arange(parts + 1) * len(values) // parts
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)


class Shape:
    """Of one or more finite readings. Changes are in logarithms, so they read as shares."""

    def __init__(self, values: Floats) -> None:
        self.values = values = averaged(values.astype(float).clip(-LARGEST, LARGEST), _MOST_POINTS)
        # A loss that goes below zero has no natural origin, so its range stands in for its size.
        if values.min() < 0:
            values = values - values.min() + np.ptp(values)
        self.logs = np.log(np.where(values > 0, values, _FLOOR * values.max() or 1.0))
        self.width = max(1, round(limit.SMOOTHING * len(values)))
        self.smooth = np.convolve(self.logs, np.full(self.width, 1 / self.width), "valid")

    def __len__(self) -> int:
        return len(self.logs)

    @cached_property
    def noise(self) -> float:
        """The scatter of single readings about the trend, in the second half."""
        if len(self) < limit.FEWEST_READINGS:
            return 0.0
        bends = np.diff(self.logs[len(self) // 2 :], 2)
        return float(np.median(np.abs(bends))) / _SECOND_DIFFERENCE

    @property
    def error(self) -> float:
        """The standard error of a smoothed value."""
        return self.noise / math.sqrt(self.width)

    @property
    def end(self) -> float:
        """The loss's level at the end."""
        return float(np.median(self.values[-self.width :]))

    @property
    def fall(self) -> float:
        """From the first reading to the smoothed end."""
        return float(self.logs[0] - self.smooth[-1])

    @property
    def rise(self) -> float:
        """Of the smoothed end above the smoothed minimum."""
        return float(self.smooth[-1] - self.smooth.min())

    @property
    def rises_steadily(self) -> bool:
        return self.rise > limit.SUSTAINED * self.error

    @property
    def ends_in_a_jump(self) -> bool:
        """Whether the last reading is one bad epoch, unlike any move in the second half."""
        moves = np.diff(self.logs[len(self) // 2 :])
        usual = np.abs(moves[:-1]).max(initial=0)
        return len(moves) > 1 and moves[-1] > max(limit.LONE_JUMP * usual, limit.OVERFIT_RISE)

    @property
    def creeps(self) -> bool:
        """Whether it has fallen little, and is not slowing down either."""
        middle = self.smooth[len(self.smooth) // 2]
        early, late = self.smooth[0] - middle, middle - self.smooth[-1]
        steady = late > max(limit.STEADY * early, limit.SUSTAINED * self.error)
        return steady and self.fall < limit.CREEP

    def slope(self, start: float, end: float) -> tuple[float, float]:
        """The fall per doubling of the run between two shares of it, and its standard error."""
        last = max(3, int(end * len(self)))
        first = min(int(start * len(self)), last - 3)
        x, y = np.log2(np.arange(first, last) + 1), self.logs[first:last]
        x, y = x - x.mean(), y - y.mean()
        slope = x @ y / (x @ x)
        return -slope, math.sqrt(((y - slope * x) ** 2).sum() / (len(x) - 2) / (x @ x))


def has_turned_up(validation: Shape, train: Shape | None) -> bool:
    """A sustained rise: neither noise on a plateau nor one bad last epoch."""
    logs = validation.logs
    if len(logs) < limit.FEWEST_READINGS:
        moves = np.diff(logs[-3:])
        return len(moves) == 2 and moves.min() > 0 and moves.sum() > limit.PLAIN_RISE
    if logs[-1] - logs.min() <= limit.OVERFIT_RISE:
        return False
    if validation.ends_in_a_jump:
        return has_turned_up(Shape(validation.values[:-1]), train)
    if validation.rises_steadily or validation.noise > limit.ERRATIC:
        return validation.rises_steadily
    # Less proof will do for a rise that is large, or that comes with a widening gap.
    large = validation.rise > max(limit.LARGE_RISE, limit.LIKELY * validation.error)
    return large or pulls_away(train, validation)


def pulls_away(train: Shape | None, validation: Shape) -> bool:
    """Whether the training loss is well below the validation loss, and the gap keeps widening."""
    if train is None or len(train) < limit.FEWEST_READINGS:
        return False
    slope, error = train.slope(0.5, 1)
    widening = slope - limit.LEEWAY * error - max(0, validation.slope(0.5, 1)[0])
    return validation.end > limit.APART * train.end and widening > limit.WIDENING


def ends_on_a_swing(validation: Shape, train: Shape | None) -> bool:
    """Whether the loss ends well above its lowest, in swings that the training loss shares.

    Those are no accident of measuring: the last weights are truly worse than the best.
    """
    logs = validation.logs
    if train is None or len(train) != len(logs) or len(logs) < 2 * limit.FEWEST_READINGS:
        return False
    if logs[-1] - logs.min() <= limit.OVERFIT_RISE or validation.ends_in_a_jump:
        return False
    own, shared = (np.diff(shape.logs[len(logs) // 2 :]) for shape in (validation, train))
    return bool(own @ shared > limit.IN_STEP * math.sqrt((own @ own) * (shared @ shared)))


def is_improving(validation: Shape, train: Shape | None) -> bool:
    margin = limit.GAIN_MARGIN * validation.error
    return forecast_gain(validation, train) > limit.IMPROVING_GAIN + margin


def forecast_gain(validation: Shape, train: Shape | None) -> float:
    """The share by which training as long again would lower the validation loss.

    The recent slope is discounted for two signs that it will not last: the training loss is
    flattening, or it falls faster than the validation loss does.
    """
    if train is None or len(train) < limit.FEWEST_READINGS:
        train = validation
    now, train_now = _recent_slope(validation), _recent_slope(train)
    if min(now, train_now) <= 0:
        return 0.0
    pace = train_now / max(train.slope(0.5, 0.75)[0], train_now / limit.MOST_PACE)
    return -math.expm1(-now * pace * math.sqrt(min(1, now / train_now)))


def _recent_slope(shape: Shape) -> float:
    slope, error = shape.slope(1 - limit.RECENT, 1)
    trust = 1 / (1 + (error / limit.SLOPE_ERROR) ** 2)
    return min(trust * slope + (1 - trust) * shape.slope(0.5, 1)[0], slope + limit.LEEWAY * error)
