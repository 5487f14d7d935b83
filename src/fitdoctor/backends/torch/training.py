"""One job on a user's module, from its first weights to its trial."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from fitdoctor.backends.monitor import READINGS, EpochMonitor
from fitdoctor.backends.torch.augmenting import NumericInput, augmented
from fitdoctor.backends.torch.batches import Batch
from fitdoctor.backends.torch.engine.order import SHUFFLED, BalancedOrder, Order
from fitdoctor.backends.torch.engine.plan import LoopOptions, Strengths, TrainingPlan, blocks, pace
from fitdoctor.backends.torch.objective import Objective
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.stacking import size_of
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import METRICS
from fitdoctor.execution.trainer import Trainer

_SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS = 512, 64  # for the training error
_FEW_READINGS = 12  # of a costly baseline's curves
_SAMPLED_SHARE = 0.02  # of the rows that all epochs together meet

State = dict[str, Tensor]


class SavedWeights(NamedTuple):
    content: np.ndarray  # bytes, as an array so that a large model can be cached on disk
    left_out: list[int]  # rows that cleaning removed

    @property
    def state(self) -> State:
        return safetensors.torch.load(self.content.tobytes())


def state_of(model: nn.Module, loaded: Collection[str] = ()) -> State:
    """A copy that shares no memory, not even between tied weights. It leaves out the frozen weights
    of the `loaded` layers, which the factory gives again."""
    weights = model.named_parameters(remove_duplicate=False) if loaded else ()
    fixed = {k for k, w in weights if not w.requires_grad and k.rpartition(".")[0] in loaded}
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in model.state_dict().items()
        if isinstance(value, Tensor) and name not in fixed
    }


class ModuleSetup(Trainer[ModuleSettings, SavedWeights]):
    """What one model's training needs to know of its trainer."""

    user: UserModel
    objective: Objective
    features: NumericInput | None
    baseline: ModuleSettings
    cells: int | None  # in one row, where the rows are held as tensors
    is_costly = False  # one training takes long


def predictions(
    trainer: ModuleSetup,
    model: nn.Module,
    rows: Ints,
    instead: Callable[[Any], Any] = lambda output: output,
    by_row: bool = True,
) -> Floats:
    """In evaluation mode. `instead` may replace the model's output."""
    user, weights, parts = trainer.user, trainer.data.weights, []
    # A model may draw numbers even in evaluation, and looking must not change its training.
    devices = [user.device] if user.device.type == "cuda" else []
    model.eval()
    with torch.no_grad(), torch.random.fork_rng(devices):
        for chunk in user.chunks(rows):
            batch = user.read(model, chunk)
            output = instead(batch.through(model))
            own = np.ones(len(chunk)) if weights is None else weights[chunk]
            parts.append(trainer.objective.predictions(output, batch.target, own, by_row))
    return np.concatenate(parts)


