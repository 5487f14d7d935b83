"""All that is recorded of the training of one model, in bounded memory."""

import math
from collections import Counter, deque
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fitdoctor.backends.torch.optimizers import holds
from fitdoctor.checks.places import Place, Role
from fitdoctor.core.traces import Trace
from fitdoctor.torch.checking import Inspection
from fitdoctor.torch.gradient_hooks import GradientHooks
from fitdoctor.torch.layers import norm
from fitdoctor.torch.observing.evaluations import Evaluations, Forward
from fitdoctor.torch.observing.loss_probes import LossReading, read_loss
from fitdoctor.torch.observing.places import here
from fitdoctor.torch.observing.replica import Replica, joined_model, parts_of
from fitdoctor.torch.observing.scoring import Scorer
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.observing.tensors import bytes_of, inputs_in
from fitdoctor.torch.observing.transcript import Transcript
from fitdoctor.torch.observing.updates import FirstUpdate, UpdateLog
from fitdoctor.torch.probing import leaves_of
from fitdoctor.torch.readout import Readout
from fitdoctor.torch.recording import Recorder

# The first steps are all kept, until there are enough of them and of their rows.
ENOUGH_STEPS, _ENOUGH_ROWS, _MOST_STEPS, _MOST_BYTES = 256, 6000, 1024, 32 << 20
_SAMPLE_EVERY, _LATE_SAMPLES, _MOST_LATE_BYTES = 512, 16, 1 << 20
_MOST_WEIGHT_BYTES = 24 << 20  # an experiment holds five times as much
_NODE_BYTES = 600  # of one recorded operation, roughly
_MOST_UNUSED = 256  # losses that wait for the optimiser's next step
_NUMBER = float, int  # a rate that is a tensor would make a GPU wait


class NonFiniteStep(NamedTuple):
    """The first step whose loss or gradient was not finite, before it changed the weights."""

    step: int
    forward: Forward
    replica: Replica
    earlier_loss: float


