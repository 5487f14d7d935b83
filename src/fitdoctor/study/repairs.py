"""Repairs come first, so that the other remedies are measured on a model that trains."""

import math
from dataclasses import replace

from fitdoctor.backends.space import changes_in, mixture, rounded
from fitdoctor.checks.gains import WORTHWHILE_GAIN, outcome_of
from fitdoctor.core.job import M, S
from fitdoctor.core.settings import Stepwise
from fitdoctor.remedies.catalogue import CATALOGUE
from fitdoctor.study.cross_validation import Candidate
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.plan import Plan
from fitdoctor.study.symptoms import diagnosed

_SHORT = 7  # a rate is tried for this part of a training
_AS_GOOD = 1.1  # times the best error, within which the lower rate is the safer one


def repair(trials: RemedyTrials[S, M]) -> None:
    """Each alone, then together, and then the learning rate if that is still in doubt."""
    cv, space = trials.plan.cv, trials.plan.space
    if entries := space.repairs():
        trials.race(entries, record=True)
        spent = len(changes_in(entries))
        candidates = [tested.candidate for tested in trials.winners]
        # A fault that was found in the wiring is mended unless that clearly does harm.
        needed = [
            tested
            for tested in trials.finalists(None)
            if CATALOGUE[tested.remedy].repairs == "wiring"
            and space.is_diagnosed
            and not tested.candidate.diverged
            and outcome_of(trials.difference(tested), trials.tail) != "hurt"
        ]
        changes = [t.change for t in trials.finalists(None) if t.remedy != "normalisation"]
        together = space.baseline.changed(mixture(changes, shared=False))
        if together not in [space.baseline, *(each.settings for each in candidates)]:
            candidates += cv.evaluate([together], record=True)
            spent += 1
        best = min(candidates, key=lambda each: each.error)
        if needed or _is_better(best, trials.base):
            _go_on_from(trials, best)
        trials.spend(spent)
    if rates := trials.plan.space.rates():
        rate, count = _best_rate(trials.plan, rates), trials.plan.space.rates_in_full
        # A short training favours a higher rate than a whole one can bear.
        race = [{"learning_rate": rounded(rate * factor)} for factor in (0.3, 0.1, 1)[:count]]
        baseline = trials.plan.space.baseline
        race = [change for change in race if baseline.changed(change) != baseline]
        trials.race([("learning-rate", [race])] * bool(race), record=True)
        if race and _is_better(trials.winners[-1].candidate, trials.base):
            _go_on_from(trials, trials.winners[-1].candidate)
        trials.spend(count + (len(rates) + 2) / _SHORT / len(cv.folds))


def _is_better(candidate: Candidate[S, M], base: Candidate[S, M]) -> bool:
    return candidate.error < (1 - WORTHWHILE_GAIN) * base.error


def _go_on_from(trials: RemedyTrials[S, M], repaired: Candidate[S, M]) -> None:
    plan, trials.repaired = trials.plan, repaired
    assert repaired.settings
    trials.plan = diagnosed(
        replace(plan, space=replace(plan.space, baseline=repaired.settings)), repaired
    )


def _best_rate(plan: Plan[S, M], rates: list[float]) -> float:
    """By the training loss after a short training: first in powers of ten, and then between."""
    cv, settings = plan.cv, plan.space.baseline
    assert isinstance(settings, Stepwise)
    epochs, parts = max(1, round(settings.epochs / _SHORT)), math.ceil(_SHORT / settings.epochs)
    split = cv.thinned(cv.folds[0], parts) if parts > 1 else cv.folds[0]
    errors: dict[float, float] = {}
    is_by_loss = cv.metric.name == cv.trainer.loss.name  # Accuracy is too coarse for so few steps.

    def best_among(rates: list[float]) -> float:
        recipes = [settings.changed({"learning_rate": rate, "epochs": epochs}) for rate in rates]
        finished = cv.start([(recipe, [split]) for recipe in recipes], record=not is_by_loss)
        for rate, each in zip(rates, finished(), strict=True):
            curves = each.trials[0].curves
            error = curves.train[-1] if curves and not is_by_loss else each.train_error
            errors[rate] = math.inf if each.diverged else error
        return min(errors, key=errors.__getitem__)

    best = best_among(rates)
    lowest = errors[best_among([rounded(best * 0.3), rounded(best * 3)])]
    gained = cv.loss(cv.constant) - lowest
    return min(
        rate
        for rate, error in errors.items()
        if error <= lowest + min((_AS_GOOD - 1) * lowest, max(gained, 0) / 10)
    )
