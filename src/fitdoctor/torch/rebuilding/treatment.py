"""`run --treat`: a script's diagnosis, with the study of its rebuilt training added to it."""

import math
import os
from dataclasses import replace
from time import monotonic

import safetensors.torch
from torch import nn

from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.backends.torch.training import state_of
from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Evidence, History
from fitdoctor.core.phrases import number, percent
from fitdoctor.execution.options import Options
from fitdoctor.report.report import Report
from fitdoctor.study.modules import study_module
from fitdoctor.torch.observing.session import Session
from fitdoctor.torch.rebuilding.backend import ScriptBackend
from fitdoctor.torch.rebuilding.edits import users_name
from fitdoctor.torch.rebuilding.refusal import CannotRebuild

_UNFAIR = {"test-overlap", "classes-differ", "preprocessing-differs", "leak", "wrong-mode"}
_BY_HAND = {"miswired-loss", "non-finite-data", "non-finite-operation", "detached"}
_BY_HAND |= {"rows-mixed", "output-range"}
_CALL = """\
# To treat it yourself, fill in this call.
from fitdoctor.torch import treat

report = treat(
    lambda: ...,  # builds a fresh model
    training_loader,
    loss,  # or None, if the model returns its own
    valid=validation_loader,
    make_optimizer=lambda parameters: ...,
    make_scheduler=None,  # or lambda optimizer, steps: ...
    epochs=...,
)
print(report)
"""


def treat_script(session: Session, diagnosis: Evidence, options: Options, status: int) -> Report:
    """Of the last fit. Where it is not treated, a note in the diagnosis says why."""
    if status:
        return _untreated(diagnosis, "it did not run to its end")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        return _untreated(replace(diagnosis, snippet=_CALL), "it trains in several processes")
    for code in [finding.code for finding in diagnosis.findings]:
        if code in _UNFAIR:
            return _untreated(diagnosis, f"its score is not a fair one. Fix {code} first")
        if code in _BY_HAND:
            return _untreated(diagnosis, f"no experiment can mend {code}. Fix that first")
    try:
        if session.failure or not (fit := session.last_fit):
            raise CannotRebuild("its training was not seen to the end")
        options = replace(options, began=monotonic())
        with sole_use():
            backend = ScriptBackend(fit, session.observer, diagnosis)
        study, model = study_module(backend, None, options)
    except CannotRebuild as reason:
        return _untreated(replace(diagnosis, snippet=_CALL), str(reason))
    except InputError as error:
        return _untreated(diagnosis, f"the study refused it. {str(error).rstrip('.')}")
    except KeyboardInterrupt:
        return _untreated(diagnosis, "the study was interrupted")
    except Exception as error:  # The diagnosis is worth keeping. The text may quote user data.
        failure = f"its rebuilt training failed ({type(error).__name__})"
        return _untreated(replace(diagnosis, snippet=_CALL), failure)
    weights = _weights(model) if isinstance(model, nn.Module) else None
    return Report(_joined(diagnosis, study, backend, options), None, weights)


def _untreated(diagnosis: Evidence, reason: str) -> Report:
    assert diagnosis.run
    notes = [*diagnosis.run.notes, f"The script was not treated, because {reason}."]
    return Report(replace(diagnosis, run=replace(diagnosis.run, notes=notes)))


def _weights(model: nn.Module) -> bytes:
    """Under the names that the script's own model has for them, if it is one module."""
    state = {name: value.cpu() for name, value in state_of(model).items()}
    state.pop("placeholder", None)  # for an optimiser that holds none of the script's weights
    parts = len(model.get_submodule("parts")._modules)
    return safetensors.torch.save({users_name(name, parts): value for name, value in state.items()})


def _joined(
    diagnosis: Evidence, study: Evidence, backend: ScriptBackend, options: Options
) -> Evidence:
    assert diagnosis.run and study.score
    agreement = "follows its curves" if backend.validations > 1 else "ends where the script did"
    note = f"The training was rebuilt from its first weights and batches, and {agreement}."
    if study.changes:
        note += " The saved weights are for the script with the changes below."
    has_learned = _has_learned(diagnosis, study)
    is_checked = not study.partial or study.score.start is not None
    settings = {"effort": options.effort} | ({"budget": options.budget} if options.budget else {})
    return replace(
        diagnosis,
        next_step=_next_step(diagnosis, study),
        run=replace(diagnosis.run, notes=diagnosis.run.notes + [note] * is_checked),
        treated_history=study.treated_history and _in_steps(study.treated_history, backend),
        score=study.score,
        remedies=[effect for effect in study.remedies if effect.name != "more-data"],
        combined=study.combined,
        changes=study.changes if has_learned else {},
        snippet=study.snippet if has_learned else "",
        engine=study.engine,
        partial=study.partial,
        interrupted=study.interrupted,
        settings=settings,
    )


def _in_steps(history: History, backend: ScriptBackend) -> History:
    def step(epoch: int) -> int:
        return round(epoch * backend.steps_per_epoch)

    steps, best = list(map(step, history.steps)), history.best_step and step(history.best_step)
    return replace(history, steps=steps, best_step=best, unit="step")


def _has_learned(diagnosis: Evidence, study: Evidence) -> bool:
    """On a few rows, a model may be far worse than a constant, and a remedy still worth having."""
    score = study.score
    if not score or score.treated is None or diagnosis.verdict == "no-signal":
        return False
    return diagnosis.verdict == "overfit" or score.treated < 0.99 * (score.constant or math.inf)


def _next_step(diagnosis: Evidence, study: Evidence) -> str:
    score = study.score
    if not (score and study.changes and _has_learned(diagnosis, study)):
        return f"No change that was tried clearly helps. {diagnosis.next_step}"
    before = "diverges" if score.start is None else f"ends at {number(score.start)}"
    own = diagnosis.history and diagnosis.history.last_value
    text = (
        f"Make the changes below. With them the validation loss is {number(score.treated)}; "
        f"without them the rebuilt run {before}"
    )
    is_near = own and score.start and abs(own / score.start - 1) < NEGLIGIBLE_GAIN
    text += "." if is_near or not own else f", and your own ended at {number(own)}."
    outcomes = {effect.outcome for effect in [*study.remedies, study.combined] if effect}
    if "helped" not in outcomes:
        text += " With so few validation rows, that gain may be luck."
    if score.start and score.longer is not None and score.longer < score.start:
        alone = percent(1 - score.longer / score.start)
        text += f" Training as long, with no remedy, gains {alone}."
    if (score.treated or 0) > (score.constant or math.inf):
        text += f" That is still worse than a constant guess, at {number(score.constant)}."
    codes = [finding.code for finding in diagnosis.findings]
    is_mended = "class-ignored" not in codes or "balance" in study.changes
    return text if is_mended else f"{text} {diagnosis.next_step}"
