"""One job on a user's module, from its first weights to its trial."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.job import Job, Trial
from fitdoctor.engines.rules import READINGS
from fitdoctor.engines.supervision import Supervision
from fitdoctor.torch.batches import Batch
from fitdoctor.torch.engine.course import Course, Strengths, blocks, pace
from fitdoctor.torch.treatment.augmenting import augmented
from fitdoctor.torch.treatment.stacking import size_of

if TYPE_CHECKING:
    from fitdoctor.torch.treatment.trainer import ModuleTrainer

_SAMPLE_ROWS = 512  # for the training error
_FEW_READINGS = 6  # for any model but the start
_EVALUATION_BATCHES = 4  # at once, since no gradient needs room

State = dict[str, Tensor]


class Trained(NamedTuple):
    content: np.ndarray  # bytes, as an array so that a large model can be shelved
    left_out: list[int]  # rows that cleaning removed

    @property
    def state(self) -> State:
        return safetensors.torch.load(self.content.tobytes())


def state_of(model: nn.Module) -> State:
    """A copy that shares no memory, not even between tied weights."""
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in model.state_dict().items()
        if isinstance(value, Tensor)
    }


def predictions(
    trainer: "ModuleTrainer",
    model: nn.Module,
    rows: Ints,
    instead: Callable[[Any], Any] = lambda output: output,
) -> Floats:
    """In evaluation mode. `instead` may replace the model's output."""
    case, parts = trainer.case, []
    step = case.batch_size * _EVALUATION_BATCHES
    # A model may draw numbers even in evaluation, and looking must not change its training.
    devices = [case.device] if case.device.type == "cuda" else []
    with torch.no_grad(), torch.random.fork_rng(devices):
        for chunk in np.array_split(rows, -(-len(rows) // step)):
            batch = case.read(model, chunk)
            output = instead(batch.through(model.eval()))
            parts.append(trainer.task.predictions(output, batch.target, len(chunk)))
    return torch.cat(parts).cpu().numpy()


class Learner:
    trial: Trial[Trained] | None = None

    def __init__(self, trainer: "ModuleTrainer", job: Job, cleaned: Job) -> None:
        self._trainer, self.job, regimen = trainer, cleaned, cleaned.recipe
        self._left_out = np.setdiff1d(job.split.train, cleaned.split.train).tolist()
        readings = READINGS if regimen == trainer.start else _FEW_READINGS
        self._supervision = Supervision(trainer, cleaned, readings, _SAMPLE_ROWS)
        self.model = trainer.case.model(regimen, job.seed)
        rows = self._supervision.rows
        self.batch_size, self._per_epoch = pace(cleaned, rows)
        self.course = Course(
            self.model,
            blocks(cleaned, rows, trainer.cells, self._draw),
            self._stops(),
            Strengths(regimen.weight_decay, regimen.l1, 0.0, regimen.clip, regimen.smoothing),
            mixes=regimen.mixup > 0,
        )

    def _draw(self, rows: Ints, steps: int) -> tuple[Batch, Tensor]:
        batch = self._trainer.case.read(self.model, rows, training=True)
        return augmented(batch, steps, self.job.recipe, self._trainer.features)

    def _stops(self) -> Iterator[int]:
        regimen, epoch, mean = self.job.recipe, 0, State()
        unaveraged = regimen.epochs - averaged_epochs(regimen)
        for due in self._supervision.stops(self):
            while epoch < due:
                epoch = min(due, max(epoch, unaveraged) + 1)
                yield epoch * self._per_epoch
                if epoch > unaveraged:
                    for name, value in state_of(self.model).items():
                        is_mixed = name in mean and value.is_floating_point()
                        share = 1 / (epoch - unaveraged)
                        mean[name] = mean[name].lerp_(value, share) if is_mixed else value
            if mean and epoch == regimen.epochs:
                self.restore(mean)
        self.trial = self._finished()

    def cut_short(self) -> Trial[Trained]:
        return replace(self._finished(), cut_short=True)

    def _finished(self) -> Trial[Trained]:
        def trained() -> Trained:
            state = {name: value.cpu() for name, value in self.snapshot().items()}
            return Trained(np.frombuffer(safetensors.torch.save(state), np.uint8), self._left_out)

        trial = self._supervision.trial(self, trained, size_of(self.model))
        return replace(trial, removed=len(self._left_out))

    @property
    def diverged(self) -> bool:
        return not torch.stack([w.isfinite().all() for w in self.model.parameters()]).all()

    def predict(self, rows: Ints) -> Floats:
        return predictions(self._trainer, self.model, rows)

    def gradient_norms(self) -> Floats:
        return np.empty(0)  # A checkup of the first batch has them, by name.

    def snapshot(self) -> State:
        return state_of(self.model)

    def restore(self, snapshot: State) -> None:
        self.model.load_state_dict(snapshot, strict=False)


def averaged_epochs(regimen: Any) -> int:
    return round(regimen.average * regimen.epochs)
