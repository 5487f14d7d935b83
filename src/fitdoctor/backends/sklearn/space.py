"""The remedies for a user's scikit-learn estimator: its own parameters, and those on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fitdoctor.backends.sklearn.hyperparameters import Hyperparameter
from fitdoctor.backends.sklearn.settings import EstimatorSettings
from fitdoctor.backends.space import (
    Gains,
    Implementation,
    Races,
    SearchSpace,
    fewer,
    mixture,
    useful,
)
from fitdoctor.core.settings import Change


@dataclass(frozen=True, kw_only=True)
class EstimatorSpace(SearchSpace[EstimatorSettings]):
    hyperparameters: dict[str, Hyperparameter]
    features: int  # that reach the last step; 0 if they cannot be selected from
    is_dense: bool  # and they are a full matrix of numbers
    has_numbers: bool  # among the table's columns
    can_rebalance: bool = False  # the metric counts classes alike, and there are probabilities

    rounds = 3

    @property
    def remedies(self) -> Sequence[Implementation]:
        return REMEDIES

    def alternatives(self, remedy: str | None, settings: EstimatorSettings | None = None) -> Races:
        """Other values for the parameters that serve as this remedy, or for all of them."""
        now, races = (settings or self.baseline).parameters, []
        for name, each in self.hyperparameters.items():
            if remedy in (None, each.remedy):
                unset = {k: v for k, v in each.companions.items() if now.get(k) is None}
                lists = each.candidates(each.default if now[name] is None else now[name], self.rows)
                races += [[{name: value} | unset for value in values] for values in lists if values]
        return races

    def mixtures(self, gains: Gains) -> list[Change]:
        changes = useful(gains, 0)
        return [mixture(changes[:count], shared=False) for count in (2, 3) if len(changes) >= count]

    def moves(self, leader: EstimatorSettings, gap: float) -> list[Change]:
        moves = [change for race in self.alternatives(None, leader) for change in race[:2]]
        return [move for move in moves if leader.changed(move) != leader]


def _own(remedy: str, detail: str = "") -> Implementation:
    def obstacle(space: EstimatorSpace) -> str | None:
        if space.alternatives(remedy):
            return None
        way_out = " Name some with tune=." if remedy == "capacity" else ""
        return f"No parameter of the estimator is known to do this.{way_out}"

    return Implementation(
        remedy, partial(EstimatorSpace.alternatives, remedy=remedy), obstacle, detail
    )


REMEDIES = (
    _own("capacity"),
    _own("weight-decay", "Here it is the estimator's L2 penalty; a lower C is a stronger one."),
    _own("l1"),
    _own("early-stopping"),
    _own("subsampling"),
    Implementation(
        "augmentation",
        lambda s: [[{"jitter": 0.2}, {"jitter": 0.05}]],
        lambda s: None if s.has_numbers else "No column is a continuous number.",
        "Two copies of each row are added, with noise on their numbers.",
    ),
    Implementation(
        "feature-selection",
        lambda s: [fewer("keep_columns", s.features, 0.55, 0.33, 0.8)],
        lambda s: "Its last step gets no features to select from." if s.features < 2 else None,
        "They are chosen by an F-test, just before the last step.",
    ),
    Implementation(
        "pca",
        lambda s: [fewer("components", min(s.features, s.rows // 5), 0.8, 0.5)],
        lambda s: (
            None
            if s.is_dense and min(s.features, s.rows // 5) >= 4
            else "Its last step gets fewer than four numbers, or some are missing."
        ),
    ),
    Implementation("cleaning", lambda s: [[{"clean": 0.03}, {"clean": 0.3}]]),
    Implementation(
        "decision-rule",
        lambda s: [[{"rebalance": True}]],
        lambda s: None if s.can_rebalance else "This is for balanced accuracy, from probabilities.",
    ),
)
