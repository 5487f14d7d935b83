"""The remedies for a user's PyTorch module: when each applies, and which strengths to try."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fitdoctor.backends.space import (
    CLIPPING,
    DECOUPLED,
    Implementation,
    Races,
    SearchSpace,
    decays,
    rounded,
    strengths,
)
from fitdoctor.backends.torch.allowance import Allowance
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.traits import Traits
from fitdoctor.core.settings import Change

LONGEST = 2  # times the user's epochs
FASTER = 3  # times their learning rate


@dataclass(frozen=True, kw_only=True)
class RemedySpace(SearchSpace[ModuleSettings]):
    """What the remedies need to know."""

    traits: Traits
    sizes: dict[str, list[object]]  # values to try for the factory's arguments
    allowance: Allowance = field(default_factory=Allowance)

    def decay(self, settings: ModuleSettings, shrink: float) -> float:
        """The decay that alone would shrink weights by exp(-shrink)."""
        travel = settings.learning_rate * settings.steps(self.rows)
        travel /= 1 if settings.schedule == "constant" else 2
        return rounded(min(shrink / travel, 0.2 / settings.learning_rate))

    def alterations(self) -> list[Change]:
        """Ways to augment the input, the likeliest to help first."""
        # Columns that had to be standardised have no common size for noise.
        std, side = self.traits.std * (not self.baseline.scale_inputs), self.traits.image_side
        noise = [{"noise": rounded(0.3 * std)}] * bool(std)
        moves: list[Change] = [{"shift": max(1, side // 16)}, {"erase": 0.5}, {"flip": True}]
        return moves * bool(side) + noise


def _rate(space: RemedySpace, factor: float) -> Races:
    return [[{"learning_rate": rounded(factor * space.baseline.learning_rate)}]]


def _fewer_epochs(space: RemedySpace) -> Races:
    """A half, a quarter, an eighth: too coarse a choice to fit the luck of the scored rows."""
    halvings = max(1, math.floor(-math.log2(max(space.symptoms.best_share, 1 / 32))))
    return [[{"epochs": math.ceil(space.baseline.epochs / 2**halvings)}]]


def _dropout(space: RemedySpace) -> Races:
    own, usual = space.traits.dropout, (0.2,) if space.traits.is_pretrained else (0.5, 0.2)
    others: list[Change] = [{"dropout": rate} for rate in usual if rate != own]
    return [others, [{"dropout": 0.0}]] if own else [others]


def _augmentation(space: RemedySpace) -> Races:
    gentler = [{"noise": rounded(0.1 * space.traits.std)}] * (not space.traits.image_side)
    return [[*changes, *gentler]] if (changes := space.alterations()) else []


def _unless(trait: str, reason: str) -> Callable[[RemedySpace], str | None]:
    return lambda space: None if getattr(space.traits, trait) else reason


def _set(**change: object) -> Callable[[RemedySpace], Races]:
    return lambda space: [[change]]


def _stops_by_epochs(space: RemedySpace) -> bool:
    traits = space.traits
    return traits.is_script or traits.is_pretrained or space.baseline.schedule != "constant"


def _always(space: RemedySpace) -> bool:
    return True


def _after(cause: str) -> Callable[[RemedySpace], bool]:
    return lambda space: cause in space.causes


def _fine_tunes(space: RemedySpace) -> bool:
    return space.traits.trains_pretrained


# A report names a remedy only where its condition holds. Each `s` is the search space.
REMEDIES: dict[Implementation, Callable[[RemedySpace], bool]] = {
    Implementation(
        "capacity",
        lambda s: [[{name: value} for value in values] for name, values in s.sizes.items()],
        lambda s: None if s.sizes else "No argument of the factory was named with capacity=.",
    ): lambda s: not s.traits.is_script,
    Implementation(
        "longer-training",
        lambda s: [[{"epochs": LONGEST * s.baseline.epochs}]],
        detail="Nothing but the number of epochs is changed.",
    ): _always,
    Implementation("higher-rate", lambda s: _rate(s, FASTER)): _always,
    Implementation("lower-rate", lambda s: _rate(s, 1 / FASTER)): _fine_tunes,
    Implementation("freezing", lambda s: [[{"frozen_share": x} for x in (0.5, 1.0)]]): _fine_tunes,
    Implementation(
        "decay-to-pretrained",
        lambda s: [[{"anchor_decay": s.decay(s.baseline, shrink)} for shrink in (1, 4)]],
    ): _fine_tunes,
    Implementation("weight-decay", lambda s: decays(s, 1, 0.1, 4), detail=DECOUPLED): _always,
    Implementation("fewer-epochs", _fewer_epochs): _stops_by_epochs,
    Implementation("early-stopping", _set(early_stopping=True)): lambda s: not _stops_by_epochs(s),
    Implementation(
        "dropout",
        _dropout,
        lambda s: "It has no hidden layer to put it in." if s.traits.dropout is None else None,
    ): _always,
    Implementation(
        "augmentation",
        _augmentation,
        lambda s: None if s.alterations() else "No input is made of real numbers of a like size.",
        "Images are shifted, mirrored or partly blanked, and any input may get noise.",
    ): _always,
    Implementation("weight-averaging", _set(average=0.5)): _always,
    Implementation(
        "label-smoothing",
        _set(smoothing=0.1),
        _unless("has_logits", "The loss is not a cross-entropy over classes."),
    ): _always,
    Implementation(
        "mixup",
        _set(mixup=0.4),
        _unless("blendable", "It takes one input of real numbers, and a loss outside the model."),
    ): _always,
    Implementation(
        "l1",
        lambda s: strengths("l1", s, 0.01 / s.rows**0.5),
        _unless("takes_l1", "The proximal step needs SGD, Adam, AdamW, RMSprop or Adagrad."),
    ): _always,
    Implementation(
        "cleaning",
        _set(clean=0.1),
        _unless("has_labels", "The loss is not one of a single class or number for each row."),
    ): lambda s: not s.traits.picks_rows,
    Implementation("class-balance", _set(balance=True)): lambda s: s.traits.has_rare_class,
    Implementation("clear-gradients", _set(clear_gradients=True)): _after("gradients-not-cleared"),
    Implementation("missing-weights", _set(all_weights=True)): _after("not-in-optimizer"),
    Implementation("unfreezing", _set(unfreeze=True, all_weights=True)): _after("frozen-random"),
    Implementation(
        "schedule", lambda s: [[{"schedule": x}] for x in ("yours, once an epoch", "cosine")]
    ): _after("rate-collapsed"),
    Implementation("shuffling", _set(shuffle=True)): lambda s: not s.baseline.shuffle,
    Implementation("standardise-inputs", _set(scale_inputs=True)): (
        lambda s: s.traits.unscaled_inputs and not s.traits.trains_pretrained
    ),
    Implementation("standardise-targets", _set(scale_targets=True)): (
        lambda s: s.traits.unscaled_targets
    ),
    Implementation(
        "activation",
        lambda s: [[{"relu": True, "reinitialise": s.traits.can_reinitialise}]],
        _unless("squashes", "It has no sigmoid or tanh between its layers."),
    ): _always,
    Implementation(
        "initialisation",
        _set(reinitialise=True),
        _unless("can_reinitialise", "Its weights are loaded, or in layers of unknown kinds."),
    ): _always,
    CLIPPING: _always,
    Implementation(
        "normalisation",
        _set(normalise=True),
        _unless("can_normalise", "It has no hidden layer that batch normalisation can follow."),
    ): _always,
    Implementation(
        "learning-rate", lambda s: [], detail="Short trainings at several rates chose it."
    ): _always,
}
