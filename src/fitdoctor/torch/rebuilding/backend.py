"""A script's training as a backend of the study."""

import copy
from functools import partial

import numpy as np
from torch import Tensor, nn

from fitdoctor.backends.torch.arguments import FEWEST_ROWS, make_trainer
from fitdoctor.backends.torch.backend import ModuleBackend
from fitdoctor.backends.torch.factory import Factory
from fitdoctor.backends.torch.own_loss import own_loss
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.evidence import Evidence, History
from fitdoctor.core.phrases import number
from fitdoctor.core.runs import Curve
from fitdoctor.torch.layers import layers_of
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.initial_weights import look_untrained
from fitdoctor.torch.observing.observer import Observer
from fitdoctor.torch.observing.seen_data import SeenData
from fitdoctor.torch.rebuilding.edits import Script, ScriptEdits
from fitdoctor.torch.rebuilding.model import rebuilt, validation_loss
from fitdoctor.torch.rebuilding.refusal import CannotRebuild
from fitdoctor.torch.rebuilding.rows import RowLayout, as_row_sets
from fitdoctor.torch.rebuilding.updates import clip_of, optimizer_of, order_of_batches

# How far the rebuilt run may end from the script's, whose dropout it cannot repeat.
_OF_LOSS, _OF_CONSTANT = 0.15, 0.02


class ScriptBackend(ModuleBackend):
    """The script has been diagnosed already, so no reference model is needed."""

    def __init__(self, fit: FitRecord, observer: Observer, diagnosis: Evidence) -> None:
        data, transcript = SeenData(fit, None), fit.transcript
        assert transcript
        if reason := transcript.failure or _obstacle(fit, data):
            raise CannotRebuild(reason)
        stream, layout = data.validation, RowLayout(transcript)
        assert stream
        if stream.passes < 2 and observer.other_evaluations > 1:
            raise CannotRebuild("it validates another model than it trains, such as an average")
        self.causes = tuple(finding.code for finding in diagnosis.findings)
        examples, valid = as_row_sets(layout.training(), layout.validation(stream.sample))
        if valid.count < FEWEST_ROWS:
            raise CannotRebuild(f"it validates on fewer than {FEWEST_ROWS} rows")
        model, loss, scale = rebuilt(fit, layout)
        make_optimizer, schedule = optimizer_of(fit, transcript, model, _left_out(fit, diagnosis))
        order, parts = order_of_batches(fit, transcript, examples.count, stream.passes)

        factory = Factory(partial(copy.deepcopy, model), make_optimizer, may_be_trained=True)
        has_loaded = observer.has_loaded_weights or fit.number or _is_from_a_hub(model)
        factory.loaded &= {
            x.name for x in layers_of(model) if has_loaded and not look_untrained([x])
        }
        device, size = factory.like.device, order.batches.shape[1]
        user = UserModel(factory, examples.near(device), valid.near(device), device, size)
        user.owns_loss, user.order, user.schedule = loss is own_loss, order, schedule
        user.accumulation, user.loss_scale = parts, scale
        user.given = {
            "clip": clip_of(transcript),
            "clear_gradients": "gradients-not-cleared" not in self.causes,
            "shuffle": "unshuffled" not in self.causes,
        }
        untrained, scored = user.unchanged({}, 0), validation_loss(loss, stream.criterion)
        user.training_loss = None if scored is loss else loss
        trainer, _ = make_trainer(user, untrained, scored, order.epochs)
        super().__init__(trainer, untrained, 0, {}, [], None, needs_reference=False)

        self.steps_per_epoch = fit.steps / order.epochs
        self._seen, outcome = stream.loss.curve(True), data.outcome()
        self._has_failed = diagnosis.verdict in ("broken", "unstable")
        self._constant = outcome.constant if outcome else 0.0
        places = {str(role): place for role, place in fit.places.items()}
        loader = observer.loaders.get(id(fit.dataset)) or places.get("forward")
        places |= {"validation": stream.place, "loader": loader}
        self._script = Script(
            places,
            [transcript.names.get(id(module), "model") for module in fit.modules] or ["model"],
            [log.name for log in transcript.optimizers] or ["optimizer"],
            transcript.framework,
            [name for name in model.unlisted if "[" in name],
        )
        self.validations = stream.passes

    def code(self, settings: ModuleSettings, factor: float, left_out: list[int]) -> str:
        return str(ScriptEdits(self._script, self.trainer, settings, factor))

    def check_baseline(self, history: History | None) -> None:
        if not history:
            return
        steps = np.array(history.steps) * self.steps_per_epoch
        ours, seen = Curve(steps, np.array(history.validation, float)), self._seen
        for share in 0.5, 1:
            theirs, again = (_near(curve, share * steps[-1]) for curve in (seen, ours))
            is_scored = seen.steps[0] <= share * steps[-1] + 1
            if is_scored and not self._agree(theirs, again):
                raise CannotRebuild(
                    f"the rebuilt training does not follow its curves: at step "
                    f"{share * steps[-1]:,.0f} the validation loss is {number(float(again[-1]))}, "
                    f"where the script had {number(float(theirs[-1]))}"
                )

    def _agree(self, theirs: np.ndarray, ours: np.ndarray) -> bool:
        """A run that has failed can fail in many ways, and one that swings can end anywhere."""
        slack = _OF_LOSS * theirs.min() + _OF_CONSTANT * self._constant
        if self._constant and not any(each.max() < 0.9 * self._constant for each in (theirs, ours)):
            if self._has_failed:
                return True
            slack *= 3
        return bool(ours.min() <= theirs.max() + slack and theirs.min() <= ours.max() + slack)


def _near(curve: Curve, step: float) -> np.ndarray:
    """The reading nearest to a step, last, and those in the quarter of the run before it."""
    end = int(np.abs(curve.steps - step).argmin()) + 1
    start = min(int(np.searchsorted(curve.steps, 0.75 * step)), end - 1)
    return np.nan_to_num(curve.values[start:end], nan=np.inf, posinf=np.inf)


def _obstacle(fit: FitRecord, data: SeenData) -> str:
    if fit.has_several_losses:
        return "it trains on several losses in turn"
    if not (fit.initial and fit.transcript and fit.transcript.batches):
        return "its model cannot be copied, or it took too few steps"
    if not (data.validation and data.validation.sample and data.validation.loss.readings):
        return "no validation rows with their targets were seen in PyTorch"
    return ""


def _left_out(fit: FitRecord, diagnosis: Evidence) -> list[Tensor]:
    """The weights that the script's optimiser was found not to change."""
    for finding in diagnosis.findings:
        if finding.code == "not-in-optimizer":
            layers = [x for x in layers_of(fit.whole) if x.name in finding.evidence["layers"]]
            return [weight for layer in layers for weight in layer.weights]
    return []


def _is_from_a_hub(model: nn.Module) -> bool:
    return any(getattr(part, "name_or_path", "") for part in model.modules())
