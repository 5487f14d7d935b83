"""What the callbacks for Lightning and for Hugging Face's Trainer share."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fitdoctor.core.errors import InputError
from fitdoctor.torch.watching import Folder, Watcher

if TYPE_CHECKING:
    from fitdoctor.report.report import Report


class Watching:
    def __init__(self, monitor: str | None, out: Folder | None) -> None:
        self.monitor, self.out = monitor, out
        self.watcher: Watcher | None = None

    def report(self) -> "Report":
        """Of the latest training run."""
        if not self.watcher:
            raise InputError(
                "This callback has seen no training. Pass it to the Trainer in callbacks=[...]; "
                "if training runs in other processes, give it out= to save the report there."
            )
        return self.watcher.report()

    def __getstate__(self) -> dict[str, Any]:
        """A trainer takes its callbacks along when it is copied, or sent to another process."""
        return vars(self) | {"watcher": None}

    def _close(self) -> None:
        if self.watcher:
            self.watcher.close()

    def _log_validation(
        self, metrics: Mapping[str, Any], usual: re.Pattern[str], step: int
    ) -> bool:
        """Keeps to the first loss that it finds, where there are several validation sets."""
        name = self.monitor = self.monitor or next(filter(usual.fullmatch, metrics), None)
        if not self.watcher or name is None or name not in metrics:
            return False
        beside = [name.replace("loss", word) for word in ("accuracy", "acc") if "loss" in name]
        accuracy = next((metrics[key] for key in beside if key in metrics), None)
        self.watcher.series["validation"] = name
        self.watcher.log(val_loss=metrics[name], val_accuracy=accuracy, step=step)
        return True
