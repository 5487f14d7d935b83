"""The facts about a fit's data and curves, from its sampled batches and its evaluations."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from fitdoctor.checks import leaks
from fitdoctor.checks.studies import Rows
from fitdoctor.checks.training import (
    BatchOrder,
    BatchSchedule,
    ClassCounts,
    FinalLosses,
    Scale,
    TargetScale,
)
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.runs import Curve, MetricCurve, RunCurves
from fitdoctor.torch.observing.baselines import (
    constant_loss,
    constant_of_other_losses,
    joined,
    table_of,
)
from fitdoctor.torch.observing.evaluations import Stream, row_count
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.overlap import validation_among
from fitdoctor.torch.observing.rows import Sample, batch_order, sample_of, scale_of
from fitdoctor.torch.observing.stored_rows import stored_rows
from fitdoctor.torch.observing.tensors import as_array

_FEWEST_ROWS = 30  # for their scale to be known
_LEAK_COLUMNS = range(4, 257)
_RIVAL = 0.85  # the share of the target that a second column explains, if the first is honest


@dataclass(eq=False)
class SeenData:
    fit: FitRecord
    printed: RunCurves | None  # the curves in what the script printed

    @cached_property
    def inputs(self) -> Tensor | None:
        """Of the first step."""
        return self.fit.input_in(self.fit.samples[0].arguments) if self.fit.samples else None

    @cached_property
    def batch_axis(self) -> int:
        target, inputs = self.fit.samples[0].target, self.inputs
        if inputs is None or target is None or inputs.ndim < 2 or not target.ndim:
            return 0
        is_sequence_first = len(inputs) != len(target) and inputs.shape[1] == len(target)
        return 1 if is_sequence_first else 0

    @cached_property
    def train(self) -> Sample:
        steps = self.fit.samples if self.inputs is not None else []
        batches = ((self.fit.input_in(step.arguments), step.target) for step in steps)
        return sample_of(batches, self.batch_axis if steps else 0)

    @cached_property
    def _evaluated(self) -> dict[Stream, Sample]:
        return {
            stream: sample_of(
                ((self.fit.input_in(held.arguments), held.target) for held in stream.sample),
                self.batch_axis,
            )
            for stream in self.fit.evaluations.streams.values()
            if stream.passes
        }

    @cached_property
    def is_whole(self) -> bool:
        """Whether the sample has gone through the training rows more than once."""
        return len(self.train.first_seen) < len(self.train.hashes) / 2

    @property
    def distinct_rows(self) -> int:
        """Random transforms make one row look like many."""
        return min(
            len(self.train.first_seen), row_count(self.fit.dataset) or len(self.train.hashes)
        )

    @cached_property
    def identities(self) -> tuple[Sample, dict[Stream, Sample]]:
        """The rows in training and in each evaluation, in the form that best tells them apart."""
        regular = [stream for stream in self._evaluated if stream.passes > 1]
        if not self.is_whole and regular and (train := stored_rows(self.fit.dataset)):
            stored = {stream: stored_rows(stream.dataset) for stream in regular}
            if len(found := {k: v for k, v in stored.items() if v}) == len(regular):
                return train, self._evaluated | found
        return self.train, self._evaluated

    @cached_property
    def validation(self) -> Stream | None:
        prints_validation = None
        if printed := self.printed:
            curves = [printed.validation, *(metric.curve for metric in printed.metrics)]
            prints_validation = max(map(len, curves)) > 1
        train, others = self.identities
        is_whole = self.is_whole or train is not self.train
        return validation_among(
            others, train, is_whole, self.fit.steps, prints_validation, row_count(self.fit.dataset)
        )

    @cached_property
    def held_out(self) -> Sample | None:
        sample = self.validation and self._evaluated[self.validation]
        return sample if sample and sample.inputs and self.train.inputs else None

    @cached_property
    def targets(self) -> Tensor | None:
        steps, scorer = self.fit.all_samples, self.fit.scorer
        return joined(scorer, [step.target for step in steps]) if scorer else None

    @cached_property
    def has_one_label_a_row(self) -> bool:
        scorer = self.fit.scorer
        labels = joined(scorer, self.train.targets[:1]) if scorer and scorer.classes else None
        return labels is not None and len(labels) == len(self.train.inputs[0])

    @cached_property
    def input_scale(self) -> Scale | None:
        is_real = self.inputs is not None and self.inputs.is_floating_point()
        return scale_of(self.train.inputs) if is_real and self.train.inputs else None

    @cached_property
    def validation_scale(self) -> Scale | None:
        if not (self.held_out and self.input_scale) or len(self.train.first_seen) < _FEWEST_ROWS:
            return None
        scale = scale_of(self.held_out.inputs)
        return scale if scale and len(scale.mean) == len(self.input_scale.mean) else None

    def target_scale(self) -> TargetScale | None:
        scorer, targets = self.fit.scorer, self.targets
        if not scorer or scorer.task != "values" or targets is None:
            return None
        scale = scale_of([as_array(targets)])
        return scale and TargetScale(scale if len(scorer.shape) < 3 else scale.pooled)

    def batch_schedule(self) -> BatchSchedule | None:
        fit, inputs = self.fit, self.train.inputs
        is_per_batch = fit.rates.readings and fit.schedule_steps > fit.optimizer_steps / 2
        has_batches = inputs and len(self.train.first_seen) > len(inputs[0])
        return BatchSchedule(fit.rates.curve()) if is_per_batch and has_batches else None

    def curves(self) -> RunCurves:
        stream = self.validation or Stream(None)
        accuracy = stream.accuracy.curve()
        metrics = (MetricCurve("accuracy", accuracy, True),) if len(accuracy) else ()
        train = Curve() if self.fit.has_several_losses else self.fit.loss.curve()
        return RunCurves(
            train, stream.loss.curve(True), metrics, "step", None, self.fit.rates.curve()
        )

    def outcome(self) -> FinalLosses | None:
        fit, targets = self.fit, self.targets
        if not (fit.scorer and fit.loss.readings) or targets is None or fit.has_several_losses:
            return None
        if not (train_constant := constant_loss(fit.scorer, targets, targets)):
            return None
        scored = joined(fit.scorer, self.held_out.targets) if self.held_out else None
        constant = None if scored is None else constant_loss(fit.scorer, targets, scored)
        others = constant_of_other_losses(fit.samples)
        losses = self.validation.loss if self.validation else None
        is_scored = losses and losses.readings and math.isfinite(losses.last)
        train = fit.loss.lately()
        return FinalLosses(
            train if math.isfinite(train) else math.inf,
            train_constant + others,
            losses.last if losses and is_scored else None,
            losses.lowest if losses and is_scored else None,
            (constant or train_constant) + others,
            fit.scorer.is_squared and fit.scorer.task == "values",
            self.distinct_rows,
        )

    @cached_property
    def order(self) -> BatchOrder | None:
        scorer, steps = self.fit.scorer, self.fit.all_samples
        if not scorer or self.fit.has_several_losses or not self.has_one_label_a_row:
            return None
        labels = [scorer.labels(s.target).cpu().numpy() for s in steps if s.target is not None]
        # With accumulated gradients, the batches of one update count as one.
        each = self.fit.passes_per_update
        updates = [np.concatenate(labels[at : at + each]) for at in range(0, len(labels), each)]
        return batch_order([update[update >= 0] for update in updates])

    def class_counts(self) -> ClassCounts | None:
        fit, stream, targets = self.fit, self.validation, self.targets
        if not (fit.scorer and stream and stream.outcomes and self.has_one_label_a_row):
            return None
        assert targets is not None
        size = max(fit.scorer.classes, max(true for true, _ in stream.outcomes) + 1)
        validation, right = np.zeros((2, size), np.int64)
        for (true, predicted), count in stream.outcomes.items():
            if true >= 0:
                validation[true] += count
                right[true] += count * (true == predicted)
        labels = targets.numpy()
        train = np.bincount(labels[labels >= 0], minlength=size)
        # Later epochs show the same rows again, and are no new evidence.
        train = np.ceil(train * self.distinct_rows / len(labels)).astype(np.int64)
        is_all = fit.steps <= len(fit.samples) or self.is_whole
        is_shuffled = bool(self.order and self.order.alike < 1.2 * self.order.by_chance)
        return ClassCounts(train, validation, right, is_all or is_shuffled)

    def rows(self) -> Rows | None:
        """Not where two columns tell the same, as lags do, unless one is the target itself."""
        scorer, inputs = self.fit.scorer, self.inputs
        if not (scorer and scorer.task) or inputs is None or inputs.ndim not in (2, 3):
            return None
        if not inputs.is_floating_point() or inputs[0].numel() not in _LEAK_COLUMNS:
            return None
        if not (table := table_of(scorer, self.train)) or table[1][0].numel() > 1:
            return None
        x, y = table
        names = tuple(map(str, range(x.shape[1])))
        data = Dataset(
            x, np.zeros(len(names), np.int64), names, y.flatten().double().numpy(), scorer.classes
        )
        is_copied = np.isclose(x, data.y[:, None]).all(axis=0).any()
        explained = leaks.explained(*leaks.sample(data), data.classes > 0)
        if not is_copied and (inputs.ndim > 2 or np.sort(explained)[-2] > _RIVAL):
            return None
        return Rows(data, np.arange(len(data)))