class FitRecord:
    def __init__(
        self,
        modules: list[nn.Module],
        leaves: list[Tensor],
        loss: Tensor,
        number: int,
        transcript: Transcript | None,
    ) -> None:
        self.transcript = transcript  # only for a fit that is to be treated
        self.number = number  # of the fits that began before it
        self.modules = modules
        # Bare tensors show only in their operations, which compiled code hides.
        self.wants_operations = not modules and "Compiled" not in type(loss.grad_fn).__name__
        self.whole = joined_model(modules, [w for w in leaves if _is_weight_of(modules, w)])
        self.weights: list[Tensor] = list(self.whole.parameters())
        self.is_cut = bool(modules) and {*map(id, leaves)}.isdisjoint(map(id, self.weights))
        self.entry = self.exit = modules[0] if len(modules) == 1 else None
        self.unreached: list[nn.Module] = []  # called in the first step, but not in its graph
        self.steps = 0  # backward passes
        self.wants_sample = self.keeps_sample = True  # of the next step
        self.forward: Forward | None = None
        self.places: dict[Role, Place | None] = {}
        self.loss_places: Counter[Place | None] = Counter()
        self.loss_readings: list[LossReading] = []
        self.samples: list[Step] = []
        self.late_samples: deque[Step] = deque(maxlen=_LATE_SAMPLES)
        self.sampled_rows = self._sampled_bytes = 0
        self.scorer: Scorer | None = None
        self.initial: Replica | None = None
        self.is_initial_kept = False
        self.inspection: Inspection | None = None  # of the first step, on that copy
        self.dataset: Any = None
        self.batch_size: int | None = None  # of the loader, if the batches come from one
        self.non_finite_step: NonFiniteStep | None = None
        self.is_scaled = self.renews_optimizer = self.calls_model_twice = False
        self.validates_with_grad = False
        self.loss, self.rates = Trace(), Trace()
        self.updates, self.evaluations = UpdateLog(), Evaluations(modules, bool(transcript))
        self.first_evaluation: int | None = None
        self.first_modes: list[bool] = []  # whether each module trains, in the first step
        self.later_modes: deque[list[bool]] = deque(maxlen=3)  # after the latest evaluations
        self.optimizers: list[Optimizer] = []
        self.optimizer_steps = self.schedule_steps = 0
        self.recorder, self.readout = Recorder(lambda step: False), Readout()
        self.notes: list[str] = []
        self.rate_by_hand: float | None = None  # of plain gradient descent without an optimiser
        self._first_update: FirstUpdate | None = None
        self._hooks: GradientHooks | None = None
        self._unused: list[tuple[int, Tensor | float]] = []
        self._rate: float | None = None
        self._sentinel: Tensor | None = None

    @property
    def has_several_losses(self) -> bool:
        """As a GAN has. No one curve shows how such a run goes."""
        # One backward pass elsewhere is a trial before the loop, unless it has its own optimiser.
        least = 1 if len(self.optimizers) > 1 else 2
        return sum(count >= least for count in self.loss_places.values()) > 1

    @property
    def passes_per_update(self) -> int:
        """More than one where gradients are accumulated."""
        return max(1, round(self.steps / (self.optimizer_steps or self.steps)))

    @property
    def all_samples(self) -> list[Step]:
        return [*self.samples, *self.late_samples]

    @cached_property
    def main_input(self) -> int:
        """Which of the model's inputs holds the rows, and not a mask or their norms."""
        kinds = [len(tensor.flatten()[:10_000].unique()) for tensor in self.samples[0].inputs]
        return next((at for at, count in enumerate(kinds) if 3 * count > max(kinds)), 0)

    def input_in(self, arguments: tuple[Any, Any]) -> Tensor | None:
        """The main input of a batch, which in validation may come with fewer arguments."""
        if not self.samples or not self.samples[0].inputs:
            return None
        like, tensors = self.samples[0].inputs[self.main_input], inputs_in(*arguments)
        tensors = tensors[self.main_input :][:1] + tensors  # The one in its place is tried first.
        return next((t for t in tensors if (t.dtype, t.ndim) == (like.dtype, like.ndim)), None)

    def adopt(self, modules: list[nn.Module]) -> None:
        if modules:
            self.modules += modules
            self.whole = joined_model(self.modules, self.weights)
            self.weights = list(self.whole.parameters())

    def end_forward(self) -> None:
        """No backward pass has followed it."""
        forward, self.forward = self.forward, None
        if forward and self.scorer and not (self.calls_model_twice or self.has_several_losses):
            self.evaluations.add(forward, self.scorer)

    def before_backward(self, loss: Tensor, forward: Forward | None, step: Step | None) -> None:
        self.steps += 1
        if self.evaluations.is_open:
            self.first_evaluation = self.first_evaluation or self.steps - 1
            self.evaluations.close(self.steps - 1)
            self.later_modes.append(self._modes())
        if not self.updates.is_done:
            self._follow_first_steps(loss, forward)
        if self.transcript:
            self.transcript.add_step(step)
        if step and self.keeps_sample:
            self._keep(step, forward)
        self.keeps_sample = self.is_collecting() or self.steps % _SAMPLE_EVERY == 0
        is_transcribed = self.transcript and not self.transcript.failure
        self.wants_sample = self.keeps_sample or bool(is_transcribed)
        value = reading(loss) if not forward or forward.value is None else forward.value
        self._unused.append((self.steps, value))
        if isinstance(value, float) and not math.isfinite(value):
            self._note_non_finite(forward)
        if not self.optimizers or len(self._unused) > _MOST_UNUSED:
            self._commit()

    def after_backward(self, forward: Forward | None) -> None:
        if not self.updates.is_done:
            self.updates.after_backward()
        if self.steps == 1 and (reached := [w for w in self.weights if w.grad is not None]):
            weight = min(reached, key=lambda w: (w.ndim < 2, w.numel()))
            self._first_update = FirstUpdate(weight) if weight.numel() < 1 << 20 else None
        size = self._hooks.size if self._hooks else None
        if size is None and self._sentinel is not None and self._sentinel.grad is not None:
            size = norm(self._sentinel.grad)
        if size is None or self.is_scaled or (isinstance(size, Tensor) and not size.is_cpu):
            return
        if not math.isfinite(size):
            self._note_non_finite(forward)

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if not self.optimizers or optimizer is not self.optimizers[0]:
            self._add_optimizer(optimizer)
        elif not self.updates.is_done:
            self.updates.before_step(optimizer, has_closure)
        self._commit()
        if self.transcript:
            self.transcript.add_update(optimizer)
        if optimizer is self.optimizers[0]:
            self.optimizer_steps += 1
            rates = [g["lr"] for g in optimizer.param_groups if isinstance(g.get("lr"), _NUMBER)]
            if rates:
                self._rate = rate = max(rates)
                self.rates.add(self.steps, rate)
                if self.samples and self.samples[-1].number == self.steps:
                    self.samples[-1].rate = self._rate

    def settle(self) -> None:
        """Brings the curves up to date."""
        if self.forward and (not self.forward.has_grad or self.forward.stream):
            self.end_forward()
        self.evaluations.close(self.steps)
        if len(self._unused) == 1:  # the last step of a closure
            self._commit()
        elif self._unused:
            first = self._unused[0][0]
            self.samples[1:] = [step for step in self.samples[1:] if step.number < first]
        self.readout.flush()

    def close(self) -> None:
        if self._hooks:
            self._hooks.remove()

    def _add_optimizer(self, optimizer: Optimizer) -> None:
        is_new = not any(optimizer is known for known in self.optimizers)
        if is_new or not self.updates.is_done:
            self.updates.before_step(optimizer, False)
        if not is_new:
            return
        self.places.setdefault("step", here())
        first = optimizer.param_groups[0]["params"][:1]
        # One that is made anew in each epoch takes the place of the last.
        others = [o for o in self.optimizers if not holds(o, first)]
        replaces_first = not self.optimizers or self.optimizers[0] not in others
        self.optimizers = [optimizer, *others] if replaces_first else [*others, optimizer][:64]
        if replaces_first:
            self.close()
            self._hooks = GradientHooks(self.whole, optimizer, self.recorder, self.readout)
            self._hooks.steps = self.optimizer_steps

    def _commit(self) -> None:
        """A loss counts once a step follows it: saliency maps call `backward` too."""
        for number, value in self._unused:
            self.readout.put(self.loss.add, number, value)
        self._unused.clear()

    def _modes(self) -> list[bool]:
        return [part.training for part in parts_of(self.modules)]

    def _follow_first_steps(self, loss: Tensor, forward: Forward | None) -> None:
        own = {*map(id, self.weights)}
        leaves = [w for w in leaves_of(loss) if id(w) in own]
        self.updates.before_backward(leaves)
        self.loss_places[place := here()] += 1
        if self.loss_places[place] == 1:
            self.places.setdefault("backward", place)
            self.loss_readings += map(read_loss, forward.calls[:4] if forward else [])
        if self._first_update and not self.optimizers:
            self.rate_by_hand = self._first_update.rate()
        self._first_update = None
        if self.steps == 1:
            self.first_modes = self._modes()
            reached = [w for w in self.weights if self.updates.has_gradient(w) and w.is_cpu]
            # Trouble from any later layer arrives at the first. A GPU is not made to wait for it.
            self._sentinel = min(reached[:2], key=torch.numel, default=None)

    def is_collecting(self) -> bool:
        is_enough = self.steps >= ENOUGH_STEPS and self.sampled_rows >= _ENOUGH_ROWS
        return not (is_enough or self.steps >= _MOST_STEPS or self._sampled_bytes >= _MOST_BYTES)

    def _keep(self, step: Step, forward: Forward | None) -> None:
        step.number, step.rate = self.steps, self._rate
        size = bytes_of(list(step.data.values()))
        if self.samples and not self.is_collecting():
            if size <= _MOST_LATE_BYTES:
                self.late_samples.append(step)
            return
        if not self.samples:
            self._begin_with(step, forward)
        elif step.signature != self.samples[0].signature:
            return
        self.samples.append(step)
        self._sampled_bytes += size + _NODE_BYTES * len(step.nodes)
        self.sampled_rows += sum(map(len, step.inputs[:1]))

    def _begin_with(self, step: Step, forward: Forward | None) -> None:
        entry, last = step.nodes[step.entry], step.nodes[step.output.node]
        if isinstance(entry.call, nn.Module) and isinstance(last.call, nn.Module):
            self.entry, self.exit = entry.call, last.call
            self.calls_model_twice = sum(n.call is self.entry for n in step.nodes.values()) > 1
        self.places |= {"forward": entry.place, "loss": step.nodes[step.loss.node].place}
        if forward and forward.returned is not None:
            self.scorer = Scorer(step, forward.returned, forward.calls)
        self.is_initial_kept = bytes_of(self.weights) <= _MOST_WEIGHT_BYTES
        try:
            self.initial = Replica(
                self.modules, self.weights, self.is_initial_kept or bool(self.transcript)
            )
        except Exception as error:
            self.notes.append(
                f"The model cannot be copied ({type(error).__name__}), so no experiment was made."
            )

    def _note_non_finite(self, forward: Forward | None) -> None:
        if self.non_finite_step or not forward or not self.initial:
            return
        with suppress(Exception):
            replica = Replica(self.modules, self.weights, self.is_initial_kept)
            earlier = self.loss.last if self.loss.readings else math.nan
            self.non_finite_step = NonFiniteStep(self.steps, forward, replica, earlier)


def reading(loss: Tensor, divisor: int = 1) -> Tensor | float:
    """A number on the CPU. Elsewhere a copy, which is read later with many others."""
    loss = loss if loss.numel() == 1 else loss.detach().mean()
    if Readout.is_on_cpu(loss):
        return loss.item() / divisor
    return loss.detach() / divisor


def _is_weight_of(modules: list[nn.Module], leaf: Tensor) -> bool:
    """Beside modules, a plain tensor with a gradient is an input, as for a gradient penalty."""
    return isinstance(leaf, nn.Parameter) or not modules
