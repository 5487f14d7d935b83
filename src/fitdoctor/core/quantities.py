"""What the values of a numeric target say about its kind: its bounds, and its skew."""

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import Dataset

Bounds = tuple[float, float]

UNBOUNDED = 1e300  # as JSON holds no infinity
_SCALE_ENDS = 1, 5, 10, 100
_SKEWED = 1.0
_FEWEST_ROWS = 30


def natural_range(data: Dataset) -> Bounds | None:
    """A target that is never negative stays so, and a share or a rating stays on its scale."""
    if data.classes:
        return None
    y, least, most = data.y, float(data.y.min()), float(data.y.max())
    if least < 0:
        return (-UNBOUNDED, 0.0) if most <= 0 else None

    def is_piled_at(end: float) -> bool:
        return bool((y == end).sum() >= max(3, len(y) / 200))

    starts_at_one = least == 1 and is_piled_at(1) and (y == y.round()).all()
    is_share = 0.95 < most <= 1 and data.times is None
    ceiling = most if most in _SCALE_ENDS and is_piled_at(most) else UNBOUNDED
    return float(starts_at_one), 1.0 if is_share else ceiling


def log_offset(y: Floats) -> float:
    """What to add before taking logarithms, so that zeros do not become outliers."""
    typical = float(np.median(y[y > 0])) if y.max() > 0 else 1.0
    return 0.0 if y.min() > typical / 100 else typical / 10


def suits_logarithm(y: Floats) -> bool:
    """Whether the values are never negative, and have a long tail that a logarithm shortens."""
    if len(y) < _FEWEST_ROWS or y.min() < 0 or not np.ptp(y):
        return False
    skewness = _skewness(y)
    return skewness > _SKEWED and abs(_skewness(np.log(y + log_offset(y)))) < 0.7 * skewness


def _skewness(values: Floats) -> float:
    centred = (values - values.mean()) / (np.ptp(values) or 1)
    return float(np.mean(centred**3) / (np.mean(centred**2) ** 1.5 or 1))
