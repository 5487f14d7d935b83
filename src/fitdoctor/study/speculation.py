"""Work for cores that would idle while a round's last jobs end: what the next will likely need."""

from collections.abc import Sequence

from fitdoctor.core.job import Job, M, S
from fitdoctor.study.causes import data_curve_plans
from fitdoctor.study.plan import Plan

_LIKELY_WINNERS = 3


def closing_jobs(plan: Plan[S, M], winner: S) -> list[Job[S]]:
    """The curves that a study draws of its winner: by epoch, and by the number of rows."""
    cv = plan.cv
    by_rows = data_curve_plans(plan, winner) if plan.space.affords_data_curve else []
    by_epoch = [] if plan.space.records else [(winner, cv.folds)]
    return cv.jobs(by_epoch, record=True) + cv.jobs(by_rows)


def speculate(plan: Plan[S, M], ranked: Sequence[S], unranked: Sequence[S]) -> None:
    """As if the best of `ranked`, and any of `unranked`, reached the final and won it."""
    cv = plan.cv
    if not cv.runner.speculates:
        return
    jobs = plan.final_round([*unranked, *ranked[: plan.effort.finalists]])
    for recipe in *unranked, *ranked[:_LIKELY_WINNERS]:
        jobs += [cv.final_job(recipe)] * (not cv.is_users_split) + closing_jobs(plan, recipe)
    # A long job that starts late would hold up the study, and a short one would not.
    cv.runner.speculate(sorted(jobs, key=cv.trainer.work, reverse=True))
