"""The search for the best recipe: mixtures of remedies, a race of strong recipes, small moves.

A search space leaves empty whichever of these do not suit its kind of model.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic

import numpy as np

from fitdoctor.backends.space import mixture
from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.folds import Split
from fitdoctor.core.job import Job, M, S
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.core.settings import Change
from fitdoctor.study.blending import calibrated, choose
from fitdoctor.study.causes import data_curve_plans
from fitdoctor.study.cross_validation import Candidate
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.plan import Plan

_MOST_RACE_ROWS = 60_000
_MIXED_MOVES = 3
_LIKELY_WINNERS = 3


def closing_jobs(plan: Plan[S, M], winner: S) -> list[Job[S]]:
    """The curves that a study draws of its winner: by epoch, and by the number of rows."""
    cv = plan.cv
    by_rows = data_curve_plans(plan, winner) if plan.space.affords_data_curve else []
    return cv.jobs([(winner, cv.folds)], record=True) + cv.jobs(by_rows)


@dataclass
class Search(Generic[S, M]):
    """Each step keeps what it finished when time runs out."""

    plan: Plan[S, M]
    calibrates: bool  # whether mixtures are compared after calibration, as a lone model is returned
    finalists: list[Candidate[S, M]] = field(default_factory=list)  # scored on all folds
    mixed: list[Candidate[S, M]] = field(default_factory=list)  # those that mix remedies
    _mixtures: list[S] = field(default_factory=list)  # that were started ahead

    def scout_portfolio(self) -> None:
        """A linear model and one network, so that even a short budget returns a good model."""
        with suppress(OutOfTime):
            space = self.plan.space
            self._finish([*space.linear_models()[:1], *space.portfolio()[:1]], self.finalists)

    def scout_mixture(self) -> None:
        with suppress(OutOfTime):
            self._mix(self.plan.space.baseline, self.plan.space.mixtures([])[:1])

    def opening_jobs(self) -> list[Job[S]]:
        """The portfolio's first jobs, which need nothing from the diagnosis."""
        cv, space, recipes = self.plan.cv, self.plan.space, self.plan.space.portfolio()
        if not self._eliminates(recipes):
            return self._on_all_folds([*recipes, *space.linear_models()])
        return cv.jobs(*self._race_plans(recipes)) + self._on_all_folds(space.linear_models())

    def start_mixtures(self, remedies: RemedyTrials[S, M]) -> None:
        space = self.plan.space
        self._mixtures = list(map(space.baseline.changed, self._mixtures_of(remedies)))
        self.plan.cv.runner.start(self._on_all_folds(self._mixtures))
        self._speculate([], [])

    def _mixtures_of(self, remedies: RemedyTrials[S, M]) -> list[Change]:
        raced = [tested for tested in remedies.raced if tested.repaired is remedies.repaired]
        gains = [(tested.change, self._gain(tested.candidate, remedies.base)) for tested in raced]
        return self.plan.space.mixtures(sorted(gains, key=lambda pair: -pair[1]))

    def combine(self, remedies: RemedyTrials[S, M]) -> None:
        """Mixtures of the remedies that gained, and then small moves from the best so far."""
        space, leader = self.plan.space, None
        pool = [remedies.base, *(tested.candidate for tested in remedies.winners)]
        with suppress(OutOfTime):
            if self._mixtures:
                self._finish(self._mixtures, self.mixed)
            else:
                self._mix(space.baseline, self._mixtures_of(remedies))
            for _ in range(space.effort.rounds * space.rounds):
                if (best := min([*pool, *self.mixed], key=self._error)) is leader:
                    break
                self._move(leader := best)

    def race(self, underfit: bool, helpful: list[Change]) -> None:
        """`helpful` holds the changes that helped the baseline."""
        cv, space = self.plan.cv, self.plan.space
        if not (recipes := space.portfolio()):
            return
        follow_up = partial(space.follow_up, underfit=underfit, helpful=helpful)
        with suppress(OutOfTime):
            if cv.budget.is_limited:
                self._finish([*recipes[1:3], *space.linear_models()], self.finalists)
            if self._eliminates(recipes):
                if cv.runner.speculates and (quick := self._without_stragglers(recipes)):
                    ranked = self._ranked(quick)
                    self._speculate(ranked, follow_up(ranked[0]))
                ranked = self._ranked(recipes)
                recipes += (followers := follow_up(ranked[0]))
                cv.start(*self._race_plans(followers))
                self._speculate(ranked, followers)
                recipes = self._ranked(recipes)[: space.effort.finalists]
                cv.runner.start(self._on_all_folds(recipes))
                self._speculate(recipes, [])
            self._finish([*recipes, *space.linear_models()], self.finalists)

    def _eliminates(self, recipes: list[S]) -> bool:
        return len(recipes) > self.plan.effort.finalists

    def _without_stragglers(self, recipes: list[S]) -> list[S]:
        """Those that end well before the slowest, which would leave most cores idle."""
        cv = self.plan.cv
        works = [cv.trainer.work(cv.job(recipe, cv.folds[0], 0)) for recipe in recipes]
        return [each for each, work in zip(recipes, works, strict=True) if work < max(works) / 2]

    def _speculate(self, ranked: list[S], followers: list[S]) -> None:
        """Offer idle cores what the likely finalists and winners will need."""
        cv, plan = self.plan.cv, self.plan
        if not cv.runner.speculates:
            return
        jobs = self._on_all_folds([*followers, *ranked[: plan.effort.finalists]])
        for recipe in *self._mixtures, *followers, *ranked[:_LIKELY_WINNERS]:
            jobs += [cv.final_job(recipe), *closing_jobs(plan, recipe)]
        cv.runner.speculate(sorted(jobs, key=cv.trainer.work, reverse=True))

    def _on_all_folds(self, recipes: list[S]) -> list[Job[S]]:
        cv = self.plan.cv
        return cv.jobs([(recipe, cv.folds) for recipe in recipes], self.plan.space.records)

    def _ranked(self, recipes: list[S]) -> list[S]:
        """By weight in the blend on the race's folds, and then by error alone."""
        cv = self.plan.cv
        pairs = zip(cv.start(*self._race_plans(recipes))(), recipes, strict=True)
        raced = [replace(each, settings=recipe) for each, recipe in pairs if not each.diverged]
        if not raced:
            return recipes
        places = np.arange(len(raced[0].predictions))
        choice = choose(cv.sample, raced, places, None)
        errors = [
            cv.sample.measure(choice.calibrated(raced, index, places)).value
            for index in range(len(raced))
        ]
        order = np.lexsort(np.array([errors, -choice.weights]))
        return [settings for index in order if (settings := raced[index].settings)]

    def _race_plans(self, recipes: list[S]) -> tuple[list[tuple[S, list[Split]]], bool]:
        """And whether they record curves. On a large table, each trains on a part of the rows."""
        cv, space = self.plan.cv, self.plan.space
        folds = cv.folds[: min(self.plan.race_folds, space.effort.portfolio_folds)]
        if (parts := space.rows // _MOST_RACE_ROWS) < 2:
            return [(recipe, folds) for recipe in recipes], space.records
        splits = [cv.thinned(fold, parts) for fold in folds]
        return [(space.lengthened(recipe, parts**0.4), splits) for recipe in recipes], False

    def _move(self, leader: Candidate[S, M]) -> None:
        if (settings := leader.settings) is None:
            return
        cv, gap = self.plan.cv, self._error(leader) / (leader.train_error or 1e-30)
        gains = list[tuple[float, Change]]()
        for batch in cv.runner.batches(self.plan.space.moves(settings, gap)):
            raced = cv.evaluate([*map(settings.changed, batch)], self.plan.race_folds, record=True)
            gains += zip([self._gain(each, leader) for each in raced], batch, strict=True)
        gains.sort(key=lambda pair: -pair[0])
        if best := [move for gain, move in gains[:_MIXED_MOVES] if gain > NEGLIGIBLE_GAIN]:
            self._mix(settings, [best[0], mixture(best, shared=False)])

    def _mix(self, settings: S, changes: list[Change]) -> None:
        self._finish(list(map(settings.changed, changes)), self.mixed)

    def _finish(self, recipes: list[S], into: list[Candidate[S, M]]) -> None:
        cv, space, recipes = self.plan.cv, self.plan.space, list(dict.fromkeys(recipes))
        if space.is_costly:  # They have been counted.
            cv.start([(recipe, cv.folds) for recipe in recipes], space.records)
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
