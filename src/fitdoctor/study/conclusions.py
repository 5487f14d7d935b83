"""From a study's experiments to its evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.difference import Difference
from fitdoctor.core.evidence import (
    ColumnUse,
    Evidence,
    Finding,
    Forecast,
    History,
    Point,
    Score,
)
from fitdoctor.core.repeats import shared_rows
from fitdoctor.diagnosis import data as about_data
from fitdoctor.diagnosis import explain, leaks, limits, thresholds, training
from fitdoctor.diagnosis.verdict import BEST_RECIPE, Cure, Examination, decide
from fitdoctor.engines.encoding import MAX_LEVELS
from fitdoctor.model.ensemble import Ensemble
from fitdoctor.study import causes
from fitdoctor.study.effects import RemedyTrials
from fitdoctor.study.lab import Candidate, Lab
from fitdoctor.study.plan import Plan
from fitdoctor.study.treatment import Treatment
from fitdoctor.tables.prepare import Prepared


@dataclass
class Extras:
    """Experiments that are left out where they do not apply, at quick effort, or by the budget."""

    single_history: History | None = None
    drift: Difference | None = None
    importance: list[ColumnUse] = field(default_factory=list)
    data_curve: tuple[list[Point], Difference] | None = None
    trees: Floats | None = None
    every_row: Floats | None = None
    few_columns: tuple[list[str], Difference] | None = None


@dataclass(frozen=True)
class Results:
    plan: Plan
    start: Candidate | None  # None if the budget ended first
    constant: Candidate
    remedies: RemedyTrials
    treatment: Treatment
    blend: Ensemble
    single: Ensemble
    extras: Extras


def training_trouble(
    lab: Lab, start: Candidate | None, constant: Candidate, cures: list[Cure] | None = None
) -> list[Finding]:
    """What looks wrong in the start's training; given the cures, only what matters."""
    history = start.history() if start else None
    if not start or not history:
        return []
    guessing = lab.loss(constant)
    diverged = training.divergence(history, guessing, start.diverged)
    trouble = list(filter(None, [training.gradient_trouble(history), diverged]))
    return trouble if cures is None else training.what_matters(trouble, history, guessing, cures)


def examination(start: Candidate, cures: list[Cure]) -> Examination:
    return Examination(start.train_error, start.error, cures)


def conclude(results: Results, prepared: Prepared, copies: int) -> Evidence:
    lab, treatment, remedies = results.plan.lab, results.treatment, results.remedies
    start, extras = results.start or results.constant, results.extras
    history, cures, score = start.history(), _cures(results), _score(results)
    trouble = training_trouble(lab, results.start, results.constant, cures)
    drift = limits.drift(extras.drift) if extras.drift else None
    exam = replace(
        examination(start, cures),
        unstable=bool(trouble),
        signal=treatment.signal,
        complete=not lab.runner.cut_short,
        drift=drift.evidence["gain"] if drift else 0.0,
    )
    verdict, cure = decide(exam) if results.start else ("unknown", None)

    trees = None
    if extras.trees is not None and score.treated is not None:
        trees = lab.sample.difference(extras.trees, treatment.blend_predictions)
        # The trees saw only some folds, so their ratio to the treated model is what carries over.
        score = replace(score, trees=score.treated * (1 - trees.gain))
    curve = extras.data_curve[0] if extras.data_curve else []
    expected = limits.doubled(curve)
    rows, predictions = _judged_rows(results)
    labelled = lab.data, rows, predictions
    suspects = []
    if treatment.signal or not lab.data.classes:
        suspects = causes.suspects(*labelled, prepared.lines, prepared.summary.classes)

    findings = [*_warnings(results, prepared), *trouble]
    if treatment.signal and lab.data.classes:
        findings += filter(None, [about_data.noisy_labels(*labelled)])
    findings += filter(None, [drift, *_limits(results, score, trees, expected)])
    if verdict == "unknown" and exam.complete and exam.gap_exceeds(thresholds.LARGE_GAP):
        findings.append(training.large_gap(exam))
    if history and treatment.signal and not trouble:
        findings += filter(None, [training.overconfidence(history)])
    findings += _remarks(lab.data, prepared, copies)
    return Evidence(
        verdict,
        explain.summarise(verdict, exam, cure, trouble) if results.start else explain.NO_START,
        explain.next_step(verdict, findings, score, lab.runner.cut_short),
        findings,
        history=history,
        treated_history=extras.single_history,
        data=prepared.summary,
        score=score,
        remedies=remedies.effects(treatment.single_candidate),
        combined=remedies.combined_effect(),
        start=results.plan.patient.start,
        single=treatment.single.recipe,
        blend=treatment.ingredients,
        capacity_curve=remedies.capacity_curve(),
        data_curve=curve,
        forecast=expected,
        importance=extras.importance,
        suspects=suspects,
        rows_examined=len(rows),
        partial=lab.runner.cut_short,
    )


