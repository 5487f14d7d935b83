"""Scores the script's validation rows again on a copy: rescaled, or with other statistics."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.checks.training import Scale
from fitdoctor.torch.observing.evaluations import HeldOut, Stream
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.loss_calls import signature, total
from fitdoctor.torch.observing.operations import drops_out
from fitdoctor.torch.observing.replica import Replica, parts_of
from fitdoctor.torch.observing.rows import moved
from fitdoctor.torch.probing import model_state_kept

_MOST_ROWS, _MOST_BATCHES = 512, 16
_NORMS = nn.modules.batchnorm._BatchNorm


class _RandomLayers(TorchFunctionMode):
    """Sees dropout however it is spelled."""

    has_dropout = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        self.has_dropout |= drops_out(func, options)
        return func(*args, **options)


def active_in(fit: FitRecord, replica: Replica, stream: Stream) -> str:
    """What works in validation as it does in training."""
    parts = parts_of(fit.modules)
    training = [part for part, mode in zip(parts, stream.modes, strict=False) if mode]
    if any(isinstance(part, _NORMS) and part.track_running_stats for part in training):
        return _named(any(map(_drops, training)), normalisation=True)
    if stream.has_dropout or any(map(_drops, training)):
        return "dropout"
    _set_modes(replica, stream.modes)
    with model_state_kept(replica.whole), torch.no_grad(), _RandomLayers() as seen:
        replica.predict(fit.samples[0], stream.sample[0].arguments)
    return _named(seen.has_dropout, normalisation=False)


def idle_in(fit: FitRecord) -> str:
    """What a model that is left in evaluation mode goes without. Modes of parts are on purpose."""
    first, later = fit.first_modes, fit.later_modes
    if not later or any(any(modes) for modes in later) or not fit.modules:
        return ""
    parts = parts_of(fit.modules)
    norms = [p for p in parts if isinstance(p, _NORMS) and p.affine and p.weight.requires_grad]
    # A loaded model may be tuned in evaluation mode on purpose, to keep its statistics.
    if not any(first):
        norms = [norm for norm in norms if norm.num_batches_tracked == 0]
        if not all(weight.requires_grad for weight in fit.weights):
            return _named(dropout=False, normalisation=bool(norms))
    return _named(any(map(_drops, parts)), bool(norms))


def _named(dropout: bool, normalisation: bool) -> str:
    return " and ".join(["dropout"] * dropout + ["batch normalisation"] * normalisation)


def rescaled(
    fit: FitRecord, replica: Replica, stream: Stream, old: Scale, new: Scale
) -> tuple[float, float] | None:
    def change(held: HeldOut) -> Any:
        inputs = fit.input_in(held.arguments)
        return tree_map_only(
            Tensor, lambda t: moved(t, old, new) if id(t) == id(inputs) else t, held.arguments
        )

    return _both(_loss(fit, replica, stream), _loss(fit, replica, stream, change))


def refreshed(fit: FitRecord, replica: Replica, stream: Stream) -> tuple[float, float] | None:
    norms = [p for p in replica.parts() if isinstance(p, _NORMS) and p.track_running_stats]
    if not norms:
        return None
    before = _loss(fit, replica, stream)
    with model_state_kept(replica.whole), torch.no_grad():
        _set_modes(replica, stream.modes)
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum, norm.training = None, True
        for step in fit.samples[:: len(fit.samples) // _MOST_BATCHES + 1]:
            replica.run(step)
        return _both(before, _loss(fit, replica, stream))


def _both(before: float | None, after: float | None) -> tuple[float, float] | None:
    if before is None or after is None or not math.isfinite(before + after):
        return None
    return before, after


def _loss(
    fit: FitRecord,
    replica: Replica,
    stream: Stream,
    arguments: Callable[[HeldOut], Any] = lambda held: held.arguments,
) -> float | None:
    if not (scorer := fit.scorer):
        return None
    losses, rows = 0.0, 0
    with model_state_kept(replica.whole), torch.no_grad():
        _set_modes(replica, stream.modes)
        seed_everything(0)
        for held in stream.sample[:_MOST_BATCHES]:
            returned, calls = replica.predict(scorer.step, arguments(held))
            output, inputs = scorer.output_in(returned), fit.input_in(held.arguments)
            if calls and signature(calls) == scorer.step.signature:
                loss: float | None = total(calls)
            else:
                loss = None if output is None else scorer.loss(output, held.target)
            if loss is None or inputs is None:
                return None
            losses, rows = losses + loss * len(inputs), rows + len(inputs)
            if rows >= _MOST_ROWS:
                break
    return losses / rows if rows else None


def _set_modes(replica: Replica, modes: list[bool]) -> None:
    for part, mode in zip(replica.parts(), modes, strict=False):
        part.training = mode


def _drops(part: nn.Module) -> bool:
    if isinstance(part, nn.modules.dropout._DropoutNd):
        return part.p > 0
    if isinstance(part, nn.RNNBase):
        return part.dropout > 0 and part.num_layers > 1
    return isinstance(part, nn.MultiheadAttention) and part.dropout > 0
