"""Computes a frozen body's features once, where they are the same in every pass."""

import copy
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from fitdoctor.backends.torch.batches import Batch, logits_of, tensor_leaves
from fitdoctor.backends.torch.objective import FAILURES
from fitdoctor.backends.torch.user_model import UserModel, row_bytes
from fitdoctor.core.pausing import pause

_FEWEST_WEIGHTS, _MOST_BYTES = 20_000, 1_000_000_000


class _Output(NamedTuple):
    tensors: list[Tensor]  # rows first
    shape: Any


class FrozenFeatures(NamedTuple):
    """The last frozen part gives its stored outputs, and those before it only zeros."""

    outputs: dict[str, _Output]  # by part, in the order in which they run
    rows: dict[int, int]  # by the hash of a row's inputs

    def covers(self, layer: str) -> bool:
        return any(f"{layer}.".startswith(f"{part}.") for part in self.outputs)

    def attach(self, model: nn.Module) -> None:
        """Rows that were not stored, such as augmented ones, still go through the body."""
        found: list[int] = []

        def look_up(_: nn.Module, args: Any, kwargs: Any) -> None:
            found[:] = [self.rows.get(key, -1) for key in _keys((args, kwargs))]

        def forward(name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
            if min(found, default=-1) < 0:
                return original(*args, **kwargs)
            tensors, shape = self.outputs[name]
            if name == next(reversed(self.outputs)):
                return tree_unflatten([t[found] for t in tensors], shape)
            return tree_unflatten([t.new_zeros(len(found), *t.shape[1:]) for t in tensors], shape)

        model.register_forward_pre_hook(look_up, with_kwargs=True)
        for name in self.outputs:
            part = model.get_submodule(name)
            part.forward = partial(forward, name, part.forward)


def frozen_features(user: UserModel, model: nn.Module, other: nn.Module) -> FrozenFeatures | None:
    """Of `model`, if they give `other`, from another seed, the outputs that it trains on."""
    names, sets = _frozen_parts(model), user.row_sets
    layers = [layer for name in names for layer in model.get_submodule(name).modules()]
    weights = [w for x in layers if not isinstance(x, nn.Embedding) for w in x.parameters(False)]
    if sum(map(torch.numel, weights)) < _FEWEST_WEIGHTS or any(s.tensors is None for s in sets):
        return None
    with suppress(*FAILURES), torch.no_grad():
        count, probe = sum(each.count for each in sets), user.read(model, user.probe_rows)
        trial = _computed(model, names, [probe])
        last = [*trial.outputs.values()][-1].tensors
        is_light = count * sum(each[0].nbytes for each in last) <= _MOST_BYTES
        if is_light and _is_same(trial, other, user.read(model, user.probe_rows[::2])):
            chunks = [chunk for rows in user.row_numbers for chunk in user.chunks(rows)]
            return _computed(model, names, (user.read(model, chunk) for chunk in chunks))
    return None


def _frozen_parts(module: nn.Module, name: str = "") -> list[str]:
    """The largest ones."""
    weights = list(module.parameters())
    is_called = not isinstance(module, nn.ModuleList | nn.ModuleDict)
    if is_called and weights and not any(weight.requires_grad for weight in weights):
        return [name]
    children = module.named_children()
    return [x for key, child in children for x in _frozen_parts(child, f"{name}.{key}".lstrip("."))]


def _keys(inputs: Any) -> list[int]:
    tensors = [tensor for tensor in tensor_leaves(inputs) if tensor.ndim]
    return [hash(row.tobytes()) for row in row_bytes(tensors, len(tensors[0]))]


def _computed(model: nn.Module, names: list[str], batches: Any) -> FrozenFeatures:
    seen: dict[str, _Output] = {}
    keys, stored = list[int](), []

    def note(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        tensors, shape = tree_flatten(output)
        seen[name] = _Output([tensor.clone() for tensor in tensors], shape)

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(
                model.get_submodule(name).register_forward_hook(partial(note, name))
            )
        for batch in batches:
            pause()
            keys += _keys(batch.input_tensors)
            copy.deepcopy(batch).through(model.eval())
            last = next(reversed(seen))
            stored.append(seen[last].tensors)
    outputs = {k: v._replace(tensors=[t[:0].clone() for t in v.tensors]) for k, v in seen.items()}
    outputs[last] = seen[last]._replace(tensors=list(map(torch.cat, zip(*stored, strict=True))))
    return FrozenFeatures(outputs, {key: row for row, key in enumerate(keys)})


def _is_same(features: FrozenFeatures, model: nn.Module, batch: Batch) -> bool:
    """Not if the body drops out, uses the batch's statistics, or follows a layer that trains."""
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(0.05 * torch.randn_like(weight))  # An adapter may begin at zero.

    def output() -> Tensor:
        torch.manual_seed(0)
        return logits_of(copy.deepcopy(batch).through(model.train()))

    wanted = output()
    features.attach(model)
    return bool((output() - wanted).abs().max() <= 1e-4 * wanted.abs().max())
