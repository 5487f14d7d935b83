"""Whether a user's module is a plain multilayer perceptron, which the fused kernel can train."""

import copy
import re
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fitdoctor.backends.torch import stacking
from fitdoctor.backends.torch.batches import Batch, Loss, tensor_leaves
from fitdoctor.backends.torch.engine.fused import Perceptron, train_fused
from fitdoctor.backends.torch.engine.plan import Strengths, TrainingPlan, UpdateRule
from fitdoctor.core.recipe import Activation

_MOST_WEIGHTS = 1_000_000  # a larger network leaves the core's cache
_LETTERS = {"linear": "L", "dropout": "D", "log_softmax": "S"}
_LETTERS |= dict.fromkeys(get_args(Activation), "A")
_LETTERS |= dict.fromkeys(["flatten", "view", "reshape", "squeeze", "contiguous", "float"], "R")
# Linear layers with an activation and perhaps dropout between them, and reshaping at either end.
_CHAIN = re.compile("R*L(AD?L)*S?R*")
_HARMLESS = {"size", "dim", "numel", "len", "get"}  # they read no values


class _Operation(NamedTuple):
    name: str
    tensors: list[Tensor]
    kwargs: dict[str, Any]
    result: Any


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "").strip("_")
        tensors = tensor_leaves((args, kwargs))
        if isinstance(result, Tensor) or (tensors and name not in _HARMLESS):
            self.operations.append(_Operation(name, tensors, kwargs or {}, result))
        return result


def as_perceptron(
    make: Callable[[], nn.Module],
    batch: Batch,
    loss: Loss,
    classifies: bool,
    rules: dict[str, UpdateRule],
) -> Perceptron | None:
    """Only if its operations say so, and a trial step on the kernel gives PyTorch's gradients."""
    model, inputs = make().train(), batch.input_tensors
    weights = dict(model.named_parameters())
    kinds = {(each.dtype, each.device.type) for each in [*inputs, *weights.values()]}
    is_light = stacking.size_of(model) <= _MOST_WEIGHTS and not list(model.buffers())
    if not is_light or kinds != {(torch.float32, "cpu")} or weights.keys() != rules.keys():
        return None
    if len(inputs) != 1 or not (chain := _chain(model, copy.deepcopy(batch))):
        return None
    names = {id(weight): name for name, weight in weights.items()}
    used = [[names.get(id(t), "") for t in op.tensors[1:]] for op in chain if op.name == "linear"]
    layers = [parts[0].rpartition(".")[0] for parts in used]
    if sorted(name for parts in used for name in parts) != sorted(weights):
        return None
    are_linear = all(isinstance(model.get_submodule(layer), nn.Linear) for layer in layers)
    if not are_linear or any(len(parts) != 2 for parts in used):
        return None
    activations: list[Any] = [op.name for op in chain if _LETTERS[op.name] == "A"] or ["relu"]
    weight_rule, bias_rule = (rules[name] for name in used[0])
    is_alike = all([rules[name] for name in parts] == [weight_rule, bias_rule] for parts in used)
    is_alike &= bias_rule._replace(l2=weight_rule.l2, decay=weight_rule.decay) == weight_rule
    if not is_alike or (weight_rule.rate_ratio, weight_rule.eps) != (1, 1e-8):
        return None
    if len({*activations}) > 1 or (dropouts := _dropouts(model, chain)) is None:
        return None
    network = Perceptron(layers, activations[0], dropouts, classifies, weight_rule, bias_rule)
    return network if _reproduces(make, batch, loss, network) else None


def _chain(model: nn.Module, batch: Batch) -> list[_Operation]:
    """Empty unless each operation is a known one, and takes the result of the one before."""
    before, [current] = stacking.hidden_state(model), batch.input_tensors
    with _Tracer() as tracer:
        output = batch.through(model)
    for name, tensors, kwargs, result in tracer.operations:
        is_exact_gelu = name == "gelu" and kwargs.get("approximate") != "tanh"
        if name not in _LETTERS or tensors[0] is not current or is_exact_gelu:
            return []
        if name == "linear" and current.ndim != 2:
            return []
        current = result
    letters = "".join(_LETTERS[operation.name] for operation in tracer.operations)
    is_plain = _CHAIN.fullmatch(letters) and stacking.hidden_state(model) == before
    return tracer.operations if is_plain and output is current else []


def _dropouts(model: nn.Module, chain: list[_Operation]) -> list[float | None] | None:
    """None where dropout is not all in layers, whose rate a remedy could set."""
    rates: list[float | None] = []
    for operation in chain:
        if _LETTERS[operation.name] == "A":
            rates.append(None)
        elif operation.name == "dropout":
            rates[-1] = operation.kwargs.get("p") if operation.kwargs.get("training") else 1.0
    own = {layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)}
    return rates if {*rates} - {None} == own and 1 not in own else None


def _reproduces(
    make: Callable[[], nn.Module], batch: Batch, loss: Loss, network: Perceptron
) -> bool:
    ours, theirs = make(), make()
    stacking.switch_off_dropout(theirs)
    plan = TrainingPlan(ours, iter([stacking.one_step(batch, rate=1)]), iter([1]), Strengths())
    descent = network._replace(weight_rule=stacking.PLAIN_DESCENT, bias_rule=stacking.PLAIN_DESCENT)
    train_fused(plan, descent, [0.0] * len(network.dropouts), len(batch.target))
    return stacking.has_descended(ours, theirs, stacking.gradients(theirs, batch, loss), 1e-4)
