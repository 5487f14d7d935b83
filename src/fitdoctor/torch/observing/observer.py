"""Sorts what PyTorch does into fits, and each fit's passes into training and evaluation."""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fitdoctor.backends.torch.optimizers import holds
from fitdoctor.checks.places import Place, Role
from fitdoctor.torch.layers import unwrapped
from fitdoctor.torch.observing.evaluations import Forward
from fitdoctor.torch.observing.fit import FitRecord, reading
from fitdoctor.torch.observing.loaded import LoadedBatches
from fitdoctor.torch.observing.loss_calls import DISTANCES, as_call
from fitdoctor.torch.observing.operations import Listener, OperationLog
from fitdoctor.torch.observing.places import here
from fitdoctor.torch.observing.replica import data_of, execute
from fitdoctor.torch.observing.step import Step, recorded_step
from fitdoctor.torch.observing.tensors import tensors_in
from fitdoctor.torch.observing.transcript import Transcript
from fitdoctor.torch.probing import leaves_of

_MOST_OPEN_FITS = 3
_JOINING_STEPS = 16  # within which another network joins a fit, as a GAN's generator does
# After so many steps without validation, or with one pass of it, a new optimiser begins a new fit.
_STAGE_STEPS, _STAGE_STEPS_WITH_PASS = 50, 5000
_MOST_IDLE = 5000  # operations since a model was called, after which they are passed over


class Events(NamedTuple):
    on_progress: Callable[[FitRecord], None]  # there is something new to check
    on_end: Callable[[FitRecord], None]


