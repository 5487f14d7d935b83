"""The remedies for our own networks on a table: when each applies, and which strengths to try."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitdoctor.backends.mlp import portfolio
from fitdoctor.backends.mlp.encoding import input_count
from fitdoctor.backends.space import (
    CLIPPING,
    DECOUPLED,
    EARLY_STOPPING,
    LEARNING_RATE,
    Gains,
    Implementation,
    Races,
    SearchSpace,
    changes_in,
    decays,
    fewer,
    mixture,
    rounded,
    strengths,
    useful,
)
from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.arrays import Ints
from fitdoctor.core.codes import likely_codes
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.effort import Effort
from fitdoctor.core.quantities import suits_logarithm
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.settings import Change

_WIDEST = 1024
_MOST_RACE_CELLS = 200_000
_RECORD_FROM_ROWS = 1000  # below this, curves for all cost more than training the winner again
_FOR_PATHS = {"capacity", "feature-selection", "pca", "cleaning", "categories", "log-target"}


@dataclass(frozen=True, kw_only=True)
class NetworkSpace(SearchSpace[Recipe]):
    table: portfolio.TableSize

    @property
    def remedies(self) -> Sequence[Implementation]:
        return REMEDIES

    def why_not(self, remedy: Implementation) -> str | None:
        if self.baseline.optimizer == "path" and remedy.name not in _FOR_PATHS:
            return "The model is solved exactly, with a penalty that it chooses itself."
        return super().why_not(remedy)

    @property
    def race_rows(self) -> float:
        return min(self.effort.race_rows, _MOST_RACE_CELLS / self.table.inputs)

    @property
    def records(self) -> bool:
        return self.rows > _RECORD_FROM_ROWS

    def opening(self) -> list[Recipe]:
        entries = replace(self, troubled=False).to_try()
        return [self.baseline.changed(change) for change in changes_in(entries)]

    def mixtures(self, gains: Gains) -> list[Change]:
        """Regularisers add up, so one mixture shares out their strengths and one does not."""
        if len(changes := useful(gains, NEGLIGIBLE_GAIN)) < 2:
            return []
        mixtures = [mixture(changes[:4], shared=True), mixture(changes[:2], shared=False)]
        return mixtures[: 1 + self.effort.complete]

    def portfolio(self) -> list[Recipe]:
        return portfolio.networks(self.table, self.effort.length)[: self.effort.entrants]

    def linear_models(self) -> list[Recipe]:
        return portfolio.linear_models(self.table)

    def follow_up(self, leader: Recipe, underfit: bool, helpful: list[Change]) -> list[Recipe]:
        return portfolio.follow_up(leader, self.table, underfit, helpful)


def network_space(
    data: Dataset, rows: Ints, trained: int, effort: Effort, baseline: Recipe | None = None
) -> NetworkSpace:
    is_outlier = data.outlier_targets(rows)
    is_amount = not data.classes and bool(data.y.min() >= 0)
    codes = likely_codes(data, rows)
    table = portfolio.TableSize(
        rows=trained,
        columns=len(set(data.columns)),
        numbers=int((data.levels == 0).sum()),
        inputs=input_count(data),
        classes=data.classes,
        timed=data.time_column in data.columns and len(set(data.columns)) > 1,
        outlier_targets=bool(is_outlier.any()),
        codes=codes,
        code_levels=sum(len(np.unique(data.x[rows, data.columns.index(name)])) for name in codes),
        skewed=is_amount and suits_logarithm(data.y[rows[~is_outlier]]),
    )
    baseline = baseline or portfolio.plain_network(table)
    return NetworkSpace(baseline=baseline, rows=trained, effort=effort, table=table)


def _capacity(space: NetworkSpace) -> Races:
    hidden = space.baseline.hidden
    if not hidden:
        descent = {"optimizer": "adamw"} if space.baseline.optimizer == "path" else {}
        return [[{"hidden": widths} | descent for widths in ((64, 64), (16,))]]
    wider = tuple(max(min(2 * width, _WIDEST), width, 64) for width in hidden)
    narrower = tuple(max(width // 4, 1) for width in hidden[:3])
    bigger: list[Change] = [{"hidden": wider}]
    if len(hidden) == 1 and hidden[0] < _WIDEST:
        bigger.insert(0, {"hidden": wider * 2})
    return [bigger, [{"hidden": narrower}, {"hidden": ()}]]


def _longer(space: NetworkSpace) -> Races:
    epochs, rate = space.baseline.epochs, space.baseline.learning_rate
    return [[{"epochs": 2 * epochs, "learning_rate": rounded(4 * rate)}, {"epochs": 3 * epochs}]]


def _l1(space: NetworkSpace) -> Races:
    # A gradient that is only noise falls with the root of the number of rows.
    return strengths("l1", space, *(size / space.rows**0.5 for size in (0.03, 0.005, 0.15)))


def _augmentation(space: NetworkSpace) -> Races:
    noise = [{"noise": 0.3}, {"noise": 0.1}] if space.table.numbers else []
    return [[*noise, {"mixup": 0.6}, {"swap": 0.1}]]


def _needs_hidden_layers(space: NetworkSpace) -> str | None:
    return None if space.baseline.hidden else "A linear model has no hidden units."


REMEDIES = (
    Implementation("capacity", _capacity),
    Implementation("longer-training", _longer),
    Implementation("weight-decay", lambda p: decays(p, 4, 1, 16), detail=DECOUPLED),
    EARLY_STOPPING,
    Implementation(
        "dropout", lambda p: strengths("dropout", p, 0.3, 0.1, 0.6), _needs_hidden_layers
    ),
    Implementation("l1", _l1),
    Implementation(
        "augmentation",
        _augmentation,
        detail="Noise is added, rows are mixed in pairs, or cells are taken from other rows.",
    ),
    Implementation(
        "feature-selection",
        lambda p: [[*fewer("keep_columns", p.table.columns, 0.55, 0.33, 0.8), {"input_l1": 0.3}]],
        lambda p: "There is only one input column." if p.table.columns < 2 else None,
        "They are those that a lasso takes up first, or that an L1 penalty per input leaves.",
    ),
    Implementation(
        "pca",
        lambda p: [fewer("components", p.table.numbers, 0.8, 0.5)],
        lambda p: "There are fewer than four numbers." if p.table.numbers < 4 else None,
    ),
    Implementation("cleaning", lambda p: [[{"clean": 0.03}, {"clean": 0.3}]]),
    Implementation(
        "categories",
        lambda p: [[{"categories": p.table.codes}]],
        lambda p: None if p.table.codes else "No column of whole numbers looks like a code.",
    ),
    Implementation(
        "log-target",
        lambda p: [[{"log_target": True}]],
        lambda p: None if p.table.skewed else "The target is no positive amount with a long tail.",
    ),
    Implementation(
        "initialisation", lambda p: [[{"init_scale": 1.0, "init": "matched"}]], _needs_hidden_layers
    ),
    Implementation("normalisation", lambda p: [[{"layer_norm": True}]], _needs_hidden_layers),
    CLIPPING,
    LEARNING_RATE,
)
