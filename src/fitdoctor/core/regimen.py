"""How a user's own PyTorch module is changed and trained."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from fitdoctor.core.recipe import Dose, Prescription, Schedule


@dataclass(frozen=True)
class Regimen(Prescription):
    """The defaults change nothing. `docs/treat.md` gives the meaning of each field."""

    learning_rate: float
    batch_size: int
    epochs: int
    schedule: Schedule = "constant"
    early_stopping: bool = False
    average: float = 0.0
    weight_decay: float = 0.0
    l1: float = 0.0
    dropout: float | None = None
    smoothing: float = 0.0
    mixup: float = 0.0
    shift: int = 0
    flip: bool = False
    erase: float = 0.0
    noise: float = 0.0
    clean: float = 0.0
    clip: float = 0.0
    reinitialise: bool = False
    relu: bool = False
    normalise: bool = False
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)  # of the model's factory

    @property
    def patience(self) -> int:
        return max(5, self.epochs // 5)

    @property
    def architecture(self) -> str:
        """Equal for regimens whose models have the same layers."""
        return repr((sorted(self.arguments.items()), self.relu, self.normalise))

    def settings(self) -> Dose:
        return {k: v for k, v in vars(self).items() if k != "arguments"} | self.arguments

    def dosed(self, dose: Dose) -> Self:
        dosed = self._dosed_into("arguments", dose)
        # These end well only if they run to their end.
        is_planned = dosed.average or dosed.schedule != "constant"
        return replace(dosed, early_stopping=False) if is_planned else dosed
