"""`watch`: a diagnosis from within the user's own training loop."""

import math
import os
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self, SupportsFloat, overload

from torch import distributed, nn
from torch.optim import Optimizer

from fitdoctor.checks import gradients, loop, optimisation
from fitdoctor.checks.layers import Layers, in_a_run
from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.training import Updates
from fitdoctor.checks.verdict import judge
from fitdoctor.core.errors import InputError
from fitdoctor.core.runs import Curve, MetricCurve, Run, RunCurves
from fitdoctor.core.traces import Trace
from fitdoctor.torch.gradient_hooks import GradientHooks
from fitdoctor.torch.layers import unwrapped
from fitdoctor.torch.readout import Readout, as_reading
from fitdoctor.torch.recording import Recorder
from fitdoctor.torch.stopping import EarlyStopping, mean_over_ranks
from fitdoctor.torch.update_hooks import UpdateHooks
from fitdoctor.torch.warning import warn, warn_of

if TYPE_CHECKING:
    from fitdoctor.report.report import Report
    from fitdoctor.torch.watching_all import AllWatcher

Folder = str | os.PathLike[str]

CHECK_GROWTH = 1.05  # a curve is judged again when it is this much longer, to bound the cost
CONFIRMATIONS = 2  # further checks in a row that must agree before a curve is warned of
_LAYER_QUESTIONS = loop.QUESTION, gradients.QUESTION, optimisation.QUESTION
_NOT_MEASURED = (
    "Gradients were not measured: the optimiser took no step on readable gradients of this model."
)
_RUNNING_LOSS = (
    "The training loss is as the loop logged it. Dropout, augmentation or a penalty raise it, and "
    "can hide a gap to the validation loss."
)


@overload
def watch(*, out: Folder | None = None) -> "AllWatcher": ...
@overload
def watch(
    model: nn.Module,
    optimizer: Optimizer | None,
    patience: int | None = None,
    *,
    out: Folder | None = None,
) -> "Watcher": ...
def watch(
    model: nn.Module | None = None,
    optimizer: Optimizer | None = None,
    patience: int | None = None,
    *,
    out: Folder | None = None,
) -> "Watcher | AllWatcher":
    """Watches a training loop, and warns once of each kind of trouble.

        with watch(model, optimizer) as watcher:
            ...
            watcher.log(train_loss=loss)
        print(watcher.report())

    With `patience`, `watcher.should_stop` turns true after that many validations without a new
    best, and leaving the block restores the best weights, even after an error or Ctrl-C. With
    `out`, leaving it saves the report in that folder. Without a model, it finds the training by
    itself and needs no `log`.
    """
    if model is None:
        from fitdoctor.torch.watching_all import AllWatcher

        if optimizer is not None or patience is not None:
            raise InputError("watch needs the model first: watch(model, optimizer, patience).")
        return AllWatcher(out if _is_first_rank() else None)
    return Watcher(model, optimizer, patience, out)


