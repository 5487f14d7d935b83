"""Chooses the finalists among a search space's strong recipes, on the first folds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic

import numpy as np

from fitdoctor.core.folds import Split
from fitdoctor.core.job import Job, M, S
from fitdoctor.core.settings import Change
from fitdoctor.study.blending import choose
from fitdoctor.study.plan import Plan
from fitdoctor.study.speculation import speculate

_MOST_RACE_ROWS = 60_000


class PortfolioRace(Generic[S, M]):
    """`others` are always recipes from outside the race that may still win the study."""

    def __init__(self, plan: Plan[S, M]) -> None:
        self._plan, self.entrants = plan, plan.space.portfolio()
        self._eliminates = len(self.entrants) > plan.effort.finalists
        self._folds = plan.cv.folds[: min(plan.race_folds, plan.effort.portfolio_folds)]
        self._parts = max(1, plan.space.rows // _MOST_RACE_ROWS)
        self._records = plan.space.records and self._parts == 1

    def first_jobs(self) -> list[Job[S]]:
        if not self._eliminates:
            return self._plan.final_round(self.entrants)
        return self._plan.cv.jobs(self._on_race_folds(self.entrants), self._records)

    def finalists(self, underfit: bool, helpful: list[Change], others: Sequence[S]) -> list[S]:
        """The leader is varied in the direction of the diagnosis, and those variants race too."""
        plan = self._plan
        if not self._eliminates:
            return self.entrants
        self.speculate_early(underfit, helpful, others)
        ranked = self._ranked(self.entrants)
        variants = plan.space.follow_up(ranked[0], underfit, helpful)
        plan.cv.start(self._on_race_folds(variants), self._records)
        speculate(plan, ranked, [*others, *variants])
        # A ranking on many rows is surer, so its final needs one recipe less.
        scored = sum(len(fold.score) for fold in self._folds)
        count = plan.effort.finalists - (scored >= plan.effort.race_rows)
        finalists = self._ranked([*self.entrants, *variants])[:count]
        plan.cv.runner.start(plan.final_round(finalists))
        speculate(plan, finalists, others)
        return finalists

    def speculate_early(self, underfit: bool, helpful: list[Change], others: Sequence[S]) -> None:
        """Without waiting for the slowest entrants."""
        if not self._plan.cv.runner.speculates:
            return
        ranked = self._quick_ranked
        variants = self._plan.space.follow_up(ranked[0], underfit, helpful) if ranked else []
        slow = [each for each in self.entrants if each not in ranked]
        speculate(self._plan, ranked, [*others, *variants, *slow])

    @cached_property
    def _quick_ranked(self) -> list[S]:
        cv = self._plan.cv
        works = {each: cv.trainer.work(cv.job(each, cv.folds[0], 0)) for each in self.entrants}
        quick = [each for each, work in works.items() if work < max(works.values()) / 2]
        return self._ranked(quick) if self._eliminates else []

    def _ranked(self, recipes: list[S]) -> list[S]:
        """By weight in the blend on the race's folds, and then by error alone."""
        cv = self._plan.cv
        pairs = zip(cv.start(self._on_race_folds(recipes), self._records)(), recipes, strict=True)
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

    def _on_race_folds(self, recipes: list[S]) -> list[tuple[S, list[Split]]]:
        """On a large table, each trains on a part of the rows, for a fraction of its steps."""
        plan, parts, folds = self._plan, self._parts, self._folds
        if parts == 1:
            return [(recipe, folds) for recipe in recipes]
        splits = [plan.cv.thinned(fold, parts) for fold in folds]
        return [(plan.space.lengthened(recipe, parts**0.4), splits) for recipe in recipes]
