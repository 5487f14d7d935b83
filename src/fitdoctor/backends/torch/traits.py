"""What a user's module and rows are like, as far as that decides which remedies apply."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fitdoctor.backends.torch.engine.order import SHUFFLED, RecordedOrder
from fitdoctor.backends.torch.penalties import proximal_l1
from fitdoctor.backends.torch.stacking import gradients, size_of
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.backends.torch.user_model import real_input

_LARGE, _SMALL = 20, 0.02  # root mean squares
_RARE = 0.25  # a class's rows, over those of the largest


@dataclass(frozen=True, kw_only=True)
class Traits:
    image_side: int  # 0 if the input is no image
    std: float  # of the input's numbers; 0 if it has none, as with tokens
    blendable: bool
    has_logits: bool  # one for each class
    has_labels: bool  # the loss is of a known kind, so that a target can be doubted
    has_rare_class: bool
    dropout: float | None  # the highest rate that it has; None if there is no place for any
    can_reinitialise: bool
    can_normalise: bool
    squashes: bool
    takes_l1: bool
    is_pretrained: bool  # most of its weights were loaded
    trains_pretrained: bool  # and some of those are not frozen
    is_adaptive: bool  # its optimiser scales each step, as Adam does
    unscaled_inputs: bool
    unscaled_targets: bool
    picks_rows: bool  # by their numbers, with a sampler
    is_script: bool  # its batches were recorded, so a row may be a view of another


def traits_of(trainer: ModuleTrainer) -> Traits:
    user, baseline, features = trainer.user, trainer.baseline, trainer.features
    structure, model = user.structure(baseline), user.model(baseline, 0)
    kind = trainer.objective.kind
    weights = model.named_parameters()
    loaded = [weight for name, weight in weights if name.rpartition(".")[0] in user.factory.loaded]
    is_pretrained = sum(map(torch.numel, loaded)) > size_of(model) / 2
    counts = np.bincount(trainer.data.y.astype(np.intp)) if trainer.data.classes else np.ones(1)
    batch, given = user.read(model, user.probe_rows), user.examples.read(user.probe_rows)
    is_plain = isinstance(given, tuple | list) and isinstance(given[0], Tensor)
    is_plain &= not user.owns_loss
    place = real_input(batch.inputs)
    with torch.no_grad():
        output = batch.through(model.eval())
    predicts_values = isinstance(output, Tensor) and isinstance(batch.target, Tensor)
    predicts_values = predicts_values and output.shape == batch.target.shape
    return Traits(
        image_side=min(features.image[1:]) if features and features.image else 0,
        std=features.std if features else 0.0,
        blendable=bool(features and features.is_alone) and not user.owns_loss,
        has_logits=kind == "classes",
        has_labels=kind != "loss",
        has_rare_class=bool(counts[counts > 0].min() < _RARE * counts.max()),
        dropout=max(structure.dropouts.values(), default=0.0 if structure.entries else None),
        can_reinitialise=bool(user.fresh_layers(baseline)),
        can_normalise=bool(structure.hidden) and baseline.batch_size > 1,
        squashes=bool(structure.squashing or structure.squashed),
        is_pretrained=is_pretrained,
        trains_pretrained=is_pretrained and any(weight.requires_grad for weight in loaded),
        is_adaptive="dampening" not in user.optimizer(model, baseline).defaults,
        unscaled_inputs=is_plain and place is not None and _is_unscaled(batch.inputs[place]),
        unscaled_targets=is_plain and predicts_values and _is_unscaled(batch.target),
        picks_rows=user.order is not SHUFFLED,
        is_script=isinstance(user.order, RecordedOrder),
        takes_l1=_takes_l1(trainer, model),  # last, since it takes a step
    )


def _is_unscaled(values: Tensor) -> bool:
    if not values.is_floating_point():
        return False
    size = float(values.cpu().double().square().mean(0).max().sqrt())
    return size > _LARGE or 0 < size < _SMALL


def _takes_l1(trainer: ModuleTrainer, model: nn.Module) -> bool:
    user = trainer.user
    if not user.factory.has_optimizer:
        return True
    optimizer = user.factory.optimizer(model)
    gradients(model, user.read(model, user.probe_rows[:2]), trainer.objective.loss)
    try:
        optimizer.step()
        proximal_l1(model, optimizer, 0.0)
    except (ValueError, TypeError, RuntimeError):
        return False
    return True
