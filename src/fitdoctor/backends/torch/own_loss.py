"""For a model that returns its own loss."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import register_pytree_node

from fitdoctor.backends.torch.batches import (
    TARGET_KEYS,
    Batch,
    Loss,
    as_batch,
    logits_of,
    tensor_leaves,
)
from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.core.errors import InputError

_NO_LOSS = (
    "Pass a loss, such as nn.CrossEntropyLoss(). Without one, the model must return its own loss "
    'as one number: alone, in a tuple, or under the name "loss".'
)
_USUAL = nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss(), nn.MSELoss()


class OwnLoss(NamedTuple):
    """Stands in for the model's output. Like one, it can be cut down to some of its rows."""

    value: Tensor
    rows: Tensor  # 0, 1, 2, ... while it is whole
    size: int
    batch: Batch
    model: Callable[..., Any]


class OwnLossBatch(Batch):
    """Its target is among its inputs."""

    def through(self, model: Callable[..., Any]) -> OwnLoss:
        whole, count = Batch(*self), len(self.target)
        return OwnLoss(loss_in(whole.through(model))[0], torch.arange(count), count, whole, model)


register_pytree_node(OwnLossBatch, lambda batch: ([*batch], None), lambda x, _: OwnLossBatch(*x))


def own_loss(output: OwnLoss, target: Any) -> Tensor:
    if output.rows.tolist() == list(range(output.size)):
        return output.value
    return loss_in(output.batch.through(output.model))[0]


def loss_in(output: Any) -> tuple[Tensor, str]:
    """The loss, and what to write after `output` to get it."""
    places: list[tuple[Any, str]] = [(output, ""), (getattr(output, "loss", None), ".loss")]
    if isinstance(output, Mapping):
        places.append((output.get("loss"), '["loss"]'))
    elif isinstance(output, tuple | list):
        places += [(part, f"[{index}]") for index, part in enumerate(output)]
    for value, path in places:
        if isinstance(value, Tensor) and not value.ndim:
            return value, path
    raise InputError(_NO_LOSS)


def with_targets(given: Any, model: nn.Module) -> OwnLossBatch:
    """The model gets the whole batch, and the target under the name that `forward` has for it."""
    names = list(inspect.signature(model.forward).parameters)
    name = next((key for key in TARGET_KEYS if key in names), None)
    parts = list(given) if isinstance(given, tuple | list) else [given]
    if len(parts) == 1 and isinstance(parts[0], Mapping):
        inputs, keywords = [], dict(parts[0])
        if len(names) == 1 and names[0] not in keywords and names != ["kwargs"]:
            inputs, keywords = [keywords], {}
        elif name and name not in keywords and (keys := keywords.keys() & {*TARGET_KEYS}):
            keywords[name] = keywords.pop(min(keys))
    elif name and len(parts) > 1:
        plain = as_batch(parts, model)
        inputs, keywords = list(plain.inputs), plain.keywords | {name: plain.target}
        if isinstance(parts[0], Mapping) and parts[0].keys() <= {*names}:
            inputs, keywords = [], {**parts[0], name: plain.target}
    else:
        inputs, keywords = parts, {}
    tensors = [tensor for tensor in tensor_leaves((inputs, keywords)) if tensor.ndim]
    return OwnLossBatch(tuple(inputs), keywords, tensors[-1])


def usual_loss(model: nn.Module, batches: list[Any]) -> Loss | None:
    """One of PyTorch's own, if on the model's logits it gives the model's loss in these batches."""

    def outputs(batch: Batch) -> Any:
        seed_everything(0)
        return copy.deepcopy(batch).through(model.train())

    try:
        own = [float(outputs(with_targets(given, model)).value) for given in batches]
    except TypeError as error:
        raise InputError(
            f"{_NO_LOSS} Given a batch with its targets, it failed: {error}"
        ) from error
    for loss in _USUAL:
        with suppress(Exception):  # Without its targets, a user's model may fail in any way.
            plain = [as_batch(given, model) for given in batches]
            pairs = [(logits_of(outputs(batch)), batch.target) for batch in plain]
            if not isinstance(loss, nn.CrossEntropyLoss) and any(
                a.shape != b.shape for a, b in pairs
            ):
                continue
            values = [float(loss(*pair)) for pair in pairs]
            if all(abs(a - b) <= 1e-6 * abs(b) for a, b in zip(values, own, strict=True)):
                return loss
    return None
