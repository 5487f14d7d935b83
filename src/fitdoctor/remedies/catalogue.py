"""Each remedy: when it applies, which strengths to try, and how to explain it."""

import math
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fitdoctor.core.recipe import Recipe

Dose = dict[str, Any]  # recipe fields to change; the first one is the strength


@dataclass(frozen=True)
class Patient:
    """What a remedy may know about the start and its data."""

    start: Recipe
    rows: int  # that one fold trains on
    columns: int
    numbers: int  # how many inputs are numeric
    inputs: int  # after one-hot encoding
    classes: int
    timed: bool  # a time column is among the inputs
    wild_targets: bool
    # Training diverges, or gradients vanish or explode. None until the start is trained.
    troubled: bool | None = None

    @property
    def steps(self) -> int:
        return self.start.epochs * math.ceil(self.rows / self.start.batch_size)


@dataclass(frozen=True)
class Remedy:
    name: str
    explanation: str
    fields: tuple[str, ...]
    # Each inner list is a race of its own, with the most promising dose first.
    doses: Callable[[Patient], list[list[Dose]]]
    obstacle: Callable[[Patient], str | None] = lambda patient: None
    essential: bool = False  # tried even at quick effort
    repairs: bool = False  # treats training that fails, not a fit that is too loose or tight

    def why_not(self, patient: Patient) -> str | None:
        if self.repairs and patient.troubled is False:
            return "The start trains without diverging or gradient trouble."
        if patient.start.optimizer == "path" and self.name not in _FOR_PATHS:
            return "The start is solved exactly, with a penalty that it chooses itself."
        return self.obstacle(patient)


_ADDITIVE = {"weight_decay", "l1", "input_l1", "dropout", "noise", "mixup", "swap"}
_WIDEST = 1024
_FOR_PATHS = {"capacity", "feature-selection", "pca", "cleaning"}


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def direction(start: Recipe, recipe: Recipe, remedy: Remedy) -> int:
    """1 if `recipe` has more of the remedy than the start, -1 if it has less, and else 0."""

    def amount(of: Recipe) -> float:
        numbers = vars(of) | {"hidden": sum(of.hidden), "init": of.init == "matched"}
        return sum(numbers[name] for name in remedy.fields)

    change = amount(recipe) - amount(start)
    return (change > 0) - (change < 0)


def mixture(doses: list[Dose], shared: bool) -> Dose:
    """Several doses at once, the earlier winning any clash."""
    mixed = dict(ChainMap(*doses))
    additive = mixed.keys() & _ADDITIVE if shared else set()
    return mixed | {name: rounded(mixed[name] / len(additive)) for name in additive}


def _ladder(field: str, patient: Patient, *values: float) -> list[list[Dose]]:
    """The values, and also none of the remedy where the start has some."""
    too_much = [[{field: 0.0}]] if getattr(patient.start, field) else []
    return [[{field: rounded(value)} for value in values], *too_much]


