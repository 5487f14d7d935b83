"""Gathers the observations of one fit, and has the checks judge them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial, wraps
from time import thread_time
from typing import TypeVar

import torch

from fitdoctor.backends.torch.randomness import random_state_kept
from fitdoctor.checks import training as seen
from fitdoctor.checks.history import MOST_POINTS
from fitdoctor.checks.layers import FITTED, Layers, LossInputs, OptimizerSteps, marked
from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.places import located
from fitdoctor.checks.registry import Answers, Check, Observation, Question, not_checked
from fitdoctor.checks.studies import Repeats
from fitdoctor.checks.verdict import QUESTIONS, judge
from fitdoctor.core.evidence import ClassScore, Evidence, Scores
from fitdoctor.core.runs import Run, RunCurves
from fitdoctor.torch.checking import Inspection
from fitdoctor.torch.layers import layers_of
from fitdoctor.torch.observing import input_probes, layer_probes, non_finite, validation_probes
from fitdoctor.torch.observing.baselines import reference_score
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.loss_probes import against
from fitdoctor.torch.observing.overlap import repeats_in
from fitdoctor.torch.observing.replica import Replica
from fitdoctor.torch.observing.seen_data import SeenData
from fitdoctor.torch.observing.trials import can_repeat, largest_update, trial

Fact = TypeVar("Fact")

_SEVERAL_LOSSES = (
    "The script trains on several losses in turn, as a GAN does, so no one curve shows how it went."
)
_PRINTED = (
    "No validation loss was seen in PyTorch, so the curves are those that the script printed."
)


def _rates(fit: FitRecord) -> Scores | None:
    curve = fit.rates.curve()
    curve = curve[:: len(curve) // MOST_POINTS + 1]
    rates = Scores("learning rate", curve.steps.tolist(), curve.values.tolist(), False)
    return rates if len(curve) else None


def _by_class(counts: seen.ClassCounts) -> list[ClassScore]:
    pairs = enumerate(zip(counts.validation.tolist(), counts.right.tolist(), strict=True))
    return [ClassScore(str(label), rows, right) for label, (rows, right) in pairs if rows]


class Examination:
    """Of a fit as it stands. `seconds` of processor time may go into trials."""

    def __init__(
        self, fit: FitRecord, printed: RunCurves | None, seconds: float, is_over: bool
    ) -> None:
        self.fit, self.is_over, self.notes = fit, is_over, list(fit.notes)
        self.data, self._end = SeenData(fit, printed), thread_time() + seconds

    def evidence(self, questions: Sequence[Question] = QUESTIONS) -> Evidence:
        silence = warnings.catch_warnings(action="ignore")
        with random_state_kept(), silence, torch.inference_mode(False), torch.no_grad():
            losses = self._tried("the curves", self._losses)
            facts = [losses, *self._observations()]
            guarded = [replace(q, checks=list(map(self._guarded, q.checks))) for q in questions]
            evidence = judge(*facts, questions=guarded)
            return self._completed(evidence, losses)

    def _tried(self, what: str, measure: Callable[..., Fact], *args: object) -> Fact | None:
        try:
            return measure(*args)
        except Exception as error:  # Its text is left out: it may quote the user's data.
            note = (
                f"fitdoctor failed to examine {what} ({type(error).__name__}), and left that out."
            )
            if note not in self.notes:
                self.notes.append(note)
            return None

    def _guarded(self, check: Check) -> Check:
        @wraps(check.rule)
        def rule(*facts: object) -> Answers:
            answers = self._tried(check.title, lambda: [check.rule(*facts)])
            return answers[0] if answers else not_checked("This check failed inside fitdoctor.")

        return replace(check, rule=rule, closer=list(map(self._guarded, check.closer)))

    def _observations(self) -> list[Observation | None]:
        fit, data = self.fit, self.data
        measures: dict[str, Callable[[], Observation | None]] = {
            "the updates": lambda: fit.updates.observed(fit.whole, self.is_over, fit.number == 0),
            "the loss": self._loss_inputs,
            "the layers": self._layers,
            "the output": self._output_range,
            "the values that are not finite": self._operation,
        }
        if fit.samples and not fit.has_several_losses:
            measures |= {
                "the repeated rows": self._repeats,
                "the classes": data.class_counts,
                "the scale of the inputs": self._input_scales,
                "the modes": self._modes,
                "the rows of a batch": self._row_mixing,
                "the later tokens": self._next_tokens,
            }
        if fit.samples and not fit.has_several_losses and self.is_over:
            measures |= {
                "the columns": data.rows,
                "the order of the batches": lambda: data.order,
                "the scale of the targets": data.target_scale,
                "the schedule": data.batch_schedule,
                "the frozen layers": self._frozen,
                "the first steps": self._trials,
                "a reference model": self._reference,
            }
        facts = [self._tried(what, measure) for what, measure in measures.items()]
        return [*facts, self._outcome, self._optimizer_steps()]

    def _completed(self, evidence: Evidence, losses: LoggedLosses | None) -> Evidence:
        fit, stream = self.fit, self._tried("the validation", lambda: self.data.validation)
        places = fit.places.copy()
        places["validation"] = stream.place if stream else None
        findings = [located(finding, places) for finding in evidence.findings]
        pairs = zip(evidence.findings, findings, strict=True)
        summary = next((b.message for a, b in pairs if a.message == evidence.summary), None)
        counts = self._tried("the classes", self.data.class_counts) if fit.samples else None
        layers = self._tried("the layers", self._layers)
        notes = self.notes + [_SEVERAL_LOSSES] * fit.has_several_losses
        return replace(
            evidence,
            summary=summary or evidence.summary,
            findings=findings,
            history=losses.history if losses else None,
            rates=_rates(fit),
            flow=fit.recorder.flow(),
            layers=marked(layers.readings, findings) if layers else [],
            by_class=_by_class(counts) if counts else [],
            run=Run(type(fit.whole).__name__, "live", {}, notes),
            subject="live",
        )

    @cached_property
    def _outcome(self) -> seen.FinalLosses | None:
        return self._tried("the constant guess", self.data.outcome) if self.is_over else None

    @cached_property
    def _now(self) -> Replica:
        """With the weights as they stand."""
        return Replica(self.fit.modules, self.fit.weights, own_memory=False)

    @cached_property
    def _inspection(self) -> Inspection | None:
        fit = self.fit
        if not fit.inspection and fit.initial and fit.samples and not fit.is_cut:
            inspect = partial(layer_probes.inspect_step, fit, fit.initial, fit.samples[0])
            fit.inspection = self._tried("the first step", inspect)
            if not fit.inspection:  # No other experiment can trust the copy, then.
                fit.initial = None
        return fit.inspection

    def _losses(self) -> LoggedLosses | None:
        if not self.is_over:
            return None
        curves, printed = self.data.curves(), self.data.printed
        is_better = printed and (len(printed.validation) > 1 or printed.metrics)
        if printed and is_better and len(curves.validation) < 2:
            self.notes.append(_PRINTED)
            return LoggedLosses(printed)
        return LoggedLosses(curves, self._outcome.constant if self._outcome else None)

    def _optimizer_steps(self) -> OptimizerSteps | None:
        steps, outcome = self.fit.recorder.steps, self._outcome
        is_harmed = outcome and outcome.unlearned > FITTED
        return replace(steps, spike=steps.spike if is_harmed else None) if self.is_over else None

    def _loss_inputs(self) -> LossInputs:
        inspected = self._inspection and self._inspection.loss
        faults = [reading.fault for reading in self.fit.loss_readings]
        fault = next(filter(None, [*faults, inspected.fault if inspected else None]), None)
        name = inspected.layer if inspected else layers_of(self.fit.whole)[-1].name
        return LossInputs(name, fault, non_finite.non_finite_part(self.fit))

    def _layers(self) -> Layers | None:
        fit, outcome = self.fit, self._outcome
        if fit.is_cut and not fit.updates.followed:
            return layer_probes.cut_off(fit)
        if not (self._inspection and (layers := self._inspection.layers) and fit.initial):
            return None

        def learns() -> bool | None:
            if outcome:
                return outcome.unlearned < FITTED
            if not self.is_over or fit.has_several_losses or not fit.loss.readings:
                return None
            return fit.loss.lately() < 0.8 * fit.loss.totals[0]

        return replace(layer_probes.as_trained(fit, fit.initial, layers), learns=learns)

    def _frozen(self) -> seen.Frozen | None:
        fit, inspection = self.fit, self._inspection
        if not (inspection and fit.initial):
            return None
        return layer_probes.frozen_in(fit, fit.initial, inspection.readings)

    def _output_range(self) -> seen.OutputRange | None:
        readings, targets = self.fit.loss_readings, self.data.targets
        if not readings or targets is None or self.fit.has_several_losses:
            return None
        return against(readings[0].output, targets)

    def _operation(self) -> seen.NonFiniteOperation | None:
        if not (found := non_finite.first_operation(self.fit)):
            return None
        operation, self.fit.places["operation"] = found
        return operation

    def _repeats(self) -> Repeats | seen.SharedWindows | None:
        train, others = self.data.identities
        stream = self.data.validation
        return repeats_in(train, others[stream]) if stream and self.data.held_out else None

    def _input_scales(self) -> seen.InputScales | None:
        if not (scale := self.data.input_scale):
            return None

        def rescaled(old: seen.Scale, new: seen.Scale) -> tuple[float, float] | None:
            stream = self.data.validation
            if not (stream and self._inspection):
                return None
            return validation_probes.rescaled(self.fit, self._now, stream, old, new)

        lazily = partial(self._tried, "the scale of the inputs", rescaled)
        return seen.InputScales(scale, self.data.validation_scale, lazily)

    def _modes(self) -> seen.Modes | None:
        fit, stream = self.fit, self.data.validation
        if not (stream and stream.sample and fit.modules and self._inspection):
            return None
        # Passes after the end of training may sample dropout on purpose.
        is_routine = fit.first_evaluation is not None or len(fit.evaluations.streams) == 1
        active = validation_probes.active_in(fit, self._now, stream) if is_routine else ""
        refresh = partial(validation_probes.refreshed, fit, self._now, stream)
        lazily = partial(self._tried, "the batch statistics", refresh)
        return seen.Modes(active, validation_probes.idle_in(fit), lazily)

    def _row_mixing(self) -> seen.RowMixing | None:
        fit, inputs = self.fit, self.data.inputs
        if not (self._inspection and fit.initial) or inputs is None:
            return None
        is_full = len(self.data.train.first_seen) <= len(self.data.train.inputs[0])
        return input_probes.row_mixing(fit.initial, fit.samples[0], inputs, fit.batch_size, is_full)

    def _next_tokens(self) -> seen.NextTokens | None:
        fit, inputs = self.fit, self.data.inputs
        if not (self._inspection and fit.initial) or inputs is None:
            return None
        return input_probes.next_tokens(fit.initial, fit.samples[0], inputs)

    def _trials(self) -> seen.Trials | None:
        fit, outcome = self.fit, self._outcome
        if not (outcome and self._inspection and can_repeat(fit)):
            return None

        @cache
        def losses(change: seen.Variation) -> list[float]:
            limits = outcome.train_constant, self._end - thread_time()
            return self._tried("the first steps", trial, self.data, change, *limits) or []

        peak = fit.rate_by_hand or float(fit.rates.curve().values.max())
        return seen.Trials(peak, largest_update(fit), losses)

    def _reference(self) -> seen.ReferenceModel | None:
        scorer, data = self.fit.scorer, self.data
        if not (scorer and data.held_out) or not math.isfinite(self.fit.loss.last):
            return None
        score = partial(self._tried, "a reference model", reference_score, scorer, data.train)
        return seen.ReferenceModel(
            cache(partial(score, data.held_out)), cache(partial(score, None))
        )
