"""Early stopping for a user's own loop."""

import copy
import math
import warnings
from dataclasses import replace
from typing import Any, Literal, Self, SupportsFloat

import torch
from torch import nn

from fitdoctor.core.errors import InputError
from fitdoctor.core.stopping import Stopper
from fitdoctor.logs.names import higher_is_better


class EarlyStopping:
    """Says when to stop, and gives the model its best weights and buffers back.

        with EarlyStopping(model, patience=5) as stopping:
            for epoch in range(100):
                ...
                if stopping.step(validation_loss):
                    break

    Leaving the block restores, whatever ends it. `monitor` names the score, which settles whether
    lower or higher is better; for a name that does not, give `mode` as "min" or "max". A
    score is a new best only if it is better by more than `min_delta`.
    """

    def __init__(
        self,
        model: nn.Module,
        patience: int = 10,
        *,
        monitor: str = "loss",
        mode: Literal["min", "max"] | None = None,
        min_delta: float = 0.0,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"EarlyStopping needs the model first; got {type(model).__name__}.")
        if not patience >= 1:
            raise InputError(f"patience must be at least 1; got {patience}.")
        if not min_delta >= 0:
            raise InputError(f"min_delta must be at least 0, in either mode; got {min_delta}.")
        if mode not in (None, "min", "max"):
            raise InputError(f'mode must be "min" or "max"; got {mode!r}.')
        self.model, self.monitor, self.mode = model, monitor, mode or _known_mode(monitor)
        self.steps = 0
        self._sign = 1 if self.mode == "min" else -1
        self._stopper = Stopper(patience, min_delta=min_delta)
        self._best: dict[str, Any] | None = None
        self._scored: dict[str, Any] | None = None

    def snapshot(self) -> None:
        """The next score belongs to the weights as they are now, such as swapped-in averages."""
        self._scored = _copied(self.model.state_dict())

    def step(self, value: SupportsFloat) -> bool:
        """Record the score of the model as it is now. True means stop."""
        error = self._sign * self._shared(value)
        # On a copy, so that Ctrl-C cannot part the best score from its weights.
        stopper, best = replace(self._stopper), self._best
        if math.isfinite(error) and stopper.improves(self.steps + 1, error):
            best = self._scored or _copied(self.model.state_dict())
        self._stopper, self._best, self.steps = stopper, best, self.steps + 1
        self._scored = None
        return self.should_stop

    @property
    def should_stop(self) -> bool:
        """True after `patience` calls of `step` without a new best."""
        return self._stopper.is_done(self.steps)

    @property
    def best_step(self) -> int | None:
        """Which call of `step` had the best score, counted from 1."""
        return self._stopper.best_epoch

    @property
    def best_value(self) -> float | None:
        """The best score so far. None until one is finite."""
        return None if self._best is None else self._sign * self._stopper.best_error

    def restore(self) -> None:
        """Load the best weights and buffers into the model."""
        if self._best is not None:
            self.model.load_state_dict(self._best)
        elif self.steps:
            warnings.warn(
                f"Training diverged: {self.monitor} was never finite, so there are no best "
                "weights to restore. Lower the learning rate, or clip the gradients.",
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any]:
        """All that a resumed run needs, best weights included. Settings are not part of it."""
        return {
            "mode": self.mode,
            "steps": self.steps,
            "best_step": self.best_step,
            "best_error": self._stopper.best_error,
            "best_weights": self._best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict` of the same mode. The model's weights are not touched."""
        if state["mode"] != self.mode:
            raise InputError(
                f'This state was saved with mode="{state["mode"]}", so its best score cannot be '
                f'compared under mode="{self.mode}". Monitor the same score, or start afresh.'
            )
        self.steps, self._best = state["steps"], state["best_weights"]
        self._stopper.best_epoch, self._stopper.best_error = state["best_step"], state["best_error"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def _shared(self, value: SupportsFloat) -> float:
        score = float(value.detach() if isinstance(value, torch.Tensor) else value)
        model = getattr(self.model, "_orig_mod", self.model)  # inside torch.compile
        if not isinstance(model, nn.parallel.DistributedDataParallel):
            return score
        return mean_over_ranks(score, model, model.process_group)


def mean_over_ranks(value: float, model: nn.Module, group: Any) -> float:
    """For a decision to stop: a rank that stopped alone would hang the others."""
    total = torch.tensor(value, dtype=torch.float64, device=next(model.parameters()).device)
    torch.distributed.all_reduce(total, group=group)
    return total.item() / torch.distributed.get_world_size(group)


def _known_mode(monitor: str) -> str:
    higher = higher_is_better(monitor)
    if higher is None or monitor.replace(" ", "").startswith(("-", "1-")):
        raise InputError(
            f"Is a lower or a higher {monitor!r} better? Its name does not say. Give "
            'mode="min" or mode="max".'
        )
    return "max" if higher else "min"


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """A state dict refers to the live tensors. The copies take no GPU memory."""
    for name, value in state.items():
        is_tensor = isinstance(value, torch.Tensor)
        state[name] = value.to("cpu", copy=True) if is_tensor else copy.deepcopy(value)
    return state
