"""Where in a user's module each remedy goes, found by running it on one batch."""

import copy
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils.parametrize import is_parametrized

from fitdoctor.backends.torch.batches import Batch, logits_of
from fitdoctor.backends.torch.plain import scale_logits

_WEIGHTED = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_SQUASHING = nn.Sigmoid, nn.Tanh, nn.Hardsigmoid, nn.Hardtanh, nn.Softsign


@dataclass(frozen=True)
class Structure:
    """Layers by name, in the order in which they run."""

    dropouts: dict[str, float]  # the dropout layers that it has, with their rates
    entries: list[str]  # layers whose input can be dropped out
    weighted: list[str]  # trainable linear and convolutional layers with a plain weight
    hidden: list[str]  # those of them that batch normalisation can follow
    squashing: list[str]  # sigmoids and their kin, between layers
    squashed: list[tuple[str, str]]  # layers between which `forward` calls such a function
    head: str | None  # the layer whose output is the logits
    activations: int  # numbers that the layers give for the batch
    convolves: bool
    calls: int  # of layers, in one pass
    order: list[str]  # all layers with weights
    has_frozen: bool


class _Call(NamedTuple):
    layer: nn.Module
    output: Tensor | None
    has_one_input: bool


def introspect(model: nn.Module, batch: Batch) -> Structure:
    """`model` is left in evaluation mode."""
    calls: list[_Call] = []
    squashed: list[tuple[nn.Module, nn.Module]] = []

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        if calls and inputs and _is_squashed(calls[-1], layer, inputs[0]):
            squashed.append((calls[-1].layer, layer))
        calls.append(_Call(layer, output if isinstance(output, Tensor) else None, len(inputs) == 1))

    leaves = [x for x in model.modules() if is_parametrized(x) or not any(x.children())]
    hooks = [layer.register_forward_hook(note) for layer in leaves]
    with torch.no_grad():
        output = copy.deepcopy(batch).through(model.eval())
    for hook in hooks:
        hook.remove()

    names = {layer: name for name, layer in model.named_modules()}
    learning = [at for at, call in enumerate(calls) if list(call.layer.parameters())]
    first, last = (learning[0], learning[-1]) if learning else (0, 0)

    def among(kinds: Any, start: int = 0, end: int | None = None) -> list[nn.Module]:
        layers = dict.fromkeys(call.layer for call in calls[start:end])
        return [layer for layer in layers if isinstance(layer, kinds)]

    def named(layers: list[nn.Module]) -> list[str]:
        return [names[layer] for layer in layers]

    trainable = [x for x in among(_WEIGHTED) if all(w.requires_grad for w in x.parameters())]
    # A weight-normed layer computes its weight, and the repairs would spoil the parts.
    weighted = [x for x in trainable if "weight" in x._parameters]
    early = [x for x in trainable[:-1] if x in weighted]
    outputs = [(call.layer, call.output) for call in calls if call.output is not None]
    flat = {layer for layer, values in outputs if values.ndim == 2}
    positional = {call.layer for call in calls if call.has_one_input}
    entries = among(nn.Linear, first + 1) or among(_WEIGHTED, first + 1)
    inner = set(among(_SQUASHING, 0, last)) - {*among(_SQUASHING, last), *among(nn.ReLU6)}
    head, times = named(among(nn.Linear, last)), Counter(call.layer for call in calls)
    return Structure(
        dropouts={name: x.p for x, name in names.items() if isinstance(x, _DropoutNd)},
        entries=named([layer for layer in entries if layer in positional]),
        weighted=named(weighted),
        hidden=named([x for x in early if x in flat or not isinstance(x, nn.Linear)]),
        squashing=[name for name, x in model.named_modules(remove_duplicate=False) if x in inner],
        squashed=[(names[a], names[b]) for a, b in squashed if times[a] == times[b] == 1],
        head=head[0] if head and _gives_logits(model, head[0], batch, output) else None,
        activations=sum(values.numel() for _, values in outputs),
        convolves=bool(among(nn.modules.conv._ConvNd)),
        calls=len(calls),
        order=named(list(dict.fromkeys(calls[at].layer for at in learning))),
        has_frozen=not all(weight.requires_grad for weight in model.parameters()),
    )


def _is_squashed(before: _Call, layer: nn.Module, values: Tensor) -> bool:
    """Whether the `values` that a layer gets are the sigmoid or the tanh of the call before."""
    is_pair = isinstance(before.layer, _WEIGHTED) and isinstance(layer, _WEIGHTED)
    if not is_pair or before.output is None:
        return False
    return torch.equal(before.output.sigmoid(), values) or torch.equal(before.output.tanh(), values)


def _gives_logits(model: nn.Module, head: str, batch: Batch, output: Any) -> bool:
    """Whether doubling the layer doubles the logits, and changes nothing else."""

    def logits(output: Any) -> Tensor:
        values = logits_of(output).cpu().double()
        return values if values.ndim == 1 or values.shape[1] == 1 else values - values[:, :1]

    scale_logits(model, head, 2)
    try:
        with torch.no_grad(), suppress(AttributeError, RuntimeError):
            doubled, wanted = logits(copy.deepcopy(batch).through(model)), 2 * logits(output)
            return bool((doubled - wanted).abs().max() <= 1e-3 * wanted.abs().max())
        return False
    finally:
        scale_logits(model, head, 0.5)