def torch_optimizer(optimizer: Any) -> Optimizer | None:
    """From within the wrappers of Accelerate and Lightning."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer if hasattr(optimizer, "_optimizer_step_pre_hooks") else None


class Watcher:
    """What `watch` returns. It watches from the start, until `close` or the end of its block."""

    def __init__(
        self, model: nn.Module, optimizer: Any, patience: int | None, out: Folder | None
    ) -> None:
        self._model, self._out = unwrapped(model), out
        self._group = getattr(model, "process_group", None)
        if optimizer is not None and not (optimizer := torch_optimizer(optimizer)):
            raise InputError(
                "watch needs the torch.optim optimiser second: watch(model, optimizer)."
            )
        self._stopping = None if patience is None else EarlyStopping(self._model, patience)
        self.series = {"train": "train_loss", "validation": "val_loss"}  # as the report names them
        self.notes: list[str] = []
        self._traces = {name: Trace() for name in ("train", "validation", "accuracy", "rate")}
        self._next_check = dict.fromkeys(self._traces, 0.0)
        self._optimizer, self._logged = optimizer, 0
        self._warned: set[str] = set()
        self._suspected: dict[str, list[str]] = {}  # the last verdicts that each curve led to
        self._has_steps = self._is_closed = False
        self._readout = Readout()
        self._record = Recorder(self._on_gradients)
        self._gradient_hooks = optimizer and GradientHooks(
            self._model, optimizer, self._record, self._readout
        )
        self._update_hooks = optimizer and UpdateHooks(self._model, optimizer, self._on_gradients)
        self._log_rate(0)

    def log(
        self,
        *,
        train_loss: SupportsFloat | None = None,
        val_loss: SupportsFloat | None = None,
        val_accuracy: SupportsFloat | None = None,
        step: int | None = None,
    ) -> None:
        """Tensors are best passed as they are. `step` is by default the optimiser's count.

        An accuracy tells overconfidence from real mistakes.
        """
        if gradient_hooks := self._gradient_hooks:
            gradient_hooks.was_logged |= train_loss is not None
            step = gradient_hooks.steps if step is None else step
        step = step or 0
        self._has_steps |= bool(step)
        self._logged += 1
        if val_loss is not None or self._logged >= self._next_check["rate"]:
            self._log_rate(step)
        if train_loss is not None:
            self._readout.put(self._on_train_loss, step, as_reading(train_loss, "train_loss"))
        if val_accuracy is not None:
            self._traces["accuracy"].add(step, float(as_reading(val_accuracy, "val_accuracy")))
        if val_loss is not None:
            self._readout.flush()
            self._on_val_loss(step, float(as_reading(val_loss, "val_loss")))

    def snapshot(self) -> None:
        """With `patience`: the next `val_loss` belongs to the weights as they are now."""
        if self._stopping:
            self._stopping.snapshot()

    @property
    def should_stop(self) -> bool:
        """Always false without `patience`."""
        return bool(self._stopping and self._stopping.should_stop)

    def report(self) -> "Report":
        """Of the run so far."""
        from fitdoctor.report.report import Report

        self._readout.flush()
        losses, record = self._losses(), self._record
        steps = record.steps if record.reached or record.steps.skips else None
        evidence = judge(losses, self._layers(), steps, self._updates())
        notes = [_RUNNING_LOSS] * bool(losses.train) + [_NOT_MEASURED] * (not record.reached)
        series = {role: name for role, name in self.series.items() if self._traces[role].readings}
        run = Run(type(self._model).__name__, "live", series, self.notes + notes)
        return Report(
            replace(evidence, history=losses.history, flow=record.flow(), run=run, subject="live")
        )

    def close(self) -> None:
        """Stop watching, restore the best weights if given `patience`, and save if given `out`."""
        if self._is_closed:
            return
        self._readout.flush()  # first, since these readings came before the end
        self._is_closed = True
        if self._gradient_hooks:
            self._gradient_hooks.remove()
        if self._update_hooks:
            self._update_hooks.remove()
        if self._stopping:
            self._stopping.restore()
        if self._out is not None and _is_first_rank():
            self.report().save(self._out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        """The curves, the patience used and the best weights, for a checkpoint."""
        self._readout.flush()
        return {
            "steps": self._gradient_hooks.steps if self._gradient_hooks else 0,
            "traces": {name: asdict(trace) for name, trace in self._traces.items()},
            "stopping": self._stopping and self._stopping.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict`, after a restart."""
        self.resume_at(state["steps"])
        for name, trace in state["traces"].items():
            vars(self._traces[name]).update(asdict(Trace(**trace)))
        if self._stopping and state["stopping"]:
            self._stopping.load_state_dict(state["stopping"])

    def resume_at(self, step: int) -> None:
        """Count the optimiser's steps from here."""
        self._has_steps |= bool(step)
        if self._gradient_hooks:
            self._gradient_hooks.steps = step

    def _log_rate(self, step: int) -> None:
        """At each validation, and ever more rarely between them."""
        self._next_check["rate"] = CHECK_GROWTH * self._logged
        groups = self._optimizer.param_groups if self._optimizer else []
        if rates := [as_reading(g["lr"], "lr") for g in groups if g.get("lr") is not None]:
            self._readout.put(lambda *each: self._traces["rate"].add(step, max(each)), *rates)

    def _on_train_loss(self, step: int, value: float) -> None:
        trace = self._traces["train"]
        was_finite = math.isfinite(trace.last) or not trace.readings
        trace.add(step, value)
        if was_finite and not math.isfinite(value):
            self._next_check["train"] = 0
            self._suspected["train"] = ["unstable"] * CONFIRMATIONS  # it needs none
            self._check("train", step)
        elif abs(value) > optimisation.BLOW_UP * abs(trace.totals[0]):
            self._check("train", step)
        elif self._suspected:
            self._suspected.pop("train", None)

    def _on_val_loss(self, step: int, value: float) -> None:
        if self._stopping and not self._is_closed:
            if _is_distributed():
                value = mean_over_ranks(value, self._model, self._group)
            self._stopping.step(value)
        trace = self._traces["validation"]
        trace.add(step, value)
        if value == trace.lowest:
            self._suspected.pop("validation", None)
        else:
            self._check("validation", step)

    def _check(self, curve: str, step: int) -> None:
        """Asks the checks, when the latest reading gives cause."""
        readings = self._traces[curve].readings
        if readings < self._next_check[curve] or "unstable" in self._warned:
            return
        if curve == "validation" and "overfit" in self._warned:
            return
        self._next_check[curve] = CHECK_GROWTH * readings
        evidence = judge(self._losses())
        # A noisy curve that is judged again and again would fail once by chance.
        verdict, before = evidence.verdict, self._suspected.get(curve, [])
        self._suspected[curve] = [*before, verdict][-CONFIRMATIONS:]
        if (
            before == [verdict] * CONFIRMATIONS
            and verdict in {"broken", "unstable", "overfit"} - self._warned
        ):
            self._warned.add(verdict)
            warn(step, f"{verdict}. {evidence.summary} {evidence.next_step}")

    def _on_gradients(self, step: int) -> bool:
        """Whether there was new trouble to warn of."""
        warned = len(self._warned)
        facts = self._layers(), self._record.steps, self._updates()
        evidence = judge(*facts, questions=_LAYER_QUESTIONS)
        for finding in evidence.findings:
            # A spike and a lasting explosion share a code, but not their advice.
            if (kind := f"{finding.code} {finding.advice}") not in self._warned:
                self._warned |= {kind, "unstable"} if finding.code == "diverged" else {kind}
                warn_of(step, finding)
        return len(self._warned) > warned

    def _updates(self) -> Updates | None:
        log = self._update_hooks.log if self._update_hooks else None
        # Another optimiser, which is not watched, may train the rest later.
        return log.observed(self._model, is_over=False) if log and log.optimizer_steps else None

    def _layers(self) -> Layers | None:
        record, train = self._record, self._traces["train"]
        if not (record.first and record.latest and record.reached):
            return None
        loss = train if train.readings else self._traces["validation"]
        return in_a_run(record.first, record.latest, record.reached, loss, self._is_closed)

    def _losses(self) -> LoggedLosses:
        curves = [trace.curve(name == "validation") for name, trace in self._traces.items()]
        if not self._has_steps:  # losses alone were logged, so each counts as an epoch
            for curve, trace in zip(curves, self._traces.values(), strict=True):
                curve.steps[:] = [1 + at * trace.width for at in range(len(curve))]
        train, validation, accuracy, rates = curves
        metrics = (MetricCurve("val_accuracy", accuracy, True),) if len(accuracy) else ()
        unit, rates = ("step", rates) if self._has_steps else ("epoch", Curve())
        return LoggedLosses(RunCurves(train, validation, metrics, unit, rates=rates))


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _is_first_rank() -> bool:
    return not _is_distributed() or distributed.get_rank() == 0
