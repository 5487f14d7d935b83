"""How a user's batch is handed to their model and their loss."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from fitdoctor.core.errors import InputError

Loss = Callable[[Any, Any], Tensor]

TARGET_KEYS = ("labels", "label", "targets", "target", "y")


class Batch(NamedTuple):
    """The loss is `loss(model(*inputs, **keywords), target)`."""

    inputs: tuple[Any, ...]
    keywords: dict[str, Any]
    target: Any

    def through(self, model: Callable[..., Any]) -> Any:
        return model(*self.inputs, **self.keywords)

    @property
    def input_tensors(self) -> list[Tensor]:
        return tensor_leaves((self.inputs, self.keywords))

    def copied_to(self, device: torch.device) -> "Batch":
        """A model may change its inputs in place."""
        return tree_map_only(Tensor, lambda each: each.detach().to(device, copy=True), self)


def tensor_leaves(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def are_equal(a: Tensor, b: Tensor) -> bool:
    """NaN counts as equal to NaN."""
    return torch.equal(a.nan_to_num(), b.nan_to_num())


def target_key(batch: Mapping[str, Any]) -> str:
    for key in TARGET_KEYS:
        if key in batch:
            return key
    raise InputError(
        f"A dict batch needs its target under one of the keys {', '.join(TARGET_KEYS)}; "
        f"this one has {', '.join(map(str, batch))}."
    )


def as_batch(given: Any, model: nn.Module) -> Batch:
    """A tuple ends with its target, and a dict has it under a usual name."""
    if isinstance(given, Mapping):
        key = target_key(given)
        return _call(model, [{k: v for k, v in given.items() if k != key}], given[key])
    if not isinstance(given, tuple | list) or len(given) < 2:
        raise InputError(
            "A batch must be (inputs, targets), (input, input, ..., targets) or a dict; got "
            f"{type(given).__name__}. For an autoencoder, give the inputs twice."
        )
    return _call(model, list(given[:-1]), given[-1])


def _call(model: nn.Module, inputs: list[Any], target: Any) -> Batch:
    """A dict or tuple of inputs is unpacked if `forward` takes it so."""
    [first, *others] = inputs
    if others or isinstance(first, Tensor):
        return Batch(tuple(inputs), {}, target)
    forward = inspect.signature(model.forward)

    def takes(*inputs: Any, **keywords: Any) -> bool:
        try:
            forward.bind(*inputs, **keywords)
        except TypeError:
            return False
        return True

    if isinstance(first, Mapping):
        if takes(**first):
            return Batch((), dict(first), target)
        return Batch(tuple(first.values()) if len(first) == 1 else (dict(first),), {}, target)
    if isinstance(first, tuple | list) and not takes(first):
        return Batch(tuple(first), {}, target)
    return Batch(tuple(inputs), {}, target)


def logits_of(output: Any) -> Tensor:
    return getattr(output, "logits", output)


def with_logits(output: Any, logits: Tensor) -> Any:
    """An output of the same kind, with these logits."""
    return logits if isinstance(output, Tensor) else type(output)(logits=logits)


def for_loss(output: Any, loss: Loss) -> Any:
    """PyTorch's own losses need the logits out of an output such as those of `transformers`."""
    is_torch = (getattr(loss, "__module__", None) or "").startswith("torch.")
    return logits_of(output) if is_torch else output
