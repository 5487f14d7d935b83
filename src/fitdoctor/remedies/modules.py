"""The remedies for a user's PyTorch module: when each applies, and which strengths to try."""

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
    mixture,
    rounded,
)

_AUGMENTATIONS = "shift", "flip", "erase", "noise"
_REPAIRS = "relu", "reinitialise", "normalise", "clip"
LONGEST = 2  # times the user's epochs
_FASTER = 3  # times their learning rate
_HARM = 0.08  # a loss of this share alone keeps a remedy out of the first mixtures
_HEALTHY_GAP = 2.5  # validation over training error, about where the best recipes lie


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
        return REMEDIES

    def why_not(self, remedy: Remedy) -> str | None:
        if self.stalled and not remedy.repairs:
            return "The start does not learn at all, so only repairs can be measured on it."
        return super().why_not(remedy)

    def openers(self, gains: Sequence[tuple[Dose, float]]) -> list[Dose]:
        """A longer schedule that settles, with medium, strong and light regularisation."""

        def best_of(*names: str) -> Dose:
            return next((d for d, gain in gains if gain > 0 and next(iter(d)) in names), {})

        def harms(name: str) -> bool:
            return max((gain for dose, gain in gains if name in dose), default=0) < -_HARM

        start = self.start
        base: Dose = {"schedule": "cosine", "epochs": LONGEST * start.epochs}
        base |= best_of(*self.sizes)
        if self.stalled:
            cures = {"relu": self.squashes, "reinitialise": self.can_reinitialise, "clip": 1.0}
            rate = best_of("learning_rate")
            return [base | best_of(*_REPAIRS, "learning_rate"), base | cures | rate]
        base |= best_of(*_REPAIRS)
        if not harms("epochs"):
            base["learning_rate"] = rounded(_FASTER * start.learning_rate)

        def regularised(shrink: float, dropout: float, mixup: float, *varied: Dose) -> Dose:
            dose = base | {"weight_decay": self._decay(start.dosed(base), shrink)}
            dose |= {} if self.dropout is None else {"dropout": dropout}
            dose |= {"mixup": mixup} if self.blendable else {}
            return dose | mixture(list(varied), shared=False)

        usual = [dose for dose in self.alterations()[:2] if not harms(next(iter(dose)))]
        own = self.dropout or 0.0
        if self.image_side:
            medium = regularised(1.5, max(own, 0.2), 0, *usual[:1])
            strong = regularised(2, max(own, 0.2), 0.3, *usual)
        else:  # Noise does less than moving a picture, so mixup does more.
            medium = regularised(1.5, max(own, 0.2), 0.4, *usual)
            strong = regularised(2, max(own, 0.3), 1.0, *[{"noise": 2 * d["noise"]} for d in usual])
        shrink, dropout = 0 if harms("weight_decay") else 0.3, own if harms("dropout") else 0.1
        return [medium, strong, regularised(shrink, dropout, 0, *map(best_of, _AUGMENTATIONS))]

    def moves(self, leader: Regimen, gap: float) -> list[Dose]:
        """More regularisation while it still learns its rows by heart, and else less."""
        rate, decay, dropout = leader.learning_rate, leader.weight_decay, leader.dropout or 0.0
        # Decay acts through the rate, and is to stay as strong.
        moves: list[Dose] = [
            {"learning_rate": rounded(rate * factor), "weight_decay": rounded(decay / factor)}
            for factor in (2.5, 0.4)
        ]
        altered = {name: value for dose in self.alterations() for name, value in dose.items()}
        if gap > _HEALTHY_GAP:
            moves.append({"weight_decay": rounded(3 * decay) or self._decay(leader, 1)})
            moves += [{"dropout": rounded(min(dropout + 0.2, 0.7))}] * (self.dropout is not None)
            moves += [{"mixup": min(2 * leader.mixup, 2.0) or 0.4}] * self.blendable
            moves += [{k: v} for k, v in altered.items() if not getattr(leader, k)][:2]
        else:
            moves += [{"weight_decay": rounded(decay / 4)}]
            moves += [{"dropout": rounded(dropout / 3)}] * bool(dropout)
            moves += [{name: type(getattr(leader, name))()} for name in ("mixup", *altered)]
        return [move for move in moves if leader.dosed(move) != leader]

    def _decay(self, regimen: Regimen, shrink: float) -> float:
        """The decay that alone would shrink weights by exp(-shrink)."""
        travel = regimen.learning_rate * self.steps(regimen)
        travel /= 1 if regimen.schedule == "constant" else 2
        return rounded(min(shrink / travel, 0.2 / regimen.learning_rate))

    def alterations(self) -> list[Dose]:
        """Ways to augment the input, the likeliest to help first."""
        noise = [{"noise": rounded(0.3 * self.spread)}] * bool(self.spread)
        if not self.image_side:
            return noise
        return [{"shift": max(1, self.image_side // 16)}, {"erase": 0.5}, {"flip": True}, *noise]


def _capacity(patient: ModulePatient) -> Races:
    start = patient.start
    longer = {
        "epochs": LONGEST * start.epochs,
        "learning_rate": rounded(_FASTER * start.learning_rate),
    }
    sized = [[{name: value} for value in values] for name, values in patient.sizes.items()]
    return [*sized, [longer]]


def _dropout(patient: ModulePatient) -> Races:
    rates = [[{"dropout": rate} for rate in (0.5, 0.2) if rate != patient.dropout]]
    return rates + [[{"dropout": 0.0}]] * bool(patient.dropout)


def _augmentation(patient: ModulePatient) -> Races:
    gentler = [{"noise": rounded(0.1 * patient.spread)}] * (not patient.image_side)
    return [[*patient.alterations(), *gentler]]


def _unless(fact: str, reason: str) -> Any:
    return lambda patient: None if getattr(patient, fact) else reason


REMEDIES = (
    Remedy("capacity", _capacity, detail="To try other sizes, name the factory's arguments."),
    Remedy("weight-decay", lambda p: decays(p, 1, 0.1, 4), detail=DECOUPLED),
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