class Observer:
    def __init__(self, events: Events, transcribes: bool) -> None:
        self.events, self.transcribes = events, transcribes
        self.loaders: dict[int, Place | None] = {}  # where each was made, by the id of its data set
        self.has_loaded_weights = False
        self.other_evaluations = 0  # batches that a model which is not trained has scored
        self.fits: list[FitRecord] = []  # that may go on; the last one trained most recently
        self.log, self.listener = OperationLog(), Listener(lambda *_: None)
        self.loaded = LoadedBatches()
        self.places: dict[Role, Place | None] = {}
        self._owners: dict[int, FitRecord] = {}  # by the id of a module
        self._called: list[FitRecord] = []  # with gradients, since the last backward pass
        self._unknown_modules: deque[nn.Module] = deque(maxlen=64)  # likewise, but of no fit
        self._first = Forward(((), {}), has_grad=True)  # of a step whose fit is not yet known
        self._forward: Forward | None = None
        self._training: tuple[FitRecord, Forward | None] | None = None  # during a backward pass
        self._scaled: tuple[Tensor, Tensor] | None = None
        self._is_logging = self._is_log_used = self.wants_operations = False
        self._is_loss_hidden = self._is_target_first = False
        self._numbers = count()
        self._idle = 0

    def knows(self, module: nn.Module) -> bool:
        return id(module) in self._owners

    def before_model(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        module = module if id(module) in self._owners else unwrapped(module)
        has_grad = torch.is_grad_enabled()
        self._idle = 0
        if self._is_log_used:
            self._clear_log()
        if not (fit := self._owners.get(id(module))):
            self._before_unknown_model(module, Forward((args, kwargs), has_grad))
            return
        if has_grad and fit not in self._called:
            self._called.append(fit)
        if module is fit.entry or not fit.forward:
            self._begin_forward(fit, (args, kwargs), has_grad)
        self._is_logging |= fit.wants_sample and (has_grad or module is not fit.exit)

    def after_model(self, module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        module = module if id(module) in self._owners else unwrapped(module)
        fit, forward = self._owners.get(id(module)), self._forward
        if forward and (not fit or module is fit.exit):
            forward.returned = result
        if self._is_logging:
            self.log.add(module, args, kwargs, result)
        stream = forward and forward.stream
        self.wants_operations = (
            self._is_logging or self._is_loss_hidden or bool(stream and stream.needs_operations)
        )

    def after_loss(self, function: Any, args: Any, kwargs: Any, value: Any, inside: bool) -> None:
        # A function that was imported before we wrapped it shows only to the listener.
        self._is_loss_hidden |= self.listener.is_lifted
        if self._is_logging and not inside:
            self.log.add(function, args, kwargs, value)
        if (forward := self._forward) and len(forward.calls) < 1024:
            call = as_call(function, args, kwargs, value)
            if value.requires_grad:
                self._is_target_first = not call.prediction.requires_grad
            if self._is_target_first and call.criterion.name in DISTANCES:
                call = call._replace(prediction=call.target, target=call.prediction)
            forward.calls.append(call)
            if value.ndim:
                forward.value = None
            elif len(forward.calls) == 1:
                forward.value = reading(value, call.divisor)
            elif forward.value is not None:
                forward.value = forward.value + reading(value, call.divisor)

    def after_operation(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        self._idle += 1
        if self._idle > _MOST_IDLE or not isinstance(result, Tensor | tuple | None):
            return
        if (fit := self.fits[-1] if self.fits else None) and not fit.modules:
            self._look_for_entry(fit, function, args)
        if self._is_logging:
            self.log.add(function, args, kwargs, result)
        if self._forward and self._forward.stream:
            self._forward.note(function, args, kwargs, fit.scorer if fit else None)

    def after_scaling(self, loss: Any, scaled: Any) -> None:
        if isinstance(loss, Tensor) and scaled is not loss:
            self._scaled = scaled, loss

    def before_backward(self, loss: Tensor) -> None:
        scaled, self._scaled = self._scaled, None
        loss = scaled[1] if scaled and scaled[0] is loss else loss
        is_plain = len(self._called) == 1 and not self._unknown_modules
        fit = self._called[0] if is_plain else self._fit_of(loss)
        if fit and fit.keeps_sample and fit.steps > _STAGE_STEPS and _has_new_layers(fit):
            self.end(fit)
            fit = None
        self._called.clear()
        self._unknown_modules.clear()
        dataset, self.loaded.is_fresh = self.loaded.dataset, False
        self._is_log_used, self.wants_operations = self._is_logging, False
        if not fit:
            return
        if fit.forward and not fit.forward.has_grad:
            fit.end_forward()
        forward = fit.forward if fit.steps else self._first
        fit.forward = self._forward = None
        self._first = Forward(((), {}), has_grad=True)
        if fit is not self.fits[-1]:
            self.fits.remove(fit)
            self.fits.append(fit)
        had_evaluation = fit.first_evaluation is not None
        was_done = fit.updates.is_done
        if not fit.steps:
            fit.dataset = dataset
        fit.is_scaled |= bool(scaled)
        fit.before_backward(loss, forward, self._step(fit, loss, forward))
        self._training = fit, forward
        if was_done != fit.updates.is_done or had_evaluation != (fit.first_evaluation is not None):
            fit.places = self.places | fit.places
            self.events.on_progress(fit)

    def after_backward(self) -> None:
        if self._training:
            (fit, forward), self._training = self._training, None
            fit.after_backward(forward)
            if not fit.modules and fit.wants_operations:
                self._clear_log()
                self._is_logging = self.wants_operations = True

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if not self.fits:
            return
        fit = self.fits[-1]
        if len(self.fits) > 1 and optimizer not in fit.optimizers:
            fit = next((each for each in self.fits if holds(optimizer, each.weights)), fit)
        fit.before_step(optimizer, has_closure)

    def after_new_optimizer(self, optimizer: Optimizer) -> None:
        """One for weights that have been trained begins another fit, as in the next fold."""
        for fit in [fit for fit in self.fits if holds(optimizer, fit.weights)]:
            fit.settle()
            passes = max((stream.passes for stream in fit.evaluations.streams.values()), default=0)
            is_complete = passes > 1 or fit.steps > (
                _STAGE_STEPS_WITH_PASS if passes else _STAGE_STEPS
            )
            if is_complete and not fit.renews_optimizer:
                self.end(fit)
            elif fit.steps > _JOINING_STEPS:
                fit.renews_optimizer = True
        self.places["optimizer"] = here()

    def after_schedule_step(self) -> None:
        if self.fits:
            fit = self.fits[-1]
            fit.schedule_steps += 1
            if fit.schedule_steps <= 2:  # Making a schedule takes a step too.
                fit.places["schedule"] = here()

    def after_clipping(self, kind: str, limit: float) -> None:
        if self.fits and (transcript := self.fits[-1].transcript):
            transcript.clips[kind].add(limit)

    def after_new_loader(self, loader: Any) -> None:
        self.loaders[id(loader.dataset)] = here()

    def after_loading(self) -> None:
        self.has_loaded_weights = True

    def end(self, fit: FitRecord) -> None:
        self.fits.remove(fit)
        self._owners = {key: owner for key, owner in self._owners.items() if owner is not fit}
        fit.places = self.places | fit.places
        fit.settle()
        fit.close()
        self.events.on_end(fit)

    def _clear_log(self) -> None:
        self.log.clear()
        self._is_logging = self._is_log_used = False

    def _before_unknown_model(self, module: nn.Module, forward: Forward) -> None:
        if forward.has_grad:
            if not self._unknown_modules:
                self._first = forward
            if not any(module is known for known in self._unknown_modules):
                self._unknown_modules.append(module)
            if not self._called:
                self._forward = self._first
            self._is_logging = True
        elif not self.fits:  # It may be a frozen part of what is about to be trained.
            if any(node.call is module for node in self.log.nodes.values()):
                self.log.clear()
            self._is_logging = True
        elif not self._called:
            self._forward = None
            self.other_evaluations += 1

    def _begin_forward(self, fit: FitRecord, arguments: tuple[Any, Any], has_grad: bool) -> None:
        # Validation without `no_grad` shows only later, and so its place is always noted at first.
        expects_backward = has_grad and not fit.validates_with_grad and not fit.wants_sample
        if fit.forward:
            fit.validates_with_grad |= fit.forward.has_grad and not fit.calls_model_twice
            expects_backward &= not fit.validates_with_grad
            fit.end_forward()
            if fit.modules and not fit.calls_model_twice and not self._unknown_modules:
                self._clear_log()
        fit.forward = self._forward = forward = Forward(arguments, has_grad)
        # The model of an earlier fit may now be a teacher, or a part of another.
        if not expects_backward and (fit is self.fits[-1] or not (has_grad or self._called)):
            fit.evaluations.place(forward, self.loaded.dataset)
            batches = tuple(self.loaded.latest)
            forward.loaded_target = lambda: self.loaded.target_of(fit.input_in(arguments), batches)

    def _look_for_entry(self, fit: FitRecord, function: Any, args: Any) -> None:
        """With bare tensors, a batch goes in where data meet the weights as they first did."""
        data = [tensor for tensor in tensors_in(args) if not self.log.is_computed(tensor)]
        if not fit.samples:
            self._forward = self._forward or Forward((tuple(data), {}), True)
            fit.forward = self._forward
            return
        first = fit.samples[0]
        if function != first.nodes[first.entry].call or len(data) == len(tensors_in(args)):
            return
        if [t.shape[1:] for t in data] == [t.shape[1:] for t in first.inputs]:
            self._idle = 0
            self._begin_forward(fit, (tuple(data), {}), torch.is_grad_enabled())

    def _step(self, fit: FitRecord, loss: Tensor, forward: Forward | None) -> Step | None:
        if not (self._is_logging and fit.wants_sample and forward):
            return None
        step = recorded_step(self.log, loss, forward.calls)
        if step and not fit.samples:
            known = {*map(id, fit.modules)}
            fit.adopt([module for module in step.modules if id(module) not in known])
            self._owners |= {id(module): fit for module in fit.modules}
            if not fit.modules:
                with torch.no_grad():
                    forward.returned = execute(step.model_nodes, data_of(step))
        if step and len(fit.samples) < 3:
            fit.batch_size = self.loaded.learn(step)
        return step

    def _fit_of(self, loss: Tensor) -> FitRecord | None:
        leaves = leaves_of(loss)
        ids = {*map(id, leaves)}
        known = next((f for f in self.fits[::-1] if not ids.isdisjoint(map(id, f.weights))), None)
        new = [m for m in self._unknown_modules if not ids.isdisjoint(map(id, m.parameters()))]
        if known and new and known.steps > _JOINING_STEPS:
            self.end(known)  # The next step is recorded whole, as the first of a new fit.
            return None
        if known:
            known.adopt(new)
            self._owners |= {id(module): known for module in new}
            return known
        if not new and not any(isinstance(leaf, nn.Parameter) for leaf in leaves):
            if self._called:
                return self._called[0]
            new = list(self._unknown_modules)  # The graph is cut, if there are any.
        if not new and (not leaves or loss.grad_fn is None):
            return None
        if len(self.fits) >= _MOST_OPEN_FITS:
            self.end(self.fits[0])
        transcript = Transcript() if self.transcribes else None
        self.fits.append(fit := FitRecord(new, leaves, loss, next(self._numbers), transcript))
        fit.places = dict(self.places)
        fit.unreached = [module for module in self._unknown_modules if module not in new]
        self._owners |= {id(module): fit for module in new}
        return fit


def _has_new_layers(fit: FitRecord) -> bool:
    """As when the head of a trained model is replaced. It is asked only at a late sample."""
    if fit.is_collecting():
        return False
    return not {*map(id, fit.weights)}.issuperset(
        id(weight) for module in fit.modules for weight in module.parameters()
    )
