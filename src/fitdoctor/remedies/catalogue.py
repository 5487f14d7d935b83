"""What each remedy is, for any kind of model. The files beside this one say how to dose it."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitdoctor.core.evidence import MORE_DATA
from fitdoctor.core.job import Trial
from fitdoctor.core.recipe import Dose

EXPLANATIONS = {
    "capacity": "A larger or smaller model, or more training. More fits finer patterns, and noise "
    "too.",
    "weight-decay": "Shrinks all weights a little, so that only well-supported ones grow.",
    "early-stopping": "Watches a seventh of the training rows, and keeps the weights that did best "
    "on them.",
    "dropout": "Switches off a share of the hidden units at each step, so that none can be relied "
    "on.",
    "l1": "A constant pull toward zero, which sets weakly supported weights to exactly zero.",
    "augmentation": "Trains on altered copies of the rows, so that no row can be learned by heart.",
    "mixup": "Trains on blends of two rows, with their targets blended alike.",
    "label-smoothing": "Trains toward a little less than certainty, which curbs overconfidence.",
    "weight-averaging": "Averages the weights of the later epochs, which evens out their noise.",
    "feature-selection": "Keeps the few columns that tell most about the target.",
    "pca": "Replaces the inputs by the few directions in which they vary most.",
    "cleaning": "Trains without the rows whose targets other rows contradict. Scored rows keep "
    "theirs, so under log loss the extra confidence can cost more than the cleaning gains.",
    MORE_DATA: "Estimated from the last doubling: the start on all its training rows against half "
    "of them. The next doubling usually gains somewhat less.",
    "initialisation": "First weights scaled to the activation, so that signals keep their size "
    "through layers.",
    "activation": "ReLU in place of sigmoid or tanh, whose flat ends let little gradient through.",
    "normalisation": "Rescales each hidden layer's values to a spread of one.",
    "clipping": "Shortens any gradient that is longer than a limit, so that no step is a leap.",
    "learning-rate": "Smaller steps, for training that overshoots.",
}
DECOUPLED = "This is decoupled decay, as in AdamW, not an L2 term in the loss. Biases are spared."

# Tried even at quick effort.
ESSENTIAL = {"capacity", "weight-decay", "early-stopping"}
# They treat training that fails, not a fit that is too loose or too tight.
REPAIRS = {"initialisation", "activation", "normalisation", "clipping", "learning-rate"}
_ADDITIVE = {"weight_decay", "l1", "input_l1", "dropout", "noise", "mixup", "swap"}

Races = list[list[Dose]]  # each is run on its own, and has its most promising dose first


@dataclass(frozen=True)
class Remedy:
    name: str
    doses: Callable[[Any], Races]  # of the patient
    obstacle: Callable[[Any], str | None] = lambda patient: None
    detail: str = ""  # what it means for this kind of model

    @property
    def explanation(self) -> str:
        return f"{EXPLANATIONS[self.name]} {self.detail}".strip()

    @property
    def repairs(self) -> bool:
        return self.name in REPAIRS


@dataclass(frozen=True, kw_only=True)
class Patient(ABC):
    """What remedies may know about the start and its data."""

    start: Any  # a `Prescription`
    rows: int  # that one fold trains on
    # Training diverges, or gradients vanish or explode. None until the start is trained.
    troubled: bool | None = None
    stalled: bool = False  # and so it learns nothing

    @property
    @abstractmethod
    def remedies(self) -> Sequence[Remedy]: ...

    def why_not(self, remedy: Remedy) -> str | None:
        if remedy.repairs and self.troubled is False:
            return "The start trains without diverging or gradient trouble."
        return remedy.obstacle(self)

    def steps(self, recipe: Any) -> int:
        return recipe.epochs * -(-self.rows // recipe.batch_size)

    def lengthened(self, recipe: Any, factor: float) -> Any:
        """With more epochs, as fewer rows need."""
        return recipe.dosed({"epochs": round(recipe.epochs * factor)})

    def resizes(self, dose: Dose) -> bool:
        """Whether a dose of capacity changes the number of parameters."""
        return "epochs" not in dose

    def strength(self, dose: Dose, trials: Sequence[Trial[Any]]) -> float | None:
        """Of a dose that does not resize."""
        if "epochs" in dose:
            return dose["epochs"] / self.start.epochs
        if "early_stopping" in dose:
            return float(np.median([trial.best_epoch or 0 for trial in trials]))
        first = next(iter(dose.values()))
        return float(first) if isinstance(first, int | float) else None

    def uses(self, recipe: Any, trial: Trial[Any], remedy: Remedy, dose: Dose) -> bool:
        """Whether `recipe`, which gave `trial`, has the remedy that `dose` tested."""
        changed = recipe.changes(self.start)
        if remedy.repairs:  # Only in the direction tested: a rate may also have been raised.
            name = next(iter(dose))
            return name in changed and (changed[name] == dose[name] or name == "clip")
        return any(next(iter(dose)) in changed for race in remedy.doses(self) for dose in race)


class OwnPatient(Patient):
    """A user's own model, which is treated by combining remedies rather than replaced."""

    rounds = 1  # of moves, for each round of the effort

    @abstractmethod
    def openers(self, gains: Sequence[tuple[Dose, float]]) -> list[Dose]:
        """Mixtures to try on the start, given what each dose gained alone, best first."""

    @abstractmethod
    def moves(self, leader: Any, gap: float) -> list[Dose]:
        """Small changes to the best recipe so far, whose errors are in the ratio `gap`."""


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def mixture(doses: list[Dose], shared: bool) -> Dose:
    """Several doses at once, the earlier winning any clash."""
    mixed = dict(ChainMap(*doses))
    additive = mixed.keys() & _ADDITIVE if shared else set()
    return mixed | {name: rounded(mixed[name] / len(additive)) for name in additive}


def ladder(field: str, patient: Patient, *values: float) -> Races:
    """The values, and also none of the remedy where the start has some."""
    too_much = [[{field: 0.0}]] if getattr(patient.start, field) else []
    return [[{field: rounded(value)} for value in values], *too_much]


def decays(patient: Patient, *shrinks: float) -> Races:
    # Alone, decay shrinks weights by exp(-rate * decay * steps), so the grid is in that unit.
    rate, steps = patient.start.learning_rate, patient.steps(patient.start)
    return ladder("weight_decay", patient, *(min(each / steps, 0.3) / rate for each in shrinks))


def fewer(field: str, count: int, *powers: float) -> list[Dose]:
    return [{field: min(round(count**power), count - 1, 256)} for power in powers]


def lower_rates(patient: Patient) -> Races:
    rate = patient.start.learning_rate
    return [[{"learning_rate": rounded(r)} for r in (min(rate / 100, 1e-3), rate / 100, rate / 10)]]


EARLY_STOPPING = Remedy(
    "early-stopping",
    lambda patient: [[{"early_stopping": True}]],
    lambda patient: "The start already stops early." if patient.start.early_stopping else None,
)
CLIPPING = Remedy("clipping", lambda patient: [[{"clip": 1.0}, {"clip": 0.01}]])
LEARNING_RATE = Remedy("learning-rate", lower_rates)
