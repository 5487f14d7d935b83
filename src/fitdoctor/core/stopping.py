"""The rule of early stopping, which every engine and users' own loops share."""

import math
from dataclasses import dataclass


@dataclass
class Stopper:
    """Early stopping. NaN is never the best error, and does not block a later one."""

    patience: int
    best_error: float = math.inf
    best_epoch: int | None = None
    min_delta: float = 0.0

    def improves(self, epoch: int, error: float) -> bool:
        better = error < self.best_error - self.min_delta
        if better:
            self.best_error, self.best_epoch = error, epoch
        return better

    def is_done(self, epoch: int) -> bool:
        return epoch - (self.best_epoch or 0) >= self.patience
