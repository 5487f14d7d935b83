"""The remedies for a user's PyTorch module: when each applies, and which strengths to try."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fitdoctor.core.recipe import Dose
from fitdoctor.core.regimen import Regimen
from fitdoctor.remedies.catalogue import (
    CLIPPING,
    DECOUPLED,
    EARLY_STOPPING,
    LEARNING_RATE,
    OwnPatient,
    Races,
    Remedy,
    decays,
    ladder,
    rounded,
)

_AUGMENTATIONS = "shift", "flip", "erase", "noise"
_REPAIRS = "relu", "reinitialise", "normalise", "clip"
LONGEST = 2  # times the user's epochs


@dataclass(frozen=True, kw_only=True)
class ModulePatient(OwnPatient):
    start: Regimen
    sizes: dict[str, list[Any]]  # values to try for the factory's arguments
    image_side: int  # 0 if the input is no image
    spread: float  # of the input's numbers; 0 if it has none, as with tokens
    blendable: bool
    has_logits: bool  # one for each class
    has_labels: bool  # the loss is of a known kind, so that a target can be doubted
    dropout: float | None  # the highest rate that it has; None if there is no place for any
    can_reinitialise: bool
    can_normalise: bool
    squashes: bool
    takes_l1: bool

    @property
    def remedies(self) -> Sequence[Remedy]:
        return _REMEDIES

    @property
    def steps(self) -> int:
        return self.start.epochs * math.ceil(self.rows / self.start.batch_size)

    def openers(self, gains: Sequence[tuple[Dose, float]]) -> list[Dose]:
        """A schedule that settles, with light, medium and strong regularisation."""
        start = self.start

        def best_of(names: Sequence[str]) -> Dose:
            return next((d for d, gain in gains if gain > 0 and next(iter(d)) in names), {})

        base: Dose = {"schedule": "cosine", "epochs": LONGEST * start.epochs}
        base |= best_of(list(self.sizes))
        rate = rounded(3 * start.learning_rate)
        if self.troubled:
            base |= best_of(_REPAIRS)
            rate = best_of(["learning_rate"]).get("learning_rate", start.learning_rate)
        base["learning_rate"] = rate

        def regularised(level: float) -> Dose:
            # The cosine schedule's mean rate is half its peak.
            dose: Dose = {"weight_decay": rounded(level / (rate / 2 * LONGEST * self.steps))}
            if self.dropout is not None:
                dose["dropout"] = rounded(0.2 * level)
            return base | dose

        varied = [dose for name in _AUGMENTATIONS if (dose := best_of([name]))]
        altered = {name: value for dose in varied for name, value in dose.items()}
        usual = _augmentation(self)[0][0] if self.spread else {}
        openers = [regularised(1) | usual, regularised(2) | altered, regularised(0.5) | altered]
        if self.troubled:
            repairs = {"relu": self.squashes, "reinitialise": self.can_reinitialise, "clip": 1.0}
            openers = [base, base | repairs, base | repairs | {"normalise": self.can_normalise}]
        return openers

    def moves(self, leader: Regimen) -> list[Dose]:
        moves: list[Dose] = [{"learning_rate": rounded(leader.learning_rate * 2.5)}]
        moves.append(
            {"weight_decay": rounded(4 * leader.weight_decay) or _decay(self)[0][0]["weight_decay"]}
        )
        if self.spread:
            for dose in _augmentation(self)[0]:
                [(name, value)] = dose.items()
                moves.append({name: type(value)() if getattr(leader, name) else value})
        return moves


def _capacity(patient: ModulePatient) -> Races:
    start = patient.start
    longer = {"epochs": LONGEST * start.epochs, "learning_rate": rounded(3 * start.learning_rate)}
    sized = [[{name: value} for value in values] for name, values in patient.sizes.items()]
    return [*sized, [longer]]


def _decay(patient: ModulePatient) -> Races:
    return decays(patient, patient.steps, 2, 8)


def _dropout(patient: ModulePatient) -> Races:
    rates = [[{"dropout": rate} for rate in (0.5, 0.2) if rate != patient.dropout]]
    return rates + [[{"dropout": 0.0}]] * bool(patient.dropout)


def _augmentation(patient: ModulePatient) -> Races:
    noise = [{"noise": rounded(size * patient.spread)} for size in (0.3, 0.1)]
    if not patient.image_side:
        return [noise]
    return [[{"shift": max(1, patient.image_side // 16)}, {"flip": True}, {"erase": 0.5}, noise[0]]]


def _unless(fact: str, reason: str) -> Any:
    return lambda patient: None if getattr(patient, fact) else reason


_REMEDIES = (
    Remedy("capacity", _capacity, detail="To try other sizes, name the factory's arguments."),
    Remedy("weight-decay", _decay, detail=DECOUPLED),
    EARLY_STOPPING,
    Remedy(
        "dropout",
        _dropout,
        lambda p: "The model has no hidden layer to put it in." if p.dropout is None else None,
    ),
    Remedy(
        "augmentation",
        _augmentation,
        _unless("spread", "No input is made of real numbers that vary."),
        "Images are shifted, mirrored or partly blanked, and any input may get noise.",
    ),
    Remedy("weight-averaging", lambda p: [[{"average": 0.5}]]),
    Remedy(
        "label-smoothing",
        lambda p: [[{"smoothing": 0.1}]],
        _unless("has_logits", "The loss is not a cross-entropy over classes."),
    ),
    Remedy(
        "mixup",
        lambda p: [[{"mixup": 0.4}]],
        _unless("blendable", "The input is not one tensor of real numbers."),
    ),
    Remedy(
        "l1",
        lambda p: ladder("l1", p, 0.01 / p.rows**0.5),
        _unless("takes_l1", "The proximal step needs SGD, Adam, AdamW, RMSprop or Adagrad."),
    ),
    Remedy(
        "cleaning",
        lambda p: [[{"clean": 0.1}]],
        _unless("has_labels", "The loss is not one of a single class or number for each row."),
    ),
    Remedy(
        "initialisation",
        lambda p: [[{"reinitialise": True}]],
        _unless("can_reinitialise", "Its weights are loaded, or in layers of unknown kinds."),
    ),
    Remedy(
        "activation",
        lambda p: [[{"relu": True, "reinitialise": p.can_reinitialise}]],
        _unless("squashes", "It has no sigmoid or tanh layer between other layers."),
    ),
    Remedy(
        "normalisation",
        lambda p: [[{"normalise": True}]],
        _unless("can_normalise", "It has no hidden layer that batch normalisation can follow."),
    ),
    CLIPPING,
    LEARNING_RATE,
)
