"""Puts the observer between the user's code and PyTorch, and takes it out again.

PyTorch's global module hooks would slow every layer and disturb `torch.compile`. A wrapper on
`Module.__call__` costs a layer inside a model one test of a flag.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn import functional
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from fitdoctor.torch.observing.loss_calls import NAMES
from fitdoctor.torch.observing.observer import Observer

Function = TypeVar("Function", bound=Callable[..., Any])


def _not_compiled(function: Function, nor_its_calls: bool = False) -> Function:
    """`torch.compiler.disable` would import the compiler, and break a graph that meets it."""
    with suppress(AttributeError):
        frames = torch._C._dynamo.eval_frame
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if nor_its_calls else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


class Patches:
    """An error in the observer switches it off and goes to `on_error`, never to the user's code."""

    def __init__(self, observer: Observer, on_error: Callable[[Exception], None]) -> None:
        self.observer, self.on_error = observer, on_error
        self.is_paused = False  # while our own code runs, or for good
        self.is_inside = False  # a model, a loader or a backward pass
        self._thread: int | None = threading.get_ident()  # that is observed; none after an error
        self._undo = ExitStack()
        observer.listener.on_operation = self._on_operation

    def install(self) -> None:
        self._wrap(nn.Module, "__call__", self._module_call)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(_BaseDataLoaderIter, "__next__", self._next_batch)
        for name in NAMES:
            self._wrap(functional, name, self._loss)
        observer = self.observer
        self._after(Optimizer, "__init__", lambda args, _: observer.after_new_optimizer(args[0]))
        self._after(
            torch.GradScaler, "scale", lambda args, to: observer.after_scaling(args[-1], to)
        )
        for schedule in lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau:
            self._after(schedule, "step", lambda *_: observer.after_schedule_step())
        if observer.transcribes:
            self._install_for_treatment()
        self._undo.callback(register_optimizer_step_pre_hook(self._on_step).remove)
        if hasattr(os, "register_at_fork"):  # a loader's workers are not observed
            os.register_at_fork(after_in_child=self._in_child)

    def _install_for_treatment(self) -> None:
        observer = self.observer
        self._after(DataLoader, "__init__", lambda args, _: observer.after_new_loader(args[0]))
        self._after(nn.Module, "load_state_dict", lambda *_: observer.after_loading())
        for owner in nn.utils, nn.utils.clip_grad:
            for kind in "norm", "value":
                self._wrap(owner, f"clip_grad_{kind}_", functools.partial(self._clipping, kind))

    def _clipping(self, kind: str, original: Any) -> Any:
        def clip(*args: Any, **kwargs: Any) -> Any:
            if not (is_compiling() or self._is_off()):
                limits = [*args[1:2], kwargs.get("max_norm"), kwargs.get("clip_value")]
                limit = next((each for each in limits if each is not None), None)
                self._tell(self.observer.after_clipping, kind, limit, then_inside=self.is_inside)
            return original(*args, **kwargs)

        return clip

    def remove(self) -> None:
        self.is_paused = True
        self.observer.listener.switch(False)
        self._undo.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def _in_child(self) -> None:
        self.is_paused = True

    def _tell(self, event: Callable[..., Any] | None, *args: Any, then_inside: bool) -> None:
        """Calls `event` unobserved. `then_inside` is what `is_inside` is afterwards.

        Operations are listened to only outside models, and only when the observer asks.
        """
        listener, self.is_paused = self.observer.listener, True
        try:
            if listener.is_on:
                listener.switch(False)
            if event:
                event(*args)
            self.is_inside = then_inside
            if self.observer.wants_operations and not then_inside:
                listener.switch(True)
        except Exception as error:
            self._thread = None
            self.on_error(error)
        finally:
            self.is_paused = self._thread is None

    def _is_off(self) -> bool:
        return self.is_paused or threading.get_ident() != self._thread

    def _takes(self, module: nn.Module) -> bool:
        """A model, and not a loss or a transform; and on real tensors."""
        if not (module._parameters or module._modules) or self._is_off():
            return False
        if torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active():
            return False
        return self.observer.knows(module) or next(module.parameters(), None) is not None

    def _wrap(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        wrapper = functools.wraps(original)(_not_compiled(make(original)))
        vars(wrapper)["__prepare_scriptable__"] = lambda: original  # for TorchScript
        setattr(owner, name, wrapper)
        self._undo.callback(setattr, owner, name, original)

    def _after(self, owner: Any, name: str, event: Callable[[Any, Any], None]) -> None:
        def make(original: Any) -> Any:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                if not (is_compiling() or self._is_off()):
                    self._tell(event, args, result, then_inside=self.is_inside)
                return result

            return wrapper

        self._wrap(owner, name, make)

    def _module_call(self, original: Any) -> Any:
        observer = self.observer

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self.is_inside or not self._takes(module):
                return original(module, *args, **kwargs)
            self._tell(observer.before_model, module, args, kwargs, then_inside=True)
            try:
                result = original(module, *args, **kwargs)
            finally:
                self.is_inside = False
            if not self.is_paused:
                self._tell(observer.after_model, module, args, kwargs, result, then_inside=False)
            return result

        return call

    def _loss(self, original: Any) -> Any:
        def loss(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self._is_off():
                return original(*args, **kwargs)
            # Under a mode, the function calls itself again by name.
            inside, self.is_paused = self.is_inside, True
            try:
                value = original(*args, **kwargs)
            finally:
                self.is_paused = False
            event = self.observer.after_loss
            self._tell(event, original, args, kwargs, value, inside, then_inside=inside)
            return value

        return loss

    def _backward(self, original: Any) -> Any:
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self.is_inside or self._is_off() or type(tensors) is not Tensor:
                return original(tensors, *args, **kwargs)
            self._tell(self.observer.before_backward, tensors, then_inside=True)
            was_paused, self.is_paused = self.is_paused, True  # checkpoints run layers again
            try:
                original(tensors, *args, **kwargs)
            finally:
                self.is_paused, self.is_inside = was_paused, False
            if not was_paused:
                self._tell(self.observer.after_backward, then_inside=False)
            return None

        return backward

    def _next_batch(self, original: Any) -> Any:
        def next_batch(iterator: Any) -> Any:
            if is_compiling() or self.is_inside or self._is_off():
                return original(iterator)
            self._tell(None, then_inside=True)
            try:
                batch = original(iterator)
                self.observer.loaded.add(iterator, batch)
            finally:
                if not self.is_paused:
                    self._tell(None, then_inside=False)
            return batch

        return next_batch

    def _on_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not (is_compiling() or self._is_off()):
            has_closure = callable(args[1] if len(args) > 1 else kwargs.get("closure"))
            self._tell(self.observer.before_step, optimizer, has_closure, then_inside=False)

    def _on_operation(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Not through `_tell`, which would switch the listener while it runs."""
        if self.is_paused or self.is_inside:
            return
        self.is_paused = True
        try:
            self.observer.after_operation(function, args, kwargs, result)
        except Exception as error:
            self._thread = None
            self.on_error(error)
        finally:
            self.is_paused = self._thread is None


for _method in Patches._tell, Patches._takes, Patches._is_off, Patches._on_operation:
    _not_compiled(_method, nor_its_calls=True)
