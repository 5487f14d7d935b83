"""A user's PyTorch module."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from fitdoctor.backends.interface import Backend, Blend, Part
from fitdoctor.backends.torch.allowance import Allowance
from fitdoctor.backends.torch.engine.order import SHUFFLED
from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.backends.torch.factory import seen_before
from fitdoctor.backends.torch.guessing import not_positive
from fitdoctor.backends.torch.numbers import as_numbers
from fitdoctor.backends.torch.plain import scale_logits
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.snippet import Snippet
from fitdoctor.backends.torch.space import ModuleSpace
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.backends.torch.training import SavedWeights, predictions
from fitdoctor.backends.torch.traits import traits_of
from fitdoctor.checks.layers import Layers
from fitdoctor.checks.registry import Observation
from fitdoctor.checks.studies import Repeats, Rows, Untrained
from fitdoctor.core.arrays import Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.effort import Effort
from fitdoctor.core.evidence import DataSummary, Evidence
from fitdoctor.core.folds import Split, spaced
from fitdoctor.core.job import Job
from fitdoctor.core.metrics import METRICS
from fitdoctor.core.repeats import shared_rows
from fitdoctor.core.settings import plain_values
from fitdoctor.execution.trainer import SAMPLE_ROWS

_FEW_ROWS = 128
_MEMORISED = 0.02  # an untrained model's loss over the constant's, which shows that it saw the rows


class ModuleBackend(Backend[ModuleSettings, SavedWeights]):
    subject = "module"
    trainer: ModuleTrainer
    causes: tuple[str, ...] = ()  # of trouble, that are known before the study
    allowance = Allowance()

    def __init__(
        self,
        trainer: ModuleTrainer,
        model: nn.Module,
        copies: int,
        sizes: dict[str, list[object]],
        wiring: Sequence[Observation | None],
        layers: Layers | None,
        needs_reference: bool = True,
    ) -> None:
        """`model` is untrained, and `wiring` and `layers` were observed in it."""
        user, data = trainer.user, trainer.data
        self.trainer, self._sizes, self._layers = trainer, sizes, layers
        self.summary = _summary(data)
        self.lines = np.arange(len(data))
        self.lines[user.examples.count :] -= user.examples.count
        repeats, untrained = Repeats(copies), None
        if not (user.valid or user.factory.is_fresh):
            untrained = _untrained(trainer, model)
        if user.valid:
            sets = [replace(data, x=data.x[rows], y=data.y[rows]) for rows in user.row_numbers]
            shared = shared_rows(*sets)
            repeats = Repeats(copies, "validation set", user.valid.count, shared)
        has_reference = needs_reference and trainer.objective.kind != "loss"
        found = as_numbers(user, model, data) if has_reference else None
        self.numbers, is_summary = found or (None, False)
        if not self.numbers:
            self.no_reference = "No reference model can be trained on these inputs with this loss."
        elif is_summary:
            self.no_reference = "The reference model saw only a summary of each row."
        inputs = Rows(self.numbers, self.lines) if self.numbers else None
        self.observations = *wiring, repeats, untrained, inputs

    def space(self, rows: Ints, trained: int, effort: Effort) -> ModuleSpace:
        trainer, user = self.trainer, self.trainer.user
        with sole_use():
            traits = traits_of(trainer)
        drawn = user.order.per_epoch(np.arange(trained), user.batch_size) * user.batch_size
        return ModuleSpace(
            baseline=trainer.baseline,
            rows=trained if user.order is SHUFFLED else drawn,
            effort=effort,
            is_costly=trainer.is_costly,
            traits=traits,
            sizes=self._sizes,
            causes=self.causes,
            allowance=self.allowance,
        )

    def layers(self, job: Job[ModuleSettings]) -> Layers | None:
        layers = self._layers
        return layers and replace(layers, overshoots=sole_use()(layers.overshoots))

    @sole_use()
    def finish(
        self,
        evidence: Evidence,
        treated: Blend[ModuleSettings, SavedWeights],
        single: Part[ModuleSettings, SavedWeights],
    ) -> tuple[Evidence, nn.Module | None]:
        trainer, settings, factor = self.trainer, single.settings, single.inverse_temperature
        user, engine = trainer.user, _engine(trainer)
        if settings is None:
            return replace(evidence, engine=engine), None
        trained, model = single.trials[0].model, user.model(settings, 0).eval()
        model.load_state_dict(trained.state, strict=False)
        changes = settings.changes(trainer.baseline)
        if factor != 1 and (head := user.structure(settings).head) is not None:
            scale_logits(model, head, factor)
            changes["logit_scale"] = factor
        snippet = self.code(settings, factor, trained.left_out)
        evidence = replace(evidence, engine=engine, changes=plain_values(changes), snippet=snippet)
        return evidence, model

    def code(self, settings: ModuleSettings, factor: float, left_out: list[int]) -> str:
        return str(Snippet(self.trainer, settings, factor, left_out))


def _engine(trainer: ModuleTrainer) -> str:
    if (engine := trainer.engine(trainer.baseline)) != "loop":
        return "the fused kernel" if engine == "fused" else engine
    why = trainer.method(trainer.baseline).why_alone or "only a loop can follow its training"
    return f"one model at a time, because {why}"


def _summary(data: Dataset) -> DataSummary:
    if data.classes:
        kind = "binary" if data.classes == 2 else "multiclass"
    else:
        kind = "regression" if data.y.any() else "own loss"
    classes = [str(label) for label in range(data.classes)]
    return DataSummary(len(data), 0, len(data), "", kind, classes, [], [])


def _untrained(trainer: ModuleTrainer, model: nn.Module) -> Untrained:
    """A model that knows the targets before any training may have seen these rows."""
    most = _FEW_ROWS if trainer.is_costly else SAMPLE_ROWS
    data, rows = trainer.data, spaced(np.arange(len(trainer.data)), most)
    own = predictions(trainer, model, rows, by_row=False)
    error = trainer.loss.error(data, rows, own)
    constant = trainer.loss.error(data, rows, trainer.constant(Split(rows, rows)).predictions)
    if error < 0:
        raise not_positive()
    is_flawless = bool(data.classes) and not METRICS["accuracy"].error(data, rows, own)
    if error < (0.8 if is_flawless else _MEMORISED) * constant:
        raise seen_before("The factory's model already fits these rows almost exactly")
    return Untrained(error, constant)
