"""Each remedy applied alone to the baseline, and what it did."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, cast

import numpy as np

from fitdoctor.backends.space import Entry, changes_in
from fitdoctor.checks.gains import ONE_SIDED_TAIL, Comparison, outcome_of
from fitdoctor.checks.studies import DataCurve, Experiments
from fitdoctor.core.difference import Difference
from fitdoctor.core.evidence import MORE_DATA, ON_REPAIRED, Effect, Outcome, Point
from fitdoctor.core.job import M, S, Trial
from fitdoctor.core.metrics import METRICS, temperature_scaled
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.core.phrases import percent
from fitdoctor.core.settings import Change, spell
from fitdoctor.remedies.catalogue import CATALOGUE
from fitdoctor.study.cross_validation import Candidate
from fitdoctor.study.plan import Plan

_SKIPPED = "Left out at this effort, or for lack of time."


@dataclass(frozen=True, eq=False)
class Tested(Generic[S, M]):
    remedy: str
    change: Change
    candidate: Candidate[S, M]
    repaired: Candidate[S, M] | None = None  # what it was applied to, if not the baseline


@dataclass
class RemedyTrials(Generic[S, M]):
    """Runs the remedies' races, and keeps what was finished if the budget runs out."""

    plan: Plan[S, M]  # after a repair, with the repaired model as its baseline
    baseline: Candidate[S, M]
    repaired: Candidate[S, M] | None = None
    winners: list[Tested[S, M]] = field(default_factory=list)  # of each race, on all folds
    raced: list[Tested[S, M]] = field(default_factory=list)  # every change, on the race's folds
    combined: Tested[S, M] | None = None

    def __post_init__(self) -> None:
        self._first_space = self.plan.space

    @property
    def base(self) -> Candidate[S, M]:
        """What further remedies have to beat."""
        return self.repaired or self._untreated

    @property
    def _untreated(self) -> Candidate[S, M]:
        """A diverged model has no error to improve on. Training at all, and usefully, counts."""
        return self.plan.cv.constant if self.baseline.diverged else self.baseline

    def spend(self, recipes: float) -> None:
        space = self.plan.space
        self.plan = replace(self.plan, space=replace(space, spent=space.spent + recipes))

    def run(self, when_raced: Callable[[], None]) -> None:
        """Without a budget, `when_raced` may start jobs beside the winners' further folds."""
        cv, space, entries = self.plan.cv, self.plan.space, self.plan.space.to_try()
        if not space.is_costly:
            for batch in cv.runner.batches(entries):
                self.race(batch, when_raced=None if cv.budget.is_limited else when_raced)
            return
        # They have been counted, so all are queued. Whichever end in time are kept.
        recipes = map(space.baseline.changed, changes_in(entries))
        cv.start([(recipe, cv.folds) for recipe in recipes], record=True)
        for entry in entries:
            with suppress(OutOfTime):
                self.race([entry])

    def _start(
        self, entries: Sequence[tuple[str, Change]], folds: int | None, record: bool
    ) -> Callable[[], list[Tested[S, M]]]:
        cv, space = self.plan.cv, self.plan.space
        plans = [(space.baseline.changed(change), cv.folds[:folds]) for _, change in entries]
        # A repaired model is diagnosed from its curves, and a costly one is never trained twice.
        finished = cv.start(plans, record or space.is_costly)
        return lambda: [
            Tested(*entry, candidate, self.repaired)
            for entry, candidate in zip(entries, finished(), strict=True)
        ]

    def race(
        self,
        remedies: Sequence[Entry],
        record: bool = False,
        when_raced: Callable[[], None] | None = None,
    ) -> None:
        races = [[(name, change) for change in race] for name, each in remedies for race in each]
        entries = [entry for race in races for entry in race]
        raced = self._start(entries, self.plan.race_folds, record)()
        errors = [tested.candidate.error for tested in raced]
        best = [min(race, key=lambda e: errors[entries.index(e)]) for race in races]
        self.raced += raced
        winners = self._start(best, None, record)
        if when_raced:
            when_raced()
        self.winners += winners()

    def note_mixtures(self, mixed: Sequence[Candidate[S, M]], chosen: Candidate[S, M]) -> None:
        sound = [each for each in mixed if not each.diverged]
        best = chosen if chosen in sound else min(sound, key=lambda c: c.error, default=None)
        if best and best.settings:
            self.combined = Tested(
                "combined", best.settings.changes(self._first_space.baseline), best
            )

    def note_calibration(self, chosen: Candidate[S, M], factor: float) -> None:
        """A user's model was chosen by its error after calibration, so that is the one to show."""
        if factor != 1 and chosen.settings:
            change = chosen.settings.changes(self._first_space.baseline) | {"logit_scale": factor}
            trials = [
                Trial(None, temperature_scaled(each.predictions, factor), each.train_error)
                for each in chosen.trials
            ]
            scaled = self.plan.cv.gather(chosen.settings, cast(list[Trial[M]], trials))
            self.combined = Tested("combined", change, scaled)

    def finalists(self, count: int | None) -> list[Tested[S, M]]:
        return sorted(self.winners, key=lambda tested: tested.candidate.error)[:count]

    def best(self, remedy: str) -> Tested[S, M] | None:
        return next((tested for tested in self.finalists(None) if tested.remedy == remedy), None)

    @property
    def tail(self) -> float:
        """Bonferroni's correction for the remedies tried, with more data and the mixture."""
        return ONE_SIDED_TAIL / (len(self.winners) + 2)

    def difference(self, tested: Tested[S, M]) -> Difference:
        base = tested.repaired or self._untreated
        return self.plan.cv.sample.difference(tested.candidate.predictions, base.predictions)

    def _setting(self, tested: Tested[S, M]) -> Change:
        baseline = (tested.repaired and tested.repaired.settings) or self._first_space.baseline
        return baseline.changed(tested.change).changes(baseline)

    @property
    def _sound(self) -> list[Tested[S, M]]:
        """Those that say something about the baseline itself."""
        return [t for t in self.winners if not (t.candidate.diverged or t.repaired)]

    def comparisons(self) -> list[Comparison]:
        return [
            Comparison(
                f"Setting {spell(self._setting(tested))}",
                self.difference(tested),
                tested.candidate.train_error,
                self.tail,
                tested.remedy,
                self._enlarges(tested),
            )
            for tested in self._sound
        ]

    def experiments(self, who: str) -> Experiments:
        cv, errors = self.plan.cv, (self.baseline.train_error, self.baseline.error)
        return Experiments(who, *errors, cv.constant.error, self.comparisons(), cv.metric)

    def helpful_changes(self) -> list[Change]:
        outcomes = {t: outcome_of(self.difference(t), self.tail) for t in self._sound}
        return [tested.change for tested, outcome in outcomes.items() if outcome == "helped"]

    def _size(self, tested: Tested[S, M]) -> float | None:
        """Over the baseline's, for another size of model whose parameters can be counted."""
        before = self.baseline.trials[0].size
        is_resized = tested.remedy == "capacity" and before
        return tested.candidate.trials[0].size / before if is_resized else None

    def _enlarges(self, tested: Tested[S, M]) -> bool:
        if tested.remedy != "capacity":
            return tested.remedy in ("longer-training", "higher-rate", "learning-rate")
        size = self._size(tested)
        return size > 1 if size else tested.candidate.train_error < self.baseline.train_error

    def _effect(self, tested: Tested[S, M], note: str) -> Effect:
        trials, space = tested.candidate.trials, self.plan.space
        strength = self._size(tested) or space.strength(tested.change, trials)
        effect = Effect(tested.remedy, "hurt", strength, setting=spell(self._setting(tested)))
        if tested.candidate.diverged:
            outcome: Outcome = (
                "no-effect" if self.baseline.diverged and not tested.repaired else "hurt"
            )
            if failure := max(trial.failure for trial in trials):
                return replace(effect, outcome="not-applicable", note=f"It failed: {failure}")
            return replace(effect, outcome=outcome, note=f"{note} With it, training diverged.")
        difference = self.difference(tested)
        if tested.repaired:
            note += f" {ON_REPAIRED}"
            difference = difference.rebased(self._untreated.error)
        elif self.baseline.diverged:
            note += " With it, training no longer diverges. The change is from a constant guess."
        if tested.remedy == "class-balance":
            note += self._balanced_accuracies(tested)
        if difference.change == difference.relative_error == 0:
            note += " Here it changed nothing."
        elif tested.remedy == "cleaning":
            note += f" It left out about {np.mean([t.removed for t in trials]):,.0f} rows per fold."
        return _measured(replace(effect, note=note), difference, self.tail)

    def _balanced_accuracies(self, tested: Tested[S, M]) -> str:
        before, after = (
            1 - self.plan.cv.sample.measure(each.predictions, METRICS["balanced_accuracy"]).value
            for each in (tested.repaired or self._untreated, tested.candidate)
        )
        return f" The classes' mean accuracy goes from {percent(before)} to {percent(after)}."

    def effects(self, best: Candidate[S, M], curve: DataCurve | None) -> list[Effect]:
        """One for each remedy, best first."""
        space = self.plan.space
        effects, chosen = [], best.settings.values() if best.settings else {}
        for each in self._first_space.remedies:
            if tested := self.best(each.name):
                effect = self._effect(tested, f"{each.remedy.explanation} {each.detail}".strip())
                is_in = all(chosen.get(k) == value for k, value in self._setting(tested).items())
                has_gained = effect.outcome == "helped" or (effect.change or 0) < 0
                effects.append(replace(effect, chosen=is_in and has_gained))
            elif reason := (self._first_space if each.remedy.repairs else space).why_not(each):
                effects.append(Effect(each.name, "not-applicable", note=reason))
            else:
                effects.append(Effect(each.name, "not-run", note=_SKIPPED))
        effects.append(self._more_data(curve))
        return sorted(effects, key=lambda e: (e.change is None, e.change, e.outcome != "helped"))

    def _more_data(self, curve: DataCurve | None) -> Effect:
        if (self.baseline.diverged and not self.repaired) or self.plan.space.stalled:
            return Effect(MORE_DATA, "not-applicable", note="The model does not train.")
        if not curve:
            return Effect(
                MORE_DATA, "not-run", note=f"{_SKIPPED} It also takes a model that learns."
            )
        note = CATALOGUE[MORE_DATA].explanation
        effect = Effect(MORE_DATA, "not-run", 2.0, setting="all rows against half", note=note)
        return _measured(effect, curve.doubling.rebased(self._untreated.error), curve.tail)

    def combined_effect(self) -> Effect | None:
        if not self.combined:
            return None
        effect = self._effect(self.combined, "The remedies that gained most, together.")
        return replace(effect, strength=None)

    def capacity_curve(self) -> list[Point]:
        sized = [
            tested.candidate for tested in self.raced if self._size(tested) and not tested.repaired
        ]
        baseline = self.plan.cv.gather(None, self.baseline.trials[: self.plan.race_folds])
        points = [each.point(each.trials[0].size) for each in [baseline, *sized]]
        return sorted(points, key=lambda point: point.size) if sized else []


def _measured(effect: Effect, difference: Difference, tail: float) -> Effect:
    low, high, outcome = difference.low(tail), difference.high(tail), outcome_of(difference, tail)
    return replace(effect, outcome=outcome, change=difference.change, low=low, high=high)
