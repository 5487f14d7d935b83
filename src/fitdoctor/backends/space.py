"""What a study may try on one kind of model, and the remedies that several kinds share."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple

import numpy as np

from fitdoctor.core.effort import Effort
from fitdoctor.core.job import S, Trial
from fitdoctor.core.settings import Change, Stepwise
from fitdoctor.remedies.catalogue import CATALOGUE, Remedy

DECOUPLED = "This is decoupled decay, as in AdamW, not an L2 term in the loss. Biases are spared."
_ADDITIVE = {"weight_decay", "l1", "input_l1", "dropout", "noise", "mixup", "swap"}

Races = list[list[Change]]  # each is run on its own, and has its most promising change first
Entry = tuple[str, Races]  # under a remedy's name
Gains = Sequence[tuple[Change, float]]  # what each change gained alone, best first


@dataclass(frozen=True)
class Implementation:
    """A remedy of the catalogue, for one kind of model. Both functions take its search space."""

    name: str
    changes: Callable[[Any], Races]
    obstacle: Callable[[Any], str | None] = lambda space: None
    detail: str = ""  # what it means for this kind of model

    @property
    def remedy(self) -> Remedy:
        return CATALOGUE[self.name]


class Symptoms(NamedTuple):
    """Of a trained model. Errors are shares of a constant guess's."""

    findings: tuple[str, ...] = ()  # on its gradients and its optimisation
    train: float = 1.0
    validation: float = 1.0
    best_share: float = 1.0  # of the epochs, after which its validation loss was lowest


@dataclass(frozen=True, kw_only=True)
class SearchSpace(ABC, Generic[S]):
    baseline: S
    rows: int  # that one fold trains on
    effort: Effort
    # Training diverges, or gradients vanish or explode. None until the baseline is trained.
    troubled: bool | None = None
    stalled: bool = False  # and so it learns nothing
    symptoms: Symptoms = field(default_factory=Symptoms)
    causes: tuple[str, ...] = ()  # of trouble, that were found or suspected before the study
    is_costly: bool = False  # one training takes so long that the study must choose what to try
    spent: float = 0.0  # on repairs, in trainings of the baseline on the folds

    rounds = 1  # of moves, for each round of the effort

    @property
    @abstractmethod
    def remedies(self) -> Sequence[Implementation]: ...

    @abstractmethod
    def mixtures(self, gains: Gains) -> list[Change]:
        """Several remedies at once, to try on the baseline."""

    def repairs(self) -> list[Entry]:
        """To try before all else. The other remedies are then tried on the repaired model."""
        return []

    def rates(self) -> list[float]:
        """Learning rates to search with short trainings, after the other repairs."""
        return []

    @property
    def is_diagnosed(self) -> bool:
        """Whether the `causes` are findings, and not only suspicions."""
        return False

    @property
    def rates_in_full(self) -> int:
        """How many rates, near the best of the short trainings, get a whole one."""
        return 3

    def to_try(self) -> list[Entry]:
        """The likeliest to help first."""
        remedies = [
            each
            for each in self.remedies
            if not self.why_not(each)
            and (self.effort.complete or each.remedy.is_essential or each.remedy.repairs)
        ]
        remedies.sort(key=lambda each: not each.remedy.repairs)
        return [self.entry(each, self.effort.complete or self.stalled) for each in remedies]

    def entry(self, remedy: Implementation, is_whole: bool) -> Entry:
        """With all its strengths, or the first of each race; none that changes nothing."""
        races = []
        for changes in remedy.changes(self):
            fresh = {self.baseline.changed(each): each for each in changes}
            fresh.pop(self.baseline, None)
            races += [list(fresh.values())[: None if is_whole else 1]] * bool(fresh)
        return remedy.name, races

    def opening(self) -> list[S]:
        """Remedies that are raced whatever the diagnosis, and so can train beside the baseline."""
        return []

    @property
    def affords_data_curve(self) -> bool:
        return self.effort.complete

    @property
    def deadlines(self) -> tuple[float, float]:
        """The shares of a budget by which the remedies and the search end."""
        return 0.55, 0.8

    def moves(self, leader: S, gap: float) -> list[Change]:
        """Small changes to the best recipe so far, whose errors are in the ratio `gap`."""
        return []

    def portfolio(self) -> list[S]:
        """Strong recipes that owe nothing to the baseline, best first. They are raced."""
        return []

    def linear_models(self) -> list[S]:
        """The likeliest to do well comes first."""
        return []

    def follow_up(self, leader: S, underfit: bool, helpful: list[Change]) -> list[S]:
        """The race's leader, moved in the direction that the diagnosis points."""
        return []

    @property
    def race_rows(self) -> float:
        """Races are decided on as many folds as it takes to score so many rows."""
        return self.effort.race_rows

    @property
    def records(self) -> bool:
        """Whether to record every finalist's curves, or to train the winner again for its own."""
        return True

    def why_not(self, remedy: Implementation) -> str | None:
        if remedy.remedy.repairs and self.troubled is False:
            return "The model trains without diverging or gradient trouble."
        return remedy.obstacle(self)

    def lengthened(self, settings: S, factor: float) -> S:
        """With more epochs, as fewer rows need."""
        if not isinstance(settings, Stepwise):
            return settings
        return settings.changed({"epochs": round(settings.epochs * factor)})

    def strength(self, change: Change, trials: Sequence[Trial[object]]) -> float | None:
        """Of a change that does not resize the model."""
        if "epochs" in change and isinstance(self.baseline, Stepwise):
            return change["epochs"] / self.baseline.epochs
        if "early_stopping" in change:
            return float(np.median([trial.best_epoch or 0 for trial in trials]))
        first = next(iter(change.values()))
        return float(first) if isinstance(first, int | float) else None


