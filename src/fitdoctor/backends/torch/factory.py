"""Fresh models and optimisers from a user's factories, which are never changed."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils._pytree import tree_leaves

from fitdoctor.backends.torch import schedules
from fitdoctor.backends.torch.optimizers import held_by
from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.core.errors import InputError

DEFAULT_RATE = 1e-3
_WEIGHT_HOOKS = {
    "_backward_hooks": Tensor.register_hook,
    "_post_accumulate_grad_hooks": Tensor.register_post_accumulate_grad_hook,
}

_OPTIMISER_EXAMPLE = "For example: lambda parameters: torch.optim.SGD(parameters, lr=0.1)."
_WAYS_OUT = (
    "Pass a function that builds a fresh model, such as `lambda: Net()`; it may load pretrained "
    "weights. Or pass valid=, with rows that the model has never seen."
)


def seen_before(how: str) -> InputError:
    return InputError(f"{how}, so its scores on these rows would mean nothing. {_WAYS_OUT}")


def _hidden_schedule() -> InputError:
    return InputError(
        "make_optimizer builds a schedule of the learning rate. Return the optimiser alone, and "
        f"pass the schedule by itself. {schedules.EXAMPLE}"
    )


def _check_arguments(make_model: Any) -> None:
    try:
        inspect.signature(make_model).bind()
    except TypeError as error:
        raise InputError(
            f"The factory is called without arguments, and is {error}. Give each a default, as in "
            "`lambda width=64: Net(width)`."
        ) from error


class Factory:
    def __init__(self, make_model: Any, make_optimizer: Any, may_be_trained: bool) -> None:
        self.is_built = isinstance(make_model, nn.Module)
        if self.is_built and not may_be_trained:
            raise seen_before("A model that is already built may have been trained on these rows")
        if not callable(make_model):
            raise InputError(f"Expected a function that builds a model; got {make_model!r}.")
        if not self.is_built:
            _check_arguments(make_model)
        self._make, self._make_optimizer = make_model, make_optimizer
        self._shares = self._takes_model = False
        self.is_fresh = False  # its weights are known to be as they were drawn
        self._hooks: dict[tuple[str, str], list[Callable[[Tensor], Tensor | None]]] = {}

        first, first_state = self.model({}, 1), torch.get_rng_state()
        second = self.model({}, 2)
        weights = [dict(each.named_parameters()) for each in (first, second)]
        if not any(weight.requires_grad for weight in weights[0].values()):
            raise InputError("The model has no parameter with requires_grad=True.")
        shared = [weight is weights[1].get(name) for name, weight in weights[0].items()]
        if all(shared) and not may_be_trained:
            raise seen_before("The factory returns one model, which may have been trained")
        self._shares = any(shared) or bool({*first.modules()} & {*second.modules()})
        seeds_itself = torch.equal(first_state, torch.get_rng_state())
        # What two seeds leave the same was loaded, or set on purpose.
        self.loaded = {
            name.rpartition(".")[0]
            for name, weight in weights[0].items()
            if not (seeds_itself or nn.parameter.is_lazy(weight))
            and weight.ndim > 1
            and torch.equal(weight, weights[1].get(name, weight + 1))
        }
        self.is_lazy = any(map(nn.parameter.is_lazy, weights[0].values()))
        self.like = next(iter(weights[0].values())).new_empty(0)

    def model(self, arguments: dict[str, Any], seed: int) -> nn.Module:
        seed_everything(seed)
        model = self._make if self.is_built else self._make(**copy.deepcopy(arguments))
        if not isinstance(model, nn.Module):
            raise InputError(f"The factory must return an nn.Module; got {type(model).__name__}.")
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            raise InputError("A TorchScript module cannot be treated. Script it afterwards.")
        model = getattr(model, "_orig_mod", model)  # Each candidate would be compiled anew.
        return self._copied(model) if self._shares else model

    def _copied(self, model: nn.Module) -> nn.Module:
        """PyTorch drops a weight's hooks when it copies it, or sends it to another process."""
        copied = copy.deepcopy(model)
        for name, weight in model.named_parameters():
            for store, register in _WEIGHT_HOOKS.items():
                if hooks := getattr(weight, store):
                    self._hooks[name, store] = list(hooks.values())
                for hook in self._hooks.get((name, store), ()):
                    register(copied.get_parameter(name), hook)
        return copied

    def defaults(self, names: list[str]) -> dict[str, Any]:
        """The factory's own values for those of the named arguments that have one."""
        try:
            signature = inspect.Signature() if self.is_built else inspect.signature(self._make)
            signature.bind_partial(**dict.fromkeys(names))
        except TypeError as error:
            raise InputError(f"`capacity` must name the factory's arguments: {error}.") from error
        given = signature.parameters
        return {name: given[name].default for name in names if name in given}

    @property
    def optimizer_call(self) -> str:
        """As the user would write it."""
        if self._make_optimizer is None:
            return f"torch.optim.Adam(model.parameters(), lr={DEFAULT_RATE})"
        return f"make_optimizer({'model' if self._takes_model else 'model.parameters()'})"

    @property
    def has_optimizer(self) -> bool:
        return self._make_optimizer is not None

    def refuse_hidden_schedule(self, model: nn.Module) -> None:
        """One that `make_optimizer` builds would never take a step."""
        with patch.object(ReduceLROnPlateau, "__init__", side_effect=_hidden_schedule()):
            if "initial_lr" in self.optimizer(model).param_groups[0]:
                raise _hidden_schedule()

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if self._make_optimizer is None:
            return torch.optim.Adam(model.parameters(), lr=DEFAULT_RATE)
        if not callable(self._make_optimizer):
            raise InputError(f"make_optimizer must be a function. {_OPTIMISER_EXAMPLE}")
        made = None
        if not self._takes_model:
            with suppress(AttributeError, TypeError):  # It wants the model, to pick its parameters.
                made = self._make_optimizer(model.parameters())
        if made is None:
            made, self._takes_model = self._make_optimizer(model), True
        if any(isinstance(part, LRScheduler) for part in tree_leaves(made)):
            raise _hidden_schedule()
        own = set(map(id, model.parameters()))
        if not isinstance(made, torch.optim.Optimizer) or not held_by(made) <= own:
            raise InputError(
                "make_optimizer must return one optimiser, of the parameters or the model that it "
                f"is given. {_OPTIMISER_EXAMPLE}"
            )
        return made
