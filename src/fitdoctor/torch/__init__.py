"""Diagnoses and treats PyTorch models."""

from typing import TYPE_CHECKING

from fitdoctor.core.errors import needs_extra
from fitdoctor.core.lazy import on_first_use

with needs_extra("torch", "fitdoctor.torch"):
    import torch  # noqa: F401

if TYPE_CHECKING:
    from fitdoctor.backends.torch.penalties import decay_groups, l1_penalty, l2_penalty, proximal_l1
    from fitdoctor.torch.checking import checkup
    from fitdoctor.torch.dropout import Dropout
    from fitdoctor.torch.stopping import EarlyStopping
    from fitdoctor.torch.treating import treat
    from fitdoctor.torch.warning import TrainingWarning
    from fitdoctor.torch.watching import watch

__all__ = [
    "Dropout",
    "EarlyStopping",
    "TrainingWarning",
    "checkup",
    "decay_groups",
    "l1_penalty",
    "l2_penalty",
    "proximal_l1",
    "treat",
    "watch",
]

# Imported on first use, so that a training loop that only watches loads no study.
_HOMES = {
    "Dropout": "torch.dropout",
    "EarlyStopping": "torch.stopping",
    "TrainingWarning": "torch.warning",
    "checkup": "torch.checking",
    "decay_groups": "backends.torch.penalties",
    "l1_penalty": "backends.torch.penalties",
    "l2_penalty": "backends.torch.penalties",
    "proximal_l1": "backends.torch.penalties",
    "treat": "torch.treating",
    "watch": "torch.watching",
}
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
