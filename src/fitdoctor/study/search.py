"""The search for the best recipe: mixtures of remedies, a race of strong recipes, small moves.

A search space leaves empty whichever of these do not suit its kind of model.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from fitdoctor.backends.space import mixture
from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.job import Job, M, S
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.core.settings import Change
from fitdoctor.study.blending import calibrated
from fitdoctor.study.cross_validation import Candidate
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.plan import Plan
from fitdoctor.study.portfolio_race import PortfolioRace
from fitdoctor.study.speculation import speculate

_MIXED_MOVES = 3


@dataclass
class Search(Generic[S, M]):
    """Each step keeps what it finished when time runs out."""

    plan: Plan[S, M]
    calibrates: bool  # whether mixtures are compared after calibration, as a lone model is returned
    finalists: list[Candidate[S, M]] = field(default_factory=list)  # scored on all folds
    mixed: list[Candidate[S, M]] = field(default_factory=list)  # those that mix remedies
    _mixtures: list[S] | None = None  # once they have been started

    def scout_portfolio(self) -> None:
        """A linear model and one network, so that even a short budget returns a good model."""
        with suppress(OutOfTime):
            space = self.plan.space
            self._finish([*space.linear_models()[:1], *self._race.entrants[:1]], self.finalists)

    def scout_mixture(self) -> None:
        with suppress(OutOfTime):
            self._mix(self.plan.space.baseline, self.plan.space.mixtures([])[:1])

    @cached_property
    def _race(self) -> PortfolioRace[S, M]:
        """It owes nothing to the diagnosis, so the first plan serves throughout."""
        return PortfolioRace(self.plan)

    def opening_jobs(self) -> list[Job[S]]:
        """Those that need nothing from the diagnosis."""
        return self._race.first_jobs() + self.plan.final_round(self.plan.space.linear_models())

    def start_mixtures(self, remedies: RemedyTrials[S, M]) -> None:
        self._mixtures = self._mixtures_of(remedies)
        self.plan.cv.runner.start(self.plan.final_round(self._mixtures))
        if self._race.entrants:  # The diagnosis is open. This one would call for the longest jobs.
            self._race.speculate_early(underfit=True, helpful=[], others=self._mixtures)
        else:
            speculate(self.plan, [], self._mixtures)

    def _mixtures_of(self, remedies: RemedyTrials[S, M]) -> list[S]:
        space = self.plan.space
        raced = [tested for tested in remedies.raced if tested.repaired is remedies.repaired]
        gains = [(tested.change, self._gain(tested.candidate, remedies.base)) for tested in raced]
        changes = space.mixtures(sorted(gains, key=lambda pair: -pair[1]))
        return list(map(space.baseline.changed, changes))

    def combine(self, remedies: RemedyTrials[S, M]) -> None:
        """Mixtures of the remedies that gained, and then small moves from the best so far."""
        space, leader = self.plan.space, None
        pool = [remedies.base, *(tested.candidate for tested in remedies.winners)]
        with suppress(OutOfTime):
            if self._mixtures is None and not self.plan.cv.budget.is_limited:
                self.start_mixtures(remedies)
            mixtures = self._mixtures_of(remedies) if self._mixtures is None else self._mixtures
            self._finish(mixtures, self.mixed)
            for _ in range(space.effort.rounds * space.rounds):
                if (best := min([*pool, *self.mixed], key=self._error)) is leader:
                    break
                self._move(leader := best)

    def race(self, underfit: bool, helpful: list[Change]) -> None:
        """`helpful` holds the changes that helped the baseline."""
        race, linear = self._race, self.plan.space.linear_models()
        with suppress(OutOfTime):
            if self.plan.cv.budget.is_limited:
                self._finish([*race.entrants[1:3], *linear], self.finalists)
            finalists = race.finalists(underfit, helpful, self._mixtures or [])
            self._finish([*finalists, *linear], self.finalists)

    def _move(self, leader: Candidate[S, M]) -> None:
        if (settings := leader.settings) is None:
            return
        cv, gap = self.plan.cv, self._error(leader) / (leader.train_error or 1e-30)
        gains, folds = list[tuple[float, Change]](), cv.folds[: self.plan.race_folds]
        for batch in cv.runner.batches(self.plan.space.moves(settings, gap)):
            finished = cv.start([(settings.changed(move), folds) for move in batch], record=True)
            speculate(self.plan, [settings], [])
            raced = finished()
            gains += zip([self._gain(each, leader) for each in raced], batch, strict=True)
        gains.sort(key=lambda pair: -pair[0])
        if best := [move for gain, move in gains[:_MIXED_MOVES] if gain > NEGLIGIBLE_GAIN]:
            self._mix(settings, [best[0], mixture(best, shared=False)])

    def _mix(self, settings: S, changes: list[Change]) -> None:
        self._finish(list(map(settings.changed, changes)), self.mixed)

    def _finish(self, recipes: list[S], into: list[Candidate[S, M]]) -> None:
        cv, space, recipes = self.plan.cv, self.plan.space, list(dict.fromkeys(recipes))
        if space.is_costly:  # They have been counted.
            cv.runner.start(self.plan.final_round(recipes))
        for batch in cv.runner.batches(recipes):
            into += cv.evaluate(batch, record=space.records)

    def _error(self, candidate: Candidate[S, M], rows: int | None = None) -> float:
        if candidate.diverged:
            return candidate.error
        cv, predictions = self.plan.cv, candidate.predictions[:rows]
        return cv.sample.error(calibrated(cv, predictions) if self.calibrates else predictions)

    def _gain(self, candidate: Candidate[S, M], base: Candidate[S, M]) -> float:
        before = self._error(base, len(candidate.predictions))
        return 1 - self._error(candidate) / before if before else 0.0
