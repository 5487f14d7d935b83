"""What was measured in the layers of a user's own network. Input layer first."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LayerReading:
    """One layer on one batch. None is not measured, or not finite."""

    name: str  # as in `model.named_modules()`
    kind: str  # its class's name
    activation: float | None  # root mean square of its output
    gradient: float | None  # length of the gradient by its weights
    dead: float | None = None  # share of its units that are off for every row
    saturated: float | None = None  # share of its values where the activation is flat
    status: str = ""  # such as "vanishing", "frozen" or "detached"; empty if nothing stands out


@dataclass(frozen=True)
class Flow:
    """Each layer at sampled steps of a run."""

    layers: list[str]
    steps: list[int]
    gradients: list[list[float | None]]  # (steps, layers) lengths, without any loss scale
    updates: list[list[float | None]] = field(default_factory=list)  # over the weights' length
