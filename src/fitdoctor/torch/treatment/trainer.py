"""Trains jobs on a user's module: stacked where that works and is faster, and else in a loop."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import Split, spaced
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import OWN_LOSS, Metric, find_metric
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.core.regimen import Regimen
from fitdoctor.engines.trainer import SAMPLE_ROWS, Trainer
from fitdoctor.torch.dropout import Dropout
from fitdoctor.torch.engine.alone import train_alone
from fitdoctor.torch.engine.bundling import most_in_a_stack, stacks
from fitdoctor.torch.engine.course import sole_use
from fitdoctor.torch.engine.stack import Stack
from fitdoctor.torch.treatment.augmenting import Features
from fitdoctor.torch.treatment.case import Case
from fitdoctor.torch.treatment.guessing import best_guess, not_positive
from fitdoctor.torch.treatment.learner import Learner, Trained, predictions
from fitdoctor.torch.treatment.method import Method, choose_method
from fitdoctor.torch.treatment.task import Task


def loss_metric(task: Task) -> Metric:
    if task.kind == "loss":
        return OWN_LOSS
    return find_metric(None if task.classes else task.kind, task.classes)


class ModuleTrainer(Trainer[Trained]):
    judge_folds = 2

    def __init__(
        self,
        data: Dataset,
        metric: Metric,
        case: Case,
        task: Task,
        features: Features | None,
        start: Regimen,
    ) -> None:
        super().__init__(data, metric)
        self.case, self.task, self.features, self.start = case, task, features, start
        self.calibrates = bool(task.classes and case.anatomy(start).head is not None)
        self._methods: dict[str, Method] = {}
        held = case.examples.tensors
        self.cells = held and sum(leaf[0].numel() for leaf in tree_leaves(held))

    @property
    def loss(self) -> Metric:
        return loss_metric(self.task)

    def judge(self, recipe: Regimen) -> Regimen:
        repairs = {name: getattr(recipe, name) for name in ("relu", "reinitialise", "normalise")}
        return self.start.dosed(repairs | {"early_stopping": True})

    def work(self, job: Job) -> float:
        return len(job.split.train) * job.recipe.epochs * self.method(job.recipe).bytes

    def job_bytes(self) -> float:
        return self.method(self.start).bytes

    def bundles(self, jobs: Sequence[Job]) -> list[list[Job]]:
        def most(job: Job) -> int:
            method = self.method(job.recipe)
            return 1 if method.why_alone else most_in_a_stack(self.case.device, method.bytes)

        return stacks(jobs, lambda job: job.recipe.architecture, most, self.case.device)

    def run_together(self, jobs: Sequence[Job]) -> list[Trial[Trained]]:
        with sole_use():
            method = self.method(jobs[0].recipe)
            learners = [Learner(self, job, self.cleaned(job)) for job in jobs]
            try:
                if method.why_alone:
                    for learner in learners:
                        self._train_alone(learner, method)
                else:
                    self._train_stacked(learners, method)
            except OutOfTime:
                if jobs[0].recipe != self.start:
                    raise
            except torch.OutOfMemoryError:
                if len(jobs) == 1:
                    raise
                learners = []
            if trials := [learner.trial or learner.cut_short() for learner in learners]:
                if any(trial.train_error < 0 for trial in trials):
                    raise not_positive()
                return trials
        half = len(jobs) // 2
        return self.run_together(jobs[:half]) + self.run_together(jobs[half:])

    def _train_stacked(self, learners: list[Learner], method: Method) -> None:
        by_batch_size = defaultdict(list)
        for learner in learners:
            learner.course.rules = method.rules
            learner.course.dropout = {
                k: p for k, p in self._dropout(learner.job.recipe).items() if p
            }
            by_batch_size[learner.batch_size].append(learner.course)
        for courses in by_batch_size.values():
            Stack(courses, self.task.loss).train()

    def _dropout(self, regimen: Regimen) -> dict[str, float]:
        anatomy = self.case.anatomy(regimen)
        if regimen.dropout is None:
            return anatomy.dropouts
        return dict.fromkeys(anatomy.dropouts or anatomy.entries, regimen.dropout)

    def _train_alone(self, learner: Learner, method: Method) -> None:
        model = learner.model
        for site, rate in self._dropout(learner.job.recipe).items():
            _give_fast_dropout(model.get_submodule(site), rate)
        if method.channels_last:
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = self.case.factory.optimizer(model)
        for group in optimizer.param_groups:
            is_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
            is_unchosen = is_adam and group["fused"] is None and group["foreach"] is None
            if is_unchosen and all(weight.is_floating_point() for weight in group["params"]):
                group["fused"] = self.case.device.type in ("cpu", "cuda") or None
        train_alone(learner.course, optimizer, self.task.loss)

    def method(self, regimen: Regimen) -> Method:
        if regimen.architecture not in self._methods:
            with sole_use():
                self._methods[regimen.architecture] = choose_method(
                    self.case, regimen, self.task.loss
                )
        return self._methods[regimen.architecture]

    def constant(self, split: Split) -> Trial[Any]:
        if self.task.kind != "loss":
            return super().constant(split)
        model, guess, train_error = self._best_guess
        with sole_use():
            return Trial(None, predictions(self, model, split.score, guess), train_error)

    @cached_property
    def _best_guess(self) -> tuple[nn.Module, Any, float]:
        with sole_use(), torch.no_grad():
            case, model = self.case, self.case.model(self.start, 0).eval()
            rows = spaced(np.arange(case.examples.count), SAMPLE_ROWS // 2)
            batches = [
                case.read(model, part)
                for part in np.array_split(rows, len(rows) // case.batch_size + 1)
            ]
            outputs = [copy.deepcopy(batch).through(model) for batch in batches[:4]]
            guess = best_guess(self.task.loss, outputs, [batch.target for batch in batches])
            return model, guess, float(predictions(self, model, rows, guess).mean())


def _give_fast_dropout(layer: nn.Module, rate: float) -> None:
    if type(layer) is nn.Dropout:
        layer.__class__, layer.inverted = Dropout, True  # type: ignore[assignment]
    elif not isinstance(layer, nn.modules.dropout._DropoutNd):
        dropout = Dropout(rate)

        def dropped(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            return dropout(inputs[0]) if layer.training else inputs[0]

        layer.register_forward_pre_hook(dropped)
