"""How much work a study gets. It depends on the data's size, never on the machine."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Effort:
    complete: bool  # or only the essential remedies, at one strength each, and no yardsticks
    entrants: int  # built-in recipes that enter the race
    finalists: int
    portfolio_folds: int  # the most on which all entrants are trained
    length: float  # of their schedules, relative to normal
    rounds: int  # of small changes to the best mixture, for a user's own model
    race_rows: int  # races are decided on as many folds as it takes to score this many rows


_QUICK = Effort(
    complete=False, entrants=4, finalists=4, portfolio_folds=2, length=1, rounds=0, race_rows=1000
)
_NORMAL = replace(_QUICK, complete=True, entrants=11, finalists=5, rounds=1)
_THOROUGH = replace(
    _NORMAL, entrants=17, finalists=10, portfolio_folds=5, length=2, rounds=4, race_rows=5000
)
EFFORTS = {"quick": _QUICK, "normal": _NORMAL, "thorough": _THOROUGH}