def changes_in(entries: Sequence[Entry]) -> list[Change]:
    return [change for _, races in entries for race in races for change in race]


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def useful(gains: Gains, least: float) -> list[Change]:
    """The best change to each setting, if it gained more than `least`."""
    best_for: dict[str, Change] = {}
    for change in [change for change, gain in gains if gain > least]:
        best_for.setdefault(next(iter(change)), change)
    return list(best_for.values())


def mixture(changes: list[Change], shared: bool) -> Change:
    """Several changes at once, the earlier winning any clash. Regularisers may share a strength."""
    mixed = dict(ChainMap(*changes))
    additive = mixed.keys() & _ADDITIVE if shared else set()
    return mixed | {name: rounded(mixed[name] / len(additive)) for name in additive}


def strengths(field: str, space: SearchSpace[S], *values: float) -> Races:
    """The values, and also none of the remedy where the baseline has some."""
    too_much = [[{field: 0.0}]] if getattr(space.baseline, field) else []
    return [[{field: rounded(value)} for value in values], *too_much]


def decays(space: SearchSpace[Stepwise], *shrinks: float) -> Races:
    # Alone, decay shrinks weights by exp(-rate * decay * steps), so the grid is in that unit.
    rate, steps = space.baseline.learning_rate, space.baseline.steps(space.rows)
    return strengths("weight_decay", space, *(min(each / steps, 0.3) / rate for each in shrinks))


def fewer(field: str, count: int, *powers: float) -> list[Change]:
    return [{field: min(round(count**power), count - 1, 256)} for power in powers]


def _lower_rates(space: SearchSpace[Stepwise]) -> Races:
    rate = space.baseline.learning_rate
    return [[{"learning_rate": rounded(r)} for r in (min(rate / 100, 1e-3), rate / 100, rate / 10)]]


EARLY_STOPPING = Implementation(
    "early-stopping",
    lambda space: [[{"early_stopping": True}]],
    lambda space: "The model already stops early." if space.baseline.early_stopping else None,
)
CLIPPING = Implementation("clipping", lambda space: [[{"clip": 1.0}, {"clip": 0.01}]])
LEARNING_RATE = Implementation("learning-rate", _lower_rates)