def _warnings(results: Results, prepared: Prepared) -> list[Finding]:
    """Reasons to distrust the scores."""
    data, test = results.plan.lab.data, results.plan.held_out
    # A smooth series is foretold by its neighbours in time, which is no fault of the column.
    clocks = {c.name for c in prepared.summary.types if c.type == "date" or c.role == "time"}
    findings = leaks.leaking_columns(data, clocks)
    if test and test.data is not data and (shared := shared_rows(data, test.data)):
        findings.append(leaks.overlapping_test(shared, len(test.data)))
    return findings + about_data.wild_values(data, prepared.lines)


def _limits(
    results: Results, score: Score, trees: Difference | None, expected: Forecast | None
) -> Iterator[Finding | None]:
    extras, trees_win = results.extras, limits.trees_do_better(trees) if trees else None
    yield trees_win
    if extras.few_columns:
        steady, dropping = extras.few_columns
        yield about_data.irrelevant_columns(steady, results.plan.patient.columns, dropping)
    exact = (score.treated or 0) < thresholds.NEARLY_EXACT * (score.constant or 0)
    if extras.data_curve and expected and not exact:
        curve, doubling = extras.data_curve
        yield limits.data_or_noise(curve, expected, doubling, bool(trees_win))


def _remarks(data: Dataset, prepared: Prepared, copies: int) -> Iterator[Finding]:
    """On how the table was read."""
    if prepared.task_guessed and data.classes > 2 and isinstance(prepared.target.classes[0], int):
        yield about_data.guessed_classes(prepared.summary)
    yield from about_data.crowded_categories(data, MAX_LEVELS)
    yield from about_data.identifiers(prepared.summary)
    if copies:
        yield about_data.repeated_rows(copies)


def _cures(results: Results) -> list[Cure]:
    """The remedies, and the search as one more: it was cross-fitted, so it is one comparison."""
    if results.start is None or results.start.diverged:
        return []
    treatment = results.treatment
    found = results.plan.lab.sample.difference(
        treatment.single_predictions, results.start.predictions
    )
    train_error = treatment.single_candidate.train_error
    best = Cure(BEST_RECIPE, "", found, thresholds.ONE_SIDED_TAIL, train_error)
    return [*results.remedies.cures(), best]


def _score(results: Results) -> Score:
    treatment, sample = results.treatment, results.plan.held_out
    if sample is None:
        return treatment.cross_fitted_score(results.start, results.constant)
    rows, data = f"{len(sample.rows):,} rows", results.plan.lab.data
    if sample.data is not data:
        blend, method = (
            results.blend,
            f"Measured on the test table's {rows}, used for nothing else.",
        )
        if data.weights is not None and sample.data.weights is None:
            method += " It has no weight column, so its rows count equally."
    else:
        blend, method = (
            treatment.blend,
            f"Measured on {rows} that were set aside before the search.",
        )
        if data.times is not None:
            method += " They are the latest. The model was then trained again on all rows."
    return treatment.held_out_score(sample, blend, results.start, results.constant, method)


def _judged_rows(results: Results) -> tuple[Ints, Floats]:
    """All rows that have a prediction from a model that did not train on them."""
    lab, held_out = results.plan.lab, results.plan.held_out
    if results.extras.every_row is not None:
        return np.arange(len(lab.data)), results.extras.every_row
    rows, predictions = lab.sample.rows, results.treatment.blend_predictions
    if held_out and held_out.data is lab.data:
        more = results.treatment.blend.predict(lab.data.x, held_out.rows)
        return np.append(rows, held_out.rows), np.concatenate([predictions, more])
    return rows, predictions
