"""Calls of PyTorch's own loss functions, which show the predictions and their targets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

DISTANCES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
OF_CLASSES = ("cross_entropy", "nll_loss")
BCE, BCE_WITH_LOGITS = BINARY = "binary_cross_entropy", "binary_cross_entropy_with_logits"
NAMES = (*DISTANCES, *OF_CLASSES, *BINARY, "kl_div", "poisson_nll_loss", "multi_margin_loss")


class Criterion(NamedTuple):
    """A loss function with the options that the user gave it."""

    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, prediction: Tensor, target: Tensor) -> "LossCall":
        return LossCall(self, prediction, target, self.value(prediction, target))

    def value(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self.function(prediction, target, *self.args, **self.kwargs)


class LossCall(NamedTuple):
    criterion: Criterion
    prediction: Tensor
    target: Tensor
    value: Tensor

    @property
    def divisor(self) -> int:
        """That makes a sum over the rows their mean."""
        is_sum = self.criterion.kwargs.get("reduction") == "sum" and self.prediction.ndim
        return len(self.prediction) if is_sum else 1


def as_call(function: Any, args: Any, kwargs: dict[str, Any], value: Tensor) -> LossCall:
    if len(args) < 2:
        kwargs = dict(kwargs)
        args = *args, *(kwargs.pop(key) for key in ("input", "target")[len(args) :])
    return LossCall(Criterion(function, args[2:], kwargs), args[0], args[1], value)


def signature(calls: Sequence[LossCall]) -> tuple[str, ...]:
    """Empty unless each gives one number: a loss for each row is only a part of the user's own."""
    if any(call.value.ndim for call in calls):
        return ()
    return tuple(call.criterion.name for call in calls)


def total(calls: Sequence[LossCall]) -> float:
    """Without penalties, loss scaling and any division for accumulated gradients."""
    return sum(call.value.item() / call.divisor for call in calls)


class LossSpy(TorchFunctionMode):
    """Collects the calls in an experiment, those inside a model too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[LossCall] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == BCE and args and args[0].isnan().any():
            raise FloatingPointError  # PyTorch's own error would end all work on a GPU.
        result = func(*args, **(kwargs or {}))
        if name in NAMES:
            self.calls.append(as_call(func, args, kwargs or {}, result))
        return result
