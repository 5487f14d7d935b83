"""The outline of a study, for any kind of model. Each stage keeps what it finished in time."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fitdoctor.backends.interface import Backend
from fitdoctor.backends.table import TableBackend
from fitdoctor.core.effort import EFFORTS
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Evidence
from fitdoctor.core.job import M, S
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.execution.options import Options
from fitdoctor.execution.runner import running
from fitdoctor.solvers.linear.tracer import compile_solver_ahead
from fitdoctor.study import causes
from fitdoctor.study.columns import examine_columns
from fitdoctor.study.conclusions import conclude
from fitdoctor.study.cross_validation import Candidate, CrossValidator
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.plan import Plan, Splits
from fitdoctor.study.reference import Reference, Scored
from fitdoctor.study.repairs import repair
from fitdoctor.study.results import Results
from fitdoctor.study.score import headline
from fitdoctor.study.search import Search
from fitdoctor.study.speculation import closing_jobs
from fitdoctor.study.symptoms import diagnosed
from fitdoctor.study.table_use import TableUse, early_trials
from fitdoctor.study.winner import refit, select

_LEAST_SECONDS = 0.2  # that a user's own model gets, whatever the budget


def examine(backend: Backend[S, M], splits: Splits, options: Options) -> tuple[Evidence, object]:
    """The evidence, and the treated model."""
    if backend.numbers and options.budget is None:  # A budget may end before it is needed.
        compile_solver_ahead()
    space = backend.space(splits.rows, len(splits.folds[0].train), EFFORTS[options.effort])
    journal = backend.journal(options.out, options.device) if options.out else None
    with running(backend.trainer, options, journal) as runner, runner.budget.ending_on_ctrl_c():
        cv = CrossValidator(runner, splits.rows, splits.folds, options.seed)
        return _experiments(backend, Plan(cv, space, splits.held_out))


def _experiments(backend: Backend[S, M], plan: Plan[S, M]) -> tuple[Evidence, object]:
    budget, search = plan.cv.budget, Search(plan, calibrates=not backend.blends)

    # Without it there is no diagnosis, so it may take most of a budget.
    budget.stage(f"Training {backend.who}", 0.05, 0.88)
    if budget.is_limited:
        search.scout_portfolio()
    trained = _start_baseline(backend, plan)
    reference = (
        Reference(plan.cv, backend.numbers, plan.space.is_costly) if backend.numbers else None
    )
    # What needs nothing from the baseline is queued with it, unless a budget has to choose.
    early = None if budget.is_limited else _start_references(backend, plan, reference)
    if plan.space.is_costly or not budget.is_limited:
        _start_opening(plan, search)
    baseline = _checked_baseline(trained)
    if not baseline and not backend.blends:
        plan, search.finalists = _first_fold(plan)
    if budget.failure and not baseline and not search.finalists:
        raise OutOfTime  # `running` names the failure.
    if budget.interrupted and not baseline and not search.finalists:
        raise KeyboardInterrupt  # A constant is not worth displacing an earlier result for.
    cv, deadlines = plan.cv, plan.space.deadlines
    backend.check_baseline(cv.history(baseline) if baseline else None)
    split_trials = early_trials(backend, cv)

    budget.stage("Trying remedies", 0.4 if backend.blends else 0.55, deadlines[0])
    layers = None
    with suppress(OutOfTime):  # The baseline may have taken this stage's time too.
        layers = backend.layers(cv.job(plan.space.baseline, cv.folds[0], 0)) if baseline else None
    plan = search.plan = diagnosed(plan, baseline, layers) if baseline else plan
    remedies = RemedyTrials(plan, baseline or cv.constant)
    if baseline:
        with suppress(OutOfTime):
            repair(remedies)
            search.plan = remedies.plan
            if budget.is_limited and not plan.space.is_costly:
                search.scout_mixture()
            remedies.run(when_raced=partial(search.start_mixtures, remedies))

    budget.stage("Searching for the best model", 0.85, deadlines[1])
    search.race(bool(remedies.experiments(backend.who).gains.closer), remedies.helpful_changes())
    if baseline:
        search.combine(remedies)
    else:
        reference = early = None

    budget.stage("Training and scoring the treated model", 1, 0.96)
    remedied = [tested.candidate for tested in remedies.finalists(1 if backend.blends else None)]
    simplest = remedies.repaired or baseline
    mixed = [*search.mixed, *filter(None, [remedies.repaired])]
    winner = select(cv, [*search.finalists, *remedied, *mixed], simplest, backend.blends)
    remedies.note_mixtures([each for each in mixed if each not in remedied], winner.best)
    if not backend.blends:
        remedies.note_calibration(winner.best, winner.single.inverse_temperature)
    refitted, results = (
        refit(cv, winner, backend.blends),
        Results(backend, plan, baseline, remedies, winner),
    )
    if winner.best.settings and results.has_learned and not budget.is_limited:
        cv.runner.start(closing_jobs(remedies.plan, winner.best.settings))
    cv.runner.speculate([])
    use = TableUse(backend, results, split_trials) if isinstance(backend, TableBackend) else None
    with suppress(OutOfTime):
        _look_for_causes(results, reference, early or _start_references(backend, plan, reference))
    treated, single = refitted()
    score = headline(backend, results, treated)
    evidence = conclude(results, layers, score, use.observations(score) if use else ())
    finished = backend.finish(evidence, treated, single)
    return use.added_to(*finished) if use else finished


def _start_baseline(
    backend: Backend[S, M], plan: Plan[S, M]
) -> Callable[[], list[Candidate[S, M]]]:
    if not backend.blends:
        plan.cv.budget.deadline = max(plan.cv.budget.deadline, time.monotonic() + _LEAST_SECONDS)
    return plan.cv.start([(plan.space.baseline, plan.cv.folds)], record=True)


def _start_opening(plan: Plan[S, M], search: Search[S, M]) -> None:
    cv, space = plan.cv, plan.space
    races = [(recipe, cv.folds[: plan.race_folds]) for recipe in space.opening()]
    remedies = cv.jobs(races, record=space.is_costly)
    # Many cores need the longest jobs first. On few, Ctrl-C should find the remedies done.
    if not cv.runner.speculates:
        cv.runner.start(remedies)
    cv.runner.start([*remedies, *search.opening_jobs()])


def _checked_baseline(trained: Callable[[], list[Candidate[S, M]]]) -> Candidate[S, M] | None:
    try:
        [baseline] = trained()
    except OutOfTime:
        return None
    failure = max(trial.failure for trial in baseline.trials)
    if failure or (baseline.diverged and not baseline.trials[0].curves):
        reason = failure or "its predictions are not finite."
        raise InputError(f"Your model cannot be fitted and scored on every fold: {reason}")
    return baseline


def _first_fold(plan: Plan[S, M]) -> tuple[Plan[S, M], list[Candidate[S, M]]]:
    """A user's model on its first fold, as far as it got."""
    runner, settings = plan.cv.runner, plan.space.baseline
    cv = CrossValidator(runner, plan.cv.rows, plan.cv.folds[:1], plan.cv.seed)
    job = cv.job(settings, cv.folds[0], 0, record=True)
    trial = runner.collect([job])[0] or runner.unfinished.get(job)
    if trial is None and not (cv.budget.interrupted or cv.budget.failure):
        raise InputError("The budget ended before any model was trained. Allow a larger one.")
    return replace(plan, cv=cv), [cv.gather(settings, [trial])] if trial else []


