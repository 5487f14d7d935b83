"""How a user's own scikit-learn estimator is changed."""

from dataclasses import dataclass, field
from typing import Any, Self

from fitdoctor.core.recipe import Dose, Prescription


@dataclass(frozen=True)
class Tuning(Prescription):
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)  # as for `set_params`
    keep_columns: int = 0
    components: int = 0
    clean: float = 0.0
    jitter: float = 0.0

    def settings(self) -> Dose:
        return self.parameters | {k: v for k, v in vars(self).items() if k != "parameters"}

    def dosed(self, dose: Dose) -> Self:
        return self._dosed_into("parameters", dose)
