"""A weighted blend of recipes, each the average of its networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.metrics import sharpen
from fitdoctor.core.recipe import Recipe
from fitdoctor.engines.network import Network, as_predictions


@dataclass(frozen=True, eq=False)
class Member:
    recipe: Recipe | None  # None for the constant guess
    networks: Sequence[Network]
    weight: float = 1.0
    sharpness: float = 1.0  # multiplies logits: the inverse of a temperature

    def predict(self, x: Floats, rows: Ints) -> Floats:
        # Averaging logits, not probabilities, keeps the sharpness that was calibrated.
        outputs = sum(network.outputs(x, rows) for network in self.networks)
        return as_predictions(np.asarray(outputs) * (self.sharpness / len(self.networks)))


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: Sequence[Member]
    sharpness: float = 1.0

    def predict(self, x: Floats, rows: Ints) -> Floats:
        blended = sum(member.weight * member.predict(x, rows) for member in self.members)
        return sharpen(np.asarray(blended), self.sharpness)
