"""Trains jobs on a user's module: on the fused kernel, stacked, or in a plain loop."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from fitdoctor.backends.torch.augmenting import NumericInput
from fitdoctor.backends.torch.batches import Loss
from fitdoctor.backends.torch.dropout import fast_dropout
from fitdoctor.backends.torch.engine.alone import train_alone
from fitdoctor.backends.torch.engine.bundling import most_in_a_stack, stacks
from fitdoctor.backends.torch.engine.fused import train_fused
from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.backends.torch.engine.stack import Stack
from fitdoctor.backends.torch.frozen_features import FrozenFeatures, frozen_features
from fitdoctor.backends.torch.guessing import best_guess, best_shares, not_positive
from fitdoctor.backends.torch.method import Method, choose_method
from fitdoctor.backends.torch.objective import Objective
from fitdoctor.backends.torch.plain import standardised
from fitdoctor.backends.torch.settings import REPAIRS, ModuleSettings
from fitdoctor.backends.torch.training import ModuleSetup, ModuleTraining, SavedWeights, predictions
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset, is_counted
from fitdoctor.core.folds import Split, spaced
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.memo import memo
from fitdoctor.core.metrics import Metric, unweighted
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.execution.trainer import SAMPLE_ROWS

_FUSED_AT_ONCE = 8  # jobs in one call to another process


class ModuleTrainer(ModuleSetup):
    judge_folds = 2
    final_threads = 1  # for the model of all rows. More make its last bits depend on the machine.

    def __init__(
        self,
        data: Dataset,
        metric: Metric,
        user: UserModel,
        objective: Objective,
        features: NumericInput | None,
        baseline: ModuleSettings,
    ) -> None:
        is_loss = metric.name == objective.metric.name
        super().__init__(data, metric if is_loss else unweighted(metric))
        self.user, self.objective, self.features, self.baseline = (
            user,
            objective,
            features,
            baseline,
        )
        is_log_loss = objective.classes > 0 and not objective.is_custom
        self.calibrates = is_log_loss and user.structure(baseline).head is not None
        self._default_dtype = torch.get_default_dtype()  # which another process would not have
        self._methods: dict[str, Method] = {}
        held = user.examples.tensors
        self.cells = held and sum(leaf[0].numel() for leaf in tree_leaves(held))

    @property
    def loss(self) -> Metric:
        return self.objective.metric

    def judge(self, recipe: ModuleSettings) -> ModuleSettings:
        repairs = {name: getattr(recipe, name) for name in REPAIRS}
        return self.baseline.changed(repairs | {"early_stopping": True})

    def work(self, job: Job[ModuleSettings]) -> float:
        return len(job.split.train) * job.settings.epochs * self.method(job.settings).bytes

    def job_bytes(self) -> float:
        return self.method(self.baseline).bytes

    def bundles(self, jobs: Sequence[Job[ModuleSettings]]) -> list[list[Job[ModuleSettings]]]:
        def most(job: Job[ModuleSettings]) -> int:
            if (engine := self.engine(job.settings)) == "stacked":
                return most_in_a_stack(self.user.device, self.method(job.settings).bytes)
            return _FUSED_AT_ONCE if engine == "fused" and not self.is_costly else 1

        def shape(job: Job[ModuleSettings]) -> object:
            return job.settings.architecture, self.engine(job.settings)

        return stacks(jobs, shape, most, self.user.device)

    def trains_alone(self, job: Job[ModuleSettings]) -> bool:
        return self.engine(job.settings) != "stacked"

    def engine(self, settings: ModuleSettings) -> Literal["fused", "stacked", "loop"]:
        method = self.method(settings)
        is_irregular = settings.follows_users_schedule and not method.follows_schedule
        if is_irregular or settings.anchor_decay or not settings.clear_gradients:
            return "loop"
        if method.perceptron and not settings.l1:
            return "fused"
        return "loop" if method.why_alone else "stacked"

    def run_together(self, jobs: Sequence[Job[ModuleSettings]]) -> list[Trial[SavedWeights]]:
        with sole_use(self._default_dtype):
            method, engine = self.method(jobs[0].settings), self.engine(jobs[0].settings)
            if len(jobs[0].split.train) == len(self.data):
                torch.set_num_threads(self.final_threads)
            runs = [ModuleTraining(self, job, self.cleaned(job)) for job in jobs]
            try:
                if engine == "stacked":
                    self._train_stacked(runs, method)
                for run in runs if engine != "stacked" else ():
                    (self._train_fused if engine == "fused" else self._train_alone)(run, method)
            except OutOfTime:
                if jobs[0].settings != self.baseline:
                    raise
            except torch.OutOfMemoryError:
                if len(jobs) == 1:
                    raise
                runs = []
            if trials := [run.trial or run.cut_short() for run in runs]:
                if any(trial.train_error < 0 for trial in trials):
                    raise not_positive()
                return trials
        half = len(jobs) // 2
        return self.run_together(jobs[:half]) + self.run_together(jobs[half:])

    def _train_fused(self, run: ModuleTraining, method: Method) -> None:
        network = method.perceptron
        assert network
        rate, has_none = run.job.settings.dropout, {*network.dropouts} <= {None}
        rates = [
            (own or 0.0) if rate is None or (own is None and not has_none) else rate
            for own in network.dropouts
        ]
        train_fused(run.plan, network, rates, run.batch_size)

    def _train_stacked(self, runs: list[ModuleTraining], method: Method) -> None:
        by_batch_size = defaultdict(list)
        for run in runs:
            run.plan.rules = method.rules
            run.plan.dropout = {k: p for k, p in self._dropout(run.job.settings).items() if p}
            by_batch_size[run.batch_size].append(run.plan)
        for plans in by_batch_size.values():
            Stack(plans, self.objective.loss).train()

    def _dropout(self, settings: ModuleSettings) -> dict[str, float]:
        structure = self.user.structure(settings)
        if settings.dropout is None:
            return structure.dropouts
        return dict.fromkeys(structure.dropouts or structure.entries, settings.dropout)

    def _train_alone(self, run: ModuleTraining, method: Method) -> None:
        model, settings = run.model, run.job.settings
        loss = self.user.training_loss or self.objective.loss
        body = replace(self.baseline, frozen_share=settings.frozen_share)
        sites = [] if settings.dropout is None else self._dropout(settings)
        is_same_body = settings.architecture == body.architecture
        features = self._frozen_features(body) if is_same_body else None
        if features and not any(map(features.covers, sites)):
            features.attach(model)
        if settings.scale_targets:
            loss = partial(_on_standardised, loss, model)
        for site, rate in self._dropout(settings).items():
            _give_fast_dropout(model.get_submodule(site), rate)
        if method.channels_last:
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = self.user.optimizer(model, settings)
        for group in optimizer.param_groups:
            is_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
            is_unchosen = is_adam and group["fused"] is None and group["foreach"] is None
            if is_unchosen and all(weight.is_floating_point() for weight in group["params"]):
                group["fused"] = self.user.device.type in ("cpu", "cuda") or None
        train_alone(run.plan, optimizer, loss)

    @cached_property
    def _frozen_features(self) -> Callable[[ModuleSettings], FrozenFeatures | None]:
        def compute(settings: ModuleSettings) -> FrozenFeatures | None:
            user = self.user
            if not (user.structure(settings).has_frozen or settings.frozen_share):
                return None
            return frozen_features(user, user.model(settings, 1), user.model(settings, 2))

        return memo(compute, 2)

    def method(self, settings: ModuleSettings) -> Method:
        if settings.architecture not in self._methods:
            with sole_use(self._default_dtype):
                method = choose_method(self.user, settings, self.objective)
                self._methods[settings.architecture] = method
        return self._methods[settings.architecture]

    def constant(self, split: Split) -> Trial[None]:
        if self.objective.kind != "loss":
            return super().constant(split)
        model, guess, train_error = self._best_guess
        with sole_use(self._default_dtype):
            return Trial(None, predictions(self, model, split.score, guess), train_error)

    def guess(self, rows: Ints) -> Floats:
        if not self.objective.is_custom:
            return super().guess(rows)
        rows = spaced(rows[is_counted(self.data.weights_of(rows))], SAMPLE_ROWS)
        if not self.objective.classes:
            values = np.quantile(self.data.y[rows], np.linspace(0.05, 0.95, 19))[:, None]
            return min(
                values, key=lambda v: self.loss.error(self.data, rows, np.tile(v, (len(rows), 1)))
            )
        with sole_use(self._default_dtype):
            return best_shares(self.objective, self.data.y[rows])

    @cached_property
    def _best_guess(self) -> tuple[nn.Module, Any, float]:
        with sole_use(self._default_dtype), torch.no_grad():
            user, model = self.user, self.user.model(self.baseline, 0).eval()
            rows = spaced(np.arange(user.examples.count), SAMPLE_ROWS // 2)
            parts = np.array_split(rows, -(-len(rows) // len(user.probe_rows)))
            batches = [user.read(model, part) for part in parts]
            outputs = [copy.deepcopy(batch).through(model) for batch in batches[:4]]
            guess = best_guess(self.objective.loss, outputs, [batch.target for batch in batches])
            guessed = predictions(self, model, rows, guess, by_row=False)
            return model, guess, self.metric.error(self.data, rows, guessed)


def _on_standardised(loss: Loss, model: nn.Module, output: Tensor, target: Tensor) -> Tensor:
    return loss(standardised(model, output), standardised(model, target))


def _give_fast_dropout(layer: nn.Module, rate: float) -> None:
    if type(layer) is nn.Dropout and "forward" not in vars(layer):
        layer.forward = lambda input: fast_dropout(input, layer.p, layer.training, layer.inplace)  # type: ignore[method-assign]
    elif not isinstance(layer, nn.modules.dropout._DropoutNd):
        layer.register_forward_pre_hook(lambda _, x: fast_dropout(x[0], rate, layer.training))
