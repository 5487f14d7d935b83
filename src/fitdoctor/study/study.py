"""A whole study, stage by stage. Each stage keeps what it finished when its budget ends."""

from contextlib import suppress
from dataclasses import replace

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.evidence import Evidence
from fitdoctor.core.metrics import Metric
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.repeats import bind_copies
from fitdoctor.diagnosis.verdict import decide
from fitdoctor.model.ensemble import Ensemble
from fitdoctor.study import causes
from fitdoctor.study.conclusions import Extras, Results, conclude, examination, training_trouble
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.options import Options
from fitdoctor.study.plan import Plan, make_plan
from fitdoctor.study.progress import Progress
from fitdoctor.study.runner import OutOfTime, running
from fitdoctor.study.search import Search
from fitdoctor.study.treatment import treat
from fitdoctor.tables.prepare import Prepared


def examine(
    prepared: Prepared, test: Dataset | None, start: Recipe | None, metric: Metric, options: Options
) -> tuple[Evidence, Ensemble, Ensemble]:
    """The evidence, the treated model, and the best single recipe's model."""
    data, copies = bind_copies(prepared.dataset)
    with running(data, metric, options.threads, Progress(options.progress)) as runner:
        results = _experiments(make_plan(runner, test, start, options), options)
    return conclude(results, prepared, copies), results.blend, results.single


def _experiments(plan: Plan, options: Options) -> Results:
    lab, runner = plan.lab, plan.lab.runner

    def stage(description: str, until: float, budget_until: float) -> None:
        runner.progress.stage(description, until)
        runner.deadline = options.deadline(budget_until)

    # Without these there is no result, so they may take most of a budget.
    stage("Training the start", 0.05, 0.85)
    constant, start, search = lab.constant(), None, Search(plan)
    if runner.has_deadline:
        search.scout()
    with suppress(OutOfTime):
        [start] = lab.evaluate([plan.patient.start], record=True)

    stage("Trying remedies", 0.4, 0.55)
    troubled = bool(training_trouble(lab, start, constant)) if start else None
    plan = replace(plan, patient=replace(plan.patient, troubled=troubled))
    remedies = RemedyTrials(plan, start or constant, constant)
    if start:
        remedies.run()

    stage("Searching for the best model", 0.85, 0.8)
    # Trees grow beside the search, unless they would spend its budget.
    trees = causes.start_trees(plan) if plan.effort.complete and not runner.has_deadline else None
    underfit = decide(examination(start or constant, remedies.cures()))[0] == "underfit"
    search.run(underfit, remedies.helpful_doses())

    stage("Blending and scoring", 1, 0.95)
    remedied = [tested.candidate for tested in (remedies.best(), remedies.combined) if tested]
    treatment = treat(lab, [constant, *search.finalists, *remedied], start)
    refitted, extras = treatment.refit(), Extras()
    with suppress(OutOfTime):
        best = treatment.single_candidate
        if best.recipe:
            extras.single_history = lab.evaluate([best.recipe], record=True)[0].history()
        extras.drift = causes.drift(lab, start)
        if treatment.signal:
            selection = remedies.best("feature-selection")
            selected = selection.candidate if selection else None
            extras.importance = causes.importance(lab, best, selected)
            extras.every_row = causes.every_row(plan, best)
            extras.few_columns = causes.few_columns(plan, best, extras.importance)
            extras.data_curve = causes.data_curve(plan, best)
        if plan.effort.complete:
            runner.pause()
            extras.trees = (trees or causes.start_trees(plan)).result()
    return Results(plan, start, constant, remedies, treatment, *refitted(), extras)