Pending = Callable[[], Scored | None]


def _start_references(
    backend: Backend[S, M], plan: Plan[S, M], reference: Reference | None
) -> tuple[Pending | None, Pending | None]:
    """Our own networks need no others beside them, since their search is the reference."""
    if not reference:
        return None, None
    networks = None if backend.blends else reference.start_networks()
    if not plan.effort.complete or plan.space.is_costly:
        return networks, None
    return networks, reference.start_trees(plan.race_folds, bool(plan.held_out))


def _look_for_causes(
    results: Results[S, M],
    reference: Reference | None,
    pending: tuple[Pending | None, Pending | None],
) -> None:
    plan, cv, best, (networks, trees) = results.plan, results.plan.cv, results.winner.best, pending
    if results.backend.blends and best.settings:
        results.treated_history = cv.history(cv.evaluate([best.settings], record=True)[0])
    elif results.baseline not in (None, best):
        results.treated_history = cv.history(best)
    results.networks = networks() if networks else None
    if cv.data.times is not None and results.baseline:
        _look_across_time(results, reference)
    examine_columns(results)
    if results.has_learned and results.remedies.plan.space.affords_data_curve:
        results.data_curve = causes.data_curve(plan, best)
    results.trees = trees() if trees else None


def _look_across_time(results: Results[S, M], reference: Reference | None) -> None:
    plan, best = results.plan, results.winner.best.settings
    treated = results.winner.predictions
    if not reference:
        results.shuffled = causes.shuffled_folds(plan.cv, plan.space.baseline, treated)
        return
    # With time as an input, a network errs beyond the times it has seen, drift or no drift.
    results.shuffled = causes.shuffled_folds(
        reference.cv, replace(reference.network, use_time=False), treated
    )
    if plan.effort.complete and results.backend.blends and best:
        results.every_row = causes.every_row(plan.cv, best)
    elif plan.effort.complete:
        results.every_row = causes.every_row(reference.cv, reference.network)
