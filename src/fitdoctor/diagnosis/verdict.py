"""The verdict on a starting model, from the experiments run on it."""

from dataclasses import dataclass
from typing import NamedTuple

from fitdoctor.core.difference import Difference
from fitdoctor.core.evidence import MORE_DATA, Outcome, Verdict
from fitdoctor.diagnosis import thresholds as limit

BEST_RECIPE = "best recipe"


class Cure(NamedTuple):
    """A change to the start, and what it did."""

    remedy: str
    setting: str
    difference: Difference
    tail: float  # of its interval, which allows for the number of things tried
    train_error: float
    enlarges: bool = False  # more units or more training, so no evidence of overfitting


def judge(cure: Cure) -> Outcome:
    difference = cure.difference
    low, high = difference.low(cure.tail), difference.high(cure.tail)
    if abs(difference.gain) >= limit.NEGLIGIBLE_GAIN and (high < 0 or low > 0):
        return "helped" if high < 0 else "hurt"
    settled = max(-low, high) <= limit.WORTHWHILE_GAIN * difference.base
    return "no-effect" if settled else "inconclusive"


def may_be_worthwhile(difference: Difference) -> bool:
    # To rule out every gain, each must be ruled out, so their number needs no allowance here.
    return difference.low(limit.ONE_SIDED_TAIL) < -limit.WORTHWHILE_GAIN * difference.base


def is_sure(cure: Cure) -> bool:
    return judge(cure) == "helped" and may_be_worthwhile(cure.difference)


def is_gain(difference: Difference) -> bool:
    return difference.high(limit.ONE_SIDED_TAIL) < 0


def has_signal(rows: int, by_loss: Difference, robust: Difference | None = None) -> bool:
    """Each difference is against the constant that suits its metric."""
    if robust and is_gain(robust) and robust.gain >= limit.PLAIN_SIGNAL:
        return True
    plain = rows >= limit.PLAIN_SIGNAL_ROWS and by_loss.gain >= limit.PLAIN_SIGNAL
    return plain or (is_gain(by_loss) and by_loss.gain > limit.NEGLIGIBLE_GAIN / 10)


@dataclass(frozen=True)
class Examination:
    train: float  # the start's errors
    validation: float
    cures: list[Cure]
    unstable: bool = False
    signal: bool = True
    complete: bool = True  # whether all the planned experiments ran
    drift: float = 0.0  # the share of the validation error that comes from change over time

    def gap_exceeds(self, ratio: float) -> bool:
        return self.validation * (1 - self.drift) > ratio * self.train


def decide(exam: Examination) -> tuple[Verdict, Cure | None]:
    """The first verdict that matches, and the experiment that shows it."""
    if exam.unstable:
        return "unstable", None
    if not exam.signal:
        return "no-signal" if exam.complete else "unknown", None

    large_gap = exam.gap_exceeds(limit.LARGE_GAP)

    def works(cure: Cure) -> bool:
        # With a large gap, the gap itself is most of the evidence.
        if large_gap and not fits_closer(cure):
            return cure.difference.gain >= limit.WORTHWHILE_GAIN or is_sure(cure)
        return is_sure(cure)

    def fits_closer(cure: Cure) -> bool:
        return cure.train_error - exam.train < min(0, cure.difference.change / 2)

    working = sorted(filter(works, exam.cures), key=lambda cure: -cure.difference.gain)
    closer = [cure for cure in working if fits_closer(cure)]
    tighter = [cure for cure in working if not fits_closer(cure) and not cure.enlarges]
    if large_gap and tighter:
        # A model that already memorises is short of capacity only if capacity is the best cure.
        best = tighter[0].difference.gain
        closer = [c for c in closer if c.remedy != BEST_RECIPE and c.difference.gain > best]
    if closer:
        return "underfit", _plainest(closer)
    if tighter and exam.gap_exceeds(limit.GAP):
        return "overfit", _plainest(tighter)
    # More rows can only close a gap, so without one they need not be ruled out.
    open_cures = [c for c in exam.cures if c.remedy != MORE_DATA or exam.gap_exceeds(limit.GAP)]
    if exam.complete and not any(may_be_worthwhile(cure.difference) for cure in open_cures):
        return "good", None
    return "unknown", None


def _plainest(cures: list[Cure]) -> Cure:
    """One remedy at hand explains a verdict better than more rows or a whole new recipe do."""
    indirect = (BEST_RECIPE, MORE_DATA)
    return min(cures, key=lambda cure: (judge(cure) != "helped", cure.remedy in indirect))