class ModuleTraining:
    trial: Trial[SavedWeights] | None = None

    def __init__(
        self, trainer: ModuleSetup, job: Job[ModuleSettings], cleaned: Job[ModuleSettings]
    ) -> None:
        self._trainer, self.job, settings = trainer, cleaned, cleaned.settings
        self._left_out = job.split.train[~np.isin(job.split.train, cleaned.split.train)].tolist()
        user, is_baseline = trainer.user, settings == trainer.baseline
        most = _FEW_READINGS if trainer.is_costly else READINGS
        readings, sample = most if is_baseline else most // 4, _SAMPLE_ROWS
        if trainer.is_costly:  # In a few epochs of fine-tuning, scoring could outweigh training.
            readings = readings if is_baseline else min(readings, max(1, settings.epochs // 8))
            passes = settings.epochs * len(job.split.train)
            sample = int(np.clip(passes * _SAMPLED_SHARE, _FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS))
        self._monitor = EpochMonitor(trainer, cleaned, readings, sample)
        rows, self._is_over = self._monitor.rows, False
        self._final: dict[int, Floats] = {}
        self.model = user.model(settings, job.seed, rows)
        self.batch_size = pace(cleaned, rows)[0]
        self._per_epoch = user.order.per_epoch(rows, self.batch_size)
        steps, table, self._plateau = settings.epochs * self._per_epoch, None, None
        rates = settings.learning_rates(0, steps, steps)
        if user.schedule and settings.follows_users_schedule:
            table = user.schedule.table(settings.epochs, self._per_epoch)
            if settings.schedule != "yours":
                table = table.at(np.arange(steps) // self._per_epoch)
            factor = settings.learning_rate / trainer.baseline.learning_rate
            table = table._replace(rates=factor * table.rates)
            rates, self._plateau = table.rates[:, 0], user.schedule.on_plateau(steps)
        decay, anchor = settings.weight_decay, settings.anchor_decay
        self.plan = TrainingPlan(
            self.model,
            blocks(cleaned, rows, trainer.cells, self._draw, self._order(), rates),
            self._stops(),
            Strengths(decay, settings.l1, 0.0, settings.clip, settings.smoothing, anchor),
            mixes=settings.mixup > 0,
            loop=LoopOptions(
                None if self._plateau else table,
                clears_gradients=settings.clear_gradients,
                accumulation=user.accumulation,
                loss_scale=user.loss_scale,
                anchored=user.factory.loaded if anchor else (),
            ),
        )

    def _order(self) -> Order:
        trainer, settings = self._trainer, self.job.settings
        if settings.balance:
            return BalancedOrder(trainer.data.y)
        return SHUFFLED if settings.shuffle and not trainer.baseline.shuffle else trainer.user.order

    def _draw(self, rows: Ints, steps: int) -> tuple[Batch, Tensor]:
        batch = self._trainer.user.read(self.model, rows, training=True)
        return augmented(batch, steps, self.job.settings, self._trainer.features)

    def _stops(self) -> Iterator[int]:
        settings, epoch, mean = self.job.settings, 0, State()
        unaveraged = settings.epochs - averaged_epochs(settings)
        for due in self._monitor.stops(self):
            while epoch < due:
                epoch = min(due, max(epoch, 0 if self._plateau else unaveraged) + 1)
                yield epoch * self._per_epoch
                if self._plateau:
                    self._step_on_plateau(self._plateau)
                if epoch > unaveraged:
                    for name, value in self.snapshot().items():
                        is_mixed = name in mean and value.is_floating_point()
                        share = 1 / (epoch - unaveraged)
                        mean[name] = mean[name].lerp_(value, share) if is_mixed else value
            if mean and epoch == settings.epochs:
                self.restore(mean)
        self.trial = self._finished()

    def _step_on_plateau(self, schedule: ReduceLROnPlateau) -> None:
        """It follows the user's validation rows, as in their own loop."""
        trainer, group = self._trainer, schedule.optimizer.param_groups[0]
        rows = np.arange(trainer.user.examples.count, len(trainer.data))
        if schedule.mode == "min":
            schedule.step(trainer.loss.error(trainer.data, rows, self.predict(rows)))
        else:
            schedule.step(1 - METRICS["accuracy"].error(trainer.data, rows, self.predict(rows)))
        self.plan.loop.rate_factor = group["lr"] / trainer.baseline.learning_rate

    def cut_short(self) -> Trial[SavedWeights]:
        return replace(self._finished(), cut_short=True)

    def _finished(self) -> Trial[SavedWeights]:
        def trained() -> SavedWeights:
            state = {name: value.cpu() for name, value in self.snapshot().items()}
            return SavedWeights(
                np.frombuffer(safetensors.torch.save(state), np.uint8), self._left_out
            )

        self._is_over = True
        trial = self._monitor.trial(self, trained, size_of(self.model))
        return replace(trial, removed=len(self._left_out))

    @property
    def diverged(self) -> bool:
        return not torch.stack([w.isfinite().all() for w in self.model.parameters()]).all()

    def predict(self, rows: Ints) -> Floats:
        if not self._is_over:
            return predictions(self._trainer, self.model, rows, by_row=False)
        if id(rows) not in self._final:  # The last reading and the trial score the same rows.
            by_row = rows is self.job.split.score
            self._final[id(rows)] = predictions(self._trainer, self.model, rows, by_row=by_row)
        return self._final[id(rows)]

    def gradient_norms(self) -> Floats:
        return np.empty(0)  # A checkup of the first batch has them, by name.

    def snapshot(self) -> State:
        return state_of(self.model, self._trainer.user.factory.loaded)

    def restore(self, snapshot: State) -> None:
        self.model.load_state_dict(snapshot, strict=False)


def averaged_epochs(settings: ModuleSettings) -> int:
    return round(settings.average * settings.epochs)
