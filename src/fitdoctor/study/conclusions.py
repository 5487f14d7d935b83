"""From a study's experiments to its evidence."""

from dataclasses import dataclass, field, replace

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.core.difference import Difference
from fitdoctor.core.evidence import ColumnUse, Evidence, Finding, History, Point, Score, Suspect
from fitdoctor.diagnosis import data as about_data
from fitdoctor.diagnosis import explain, limits, thresholds, training
from fitdoctor.diagnosis.forecast import forecast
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


def training_trouble(lab: Lab, start: Candidate | None, constant: Candidate) -> list[Finding]:
    history = start.history(lab.metric) if start else None
    if not start or not history:
        return []
    diverged = training.divergence(history, constant.error, start.diverged)
    return list(filter(None, [training.gradient_trouble(history), diverged]))


def examination(start: Candidate, cures: list[Cure]) -> Examination:
    return Examination(start.train_error, start.error, cures)


def conclude(results: Results, prepared: Prepared, copies: int) -> Evidence:
    lab, treatment, remedies = results.plan.lab, results.treatment, results.remedies
    start, extras = results.start or results.constant, results.extras
    history, cures, score = start.history(lab.metric), _cures(results), _score(results)
    trouble = training.what_matters(
        training_trouble(lab, results.start, results.constant),
        start.train_error,
        results.constant.error,
        cures,
    )
    drift = extras.drift and limits.drift(extras.drift)
    exam = replace(
        examination(start, cures),
        unstable=bool(trouble),
        signal=treatment.signal,
        complete=not lab.runner.cut_short,
        drift=drift.evidence["gain"] if drift else 0.0,
    )
    verdict, cure = decide(exam) if results.start else ("unknown", None)

    trees_win = None
    if extras.trees is not None and score.treated is not None:
        trees = lab.sample.difference(extras.trees, treatment.blend_predictions)
        # The trees saw only some folds, so their ratio to the treated model is what carries over.
        score = replace(score, trees=score.treated * (1 - trees.gain))
        trees_win = limits.trees_do_better(trees)
    curve, doubling = extras.data_curve or ([], None)
    expected = forecast([p.size for p in curve], [p.validation or 0 for p in curve])
    suspects, noisy = _labels(results, prepared) if treatment.signal else ([], None)
    possible = [
        *about_data.leaks(lab.data),
        *trouble,
        noisy,
        drift,
        trees_win,
        about_data.irrelevant_columns(extras.importance, results.plan.patient.columns, cures),
        expected and doubling and limits.data_or_noise(curve, expected, doubling, bool(trees_win)),
        history and treatment.signal and not trouble and training.overconfidence(history),
        *about_data.crowded_categories(lab.data, MAX_LEVELS),
        *about_data.identifiers(prepared.summary),
        copies and about_data.repeated_rows(copies),
    ]
    findings = [finding for finding in possible if isinstance(finding, Finding)]
    return Evidence(
        verdict,
        explain.summarise(verdict, exam, cure, trouble) if results.start else explain.NO_START,
        explain.next_step(verdict, findings, score),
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
        partial=lab.runner.cut_short,
    )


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
    else:
        blend, method = (
            treatment.blend,
            f"Measured on {rows} that were set aside before the search.",
        )
        if data.times is not None:
            method += " They are the latest. The model was then trained again on all rows."
    return treatment.held_out_score(sample, blend, results.start, results.constant, method)


def _labels(results: Results, prepared: Prepared) -> tuple[list[Suspect], Finding | None]:
    lab, held_out = results.plan.lab, results.plan.held_out
    data, rows, predictions = lab.data, lab.sample.rows, results.treatment.blend_predictions
    if held_out and held_out.data is data:
        more = results.treatment.blend.predict(data.x, held_out.rows)
        rows, predictions = np.append(rows, held_out.rows), np.concatenate([predictions, more])
    suspects = causes.suspects(data, rows, predictions, prepared.lines, prepared.summary.classes)
    return suspects, about_data.noisy_labels(data, rows, predictions) if data.classes else None