def _capacity(patient: Patient) -> list[list[Dose]]:
    start = patient.start
    hidden = start.hidden
    longer = [{"epochs": 2 * start.epochs, "learning_rate": rounded(4 * start.learning_rate)}]
    longer.append({"epochs": 3 * start.epochs})
    if start.optimizer == "path":
        return [[{"hidden": widths, "optimizer": "adamw"} for widths in ((64, 64), (16,))]]
    if not hidden:
        return [[{"hidden": (64, 64)}, {"hidden": (16,)}], longer]
    wider = tuple(max(min(2 * width, _WIDEST), width, 64) for width in hidden)
    narrower = tuple(max(width // 4, 1) for width in hidden[:3])
    bigger: list[Dose] = [{"hidden": wider}]
    if len(hidden) == 1 and hidden[0] < _WIDEST:
        bigger.insert(0, {"hidden": wider * 2})
    return [bigger, [{"hidden": narrower}, {"hidden": ()}], longer]


def _weight_decay(patient: Patient) -> list[list[Dose]]:
    # Alone, decay shrinks weights by exp(-rate * decay * steps), so the grid is in that unit.
    rate = patient.start.learning_rate
    decays = (min(shrink / patient.steps, 0.3) / rate for shrink in (4, 1, 16))
    return _ladder("weight_decay", patient, *decays)


def _l1(patient: Patient) -> list[list[Dose]]:
    # A gradient that is only noise falls with the root of the number of rows.
    return _ladder("l1", patient, *(size / patient.rows**0.5 for size in (0.03, 0.005, 0.15)))


def _augmentation(patient: Patient) -> list[list[Dose]]:
    noise = [{"noise": 0.3}, {"noise": 0.1}] if patient.numbers else []
    return [[*noise, {"mixup": 0.6}, {"swap": 0.1}]]


def _fewer(field: str, count: int, *powers: float) -> list[Dose]:
    return [{field: min(round(count**power), count - 1, 256)} for power in powers]


def _lower_rates(patient: Patient) -> list[list[Dose]]:
    rate = patient.start.learning_rate
    return [[{"learning_rate": rounded(r)} for r in (min(rate / 100, 1e-3), rate / 10)]]


def _needs_hidden_layers(patient: Patient) -> str | None:
    return None if patient.start.hidden else "A linear model has no hidden units."


CATALOGUE = (
    Remedy(
        "capacity",
        "A larger or smaller network, or more training. More fits finer patterns, and noise too.",
        ("hidden",),
        _capacity,
        essential=True,
    ),
    Remedy(
        "weight-decay",
        "Each step shrinks all weights a little, so that only well-supported ones grow. This is "
        "decoupled decay, as in AdamW, not an L2 term in the loss. Biases are spared.",
        ("weight_decay", "l2"),
        _weight_decay,
        essential=True,
    ),
    Remedy(
        "early-stopping",
        "Watches a seventh of the training rows, and keeps the weights that did best on them.",
        ("early_stopping",),
        lambda patient: [[{"early_stopping": True}]],
        lambda patient: "The start already stops early." if patient.start.early_stopping else None,
        essential=True,
    ),
    Remedy(
        "dropout",
        "Switches off a share of the hidden units at each step, so that none can be relied on.",
        ("dropout",),
        lambda patient: _ladder("dropout", patient, 0.3, 0.1, 0.6),
        _needs_hidden_layers,
    ),
    Remedy(
        "l1",
        "A constant pull toward zero, which sets weakly supported weights to exactly zero.",
        ("l1",),
        _l1,
    ),
    Remedy(
        "augmentation",
        "Trains on altered rows: with noise added, mixed in pairs, or with cells from other rows.",
        ("noise", "mixup", "swap"),
        _augmentation,
    ),
    Remedy(
        "feature-selection",
        "Keeps the columns that a lasso takes up first, or lets an L1 penalty per input drop some.",
        ("keep_columns", "input_l1"),
        lambda patient: [
            [*_fewer("keep_columns", patient.columns, 0.55, 0.33, 0.8), {"input_l1": 0.3}]
        ],
        lambda patient: "There is only one input column." if patient.columns < 2 else None,
    ),
    Remedy(
        "pca",
        "Replaces the inputs by the few directions in which they vary most.",
        ("components",),
        lambda patient: [_fewer("components", patient.numbers, 0.8, 0.5)],
        lambda patient: "There are fewer than four numbers." if patient.numbers < 4 else None,
    ),
    Remedy(
        "cleaning",
        "Trains without the rows whose targets other rows contradict. Scored rows keep "
        "theirs, so under log loss the extra confidence can cost more than the cleaning gains.",
        ("clean",),
        lambda patient: [[{"clean": 0.03}, {"clean": 0.3}]],
    ),
    Remedy(
        "initialisation",
        "First weights scaled to the activation, so that signals keep their size through layers.",
        ("init",),
        lambda patient: [[{"init_scale": 1.0, "init": "matched"}]],
        _needs_hidden_layers,
        repairs=True,
    ),
    Remedy(
        "normalisation",
        "Rescales each hidden layer's values to a spread of one (layer normalisation).",
        ("layer_norm",),
        lambda patient: [[{"layer_norm": True}]],
        _needs_hidden_layers,
        repairs=True,
    ),
    Remedy(
        "clipping",
        "Shortens any gradient that is longer than a limit, so that no step is a leap.",
        ("clip",),
        lambda patient: [[{"clip": 1.0}, {"clip": 0.01}]],
        repairs=True,
    ),
    Remedy(
        "learning-rate",
        "Smaller steps, for training that overshoots.",
        ("learning_rate",),
        _lower_rates,
        repairs=True,
    ),
)

MORE_DATA_EXPLANATION = (
    "Estimated from the last doubling: the start on all its training rows against half of them. "
    "The next doubling usually gains somewhat less."
)
