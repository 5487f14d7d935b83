"""How a user's own scikit-learn estimator is changed."""

from dataclasses import dataclass, field, replace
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
        """Names that are not fields are the estimator's parameters."""
        own = {name: value for name, value in dose.items() if name in vars(self)}
        parameters = self.parameters | {k: v for k, v in dose.items() if k not in own}
        return replace(self, **own, parameters=parameters)
