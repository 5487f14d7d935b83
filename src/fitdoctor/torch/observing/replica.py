"""A copy of the user's models, on which recorded steps are run again."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.checks.places import Place
from fitdoctor.torch.observing.loss_calls import LossCall, LossSpy, total
from fitdoctor.torch.observing.operations import DATA, Node, Slot, results_of
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.observing.tensors import tensors_in

Values = dict[Slot, Tensor]


class Replayed(NamedTuple):
    loss: Tensor  # that the script calls `backward` on
    value: float  # as the curves count it
    output: Tensor
    calls: list[LossCall]

    @property
    def prediction(self) -> Tensor:
        return self.calls[0].prediction if self.calls else self.output


def joined_model(modules: list[nn.Module], weights: Iterable[Tensor]) -> nn.Module:
    """One module with every layer, those that a plain list hides included, to name them."""
    name = type(modules[0]).__name__ if len(modules) == 1 else "model"
    whole = type(name, (nn.Module,), {})()  # A report names a model after its class.
    if len(modules) == 1:
        whole._modules.update(modules[0]._modules)
        whole._parameters.update(modules[0]._parameters)
    else:
        kinds = [type(module).__name__ for module in modules]
        for at, (kind, module) in enumerate(zip(kinds, modules, strict=True)):
            whole._modules[f"{kind} {at + 1}" if kinds.count(kind) > 1 else kind] = module
    known = {*whole.modules(), *modules}
    for at, module in enumerate(modules):
        for path, part in _unlisted(module, str(at) if len(modules) > 1 else "", known):
            whole._modules[path.replace(".", "/")] = part  # A module's name cannot hold a dot.
    named = set(map(id, whole.parameters()))
    for at, weight in enumerate(w for w in weights if id(w) not in named):
        whole._modules[f"weights {at + 1}"] = part = nn.Module()
        part._parameters["weight"] = weight  # type: ignore[assignment]
    return whole


def _unlisted(
    module: nn.Module, path: str, known: set[nn.Module]
) -> Iterator[tuple[str, nn.Module]]:
    """The layers in plain lists and dicts at any depth, with their paths. They join `known`."""
    for prefix, owner in module.named_modules(prefix=path):
        for name, value in vars(owner).items():
            if name.startswith("_") or not isinstance(value, list | tuple | dict):
                continue
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(part, nn.Module) and part not in known:
                    known.update(part.modules())
                    found = f"{prefix}.{name}[{key!r}]".lstrip(".")
                    yield found, part
                    yield from _unlisted(part, found, known)


class Replica:
    """Without `own_memory` it reads the user's weights in place, and must not be trained."""

    def __init__(self, modules: list[nn.Module], weights: list[Tensor], own_memory: bool) -> None:
        original = joined_model(modules, weights)
        self.copies: dict[int, Any] = {}
        for weight in original.parameters():
            values = weight.detach().clone() if own_memory else weight.detach()
            self.copies[id(weight)] = nn.Parameter(values, weight.requires_grad)
        for module in [*modules, *original.modules()]:
            for tensor in tensors_in([v for k, v in vars(module).items() if k[:1] != "_"]):
                self.copies.setdefault(id(tensor), tensor.detach())  # a graph cannot be copied
            if getattr(module, "max_norm", None):  # it rescales its rows as it reads them
                self.copies[id(module.weight)].data = module.weight.detach().clone()  # type: ignore[operator]
        self.modules = [copy.deepcopy(module, self.copies) for module in modules]
        self.whole = joined_model(self.modules, [self.copies[id(weight)] for weight in weights])
        self.place: Place | None = None  # of the node that is running

    def parts(self) -> list[nn.Module]:
        return parts_of(self.modules)

    def clone(self) -> "Replica":
        """With weights of its own."""
        other, memo = copy.copy(self), dict[int, Any]()
        other.modules, other.whole = copy.deepcopy((self.modules, self.whole), memo)
        other.copies = {key: memo.get(id(part), part) for key, part in self.copies.items()}
        return other

    def run(self, step: Step) -> Replayed:
        values = data_of(step)
        with LossSpy() as spy:
            self.execute(step.nodes, values)
        loss = values[step.loss].mean()
        value = total(spy.calls) if step.signature else loss.item()
        return Replayed(loss, value, values[step.output], spy.calls)

    def predict(self, step: Step, arguments: tuple[Any, Any]) -> tuple[Any, list[LossCall]]:
        """What the model returns for another batch, and the losses that it computes itself."""
        with LossSpy() as spy:
            return predict(step, arguments, self.copy_of), spy.calls

    def execute(self, nodes: Mapping[int, Node], values: Values) -> None:
        for index, node in nodes.items():
            self.place = node.place
            execute({index: node}, values, self.copy_of)

    def copy_of(self, original: Any) -> Any:
        """A module that was not copied is an error, since an experiment must not touch it."""
        if isinstance(original, Tensor):
            return self.copies.get(id(original), original.detach())
        return self.copies[id(original)] if isinstance(original, nn.Module) else original


def parts_of(modules: list[nn.Module]) -> list[nn.Module]:
    return [part for module in modules for part in module.modules()]


def data_of(step: Step) -> Values:
    """Copies, since a step may change its data in place."""
    return {Slot(DATA, at): tensor.clone() for at, tensor in step.data.items()}


def execute(
    nodes: Mapping[int, Node], values: Values, copy_of: Callable[[Any], Any] = lambda same: same
) -> Any:
    """Adds the results to `values`, and returns the last."""

    def filled(part: Slot | Tensor) -> Any:
        return values[part] if isinstance(part, Slot) else copy_of(part)

    result = None
    for index, node in nodes.items():
        args, kwargs = tree_map_only((Slot, Tensor), filled, node.arguments)
        with torch.set_grad_enabled(node.has_grad and torch.is_grad_enabled()):
            result = copy_of(node.call)(*args, **kwargs)
        values.update({Slot(index, at): t for at, t in enumerate(results_of(args, result))})
    return result


def predict(
    step: Step, arguments: tuple[Any, Any], copy_of: Callable[[Any], Any] = lambda same: same
) -> Any:
    nodes, values = {at: node.evaluating() for at, node in step.model_nodes.items()}, data_of(step)
    entry = nodes[step.entry]
    if entry.is_module:
        fresh = tree_map_only(Tensor, torch.clone, arguments)
        nodes[step.entry] = entry._replace(arguments=fresh)
    else:
        values |= zip(entry.data_slots, arguments[0], strict=True)
    return execute(nodes, values, copy_of)
