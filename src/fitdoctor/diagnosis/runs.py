"""The verdict on a training run, from its curves alone."""

import numpy as np

from fitdoctor.core.evidence import Evidence, History, Verdict
from fitdoctor.core.runs import Run, RunCurves


def judge_run(curves: RunCurves, run: Run) -> Evidence:
    """Pure, and cheap enough to call after every validation."""
    train, validation = curves.train, curves.validation
    finite = np.isfinite(validation.values)
    best = int(np.where(finite, validation.values, np.inf).argmin()) if finite.any() else None
    history = History(
        "loss",
        validation.steps.tolist(),
        [v if np.isfinite(v) else None for v in train.values.tolist()],
        [v if np.isfinite(v) else None for v in validation.values.tolist()],
        None if best is None else int(validation.steps[best]),
        None if best is None else float(validation.values[best]),
        float(validation.values[-1]) if finite[-1:].any() else None,
        [],
        unit=curves.unit,
        train_steps=train.steps.tolist(),
    )
    verdict: Verdict = "unknown"
    if not np.isfinite(train.values).all():
        verdict = "unstable"
    elif best is not None and len(validation) >= 5:
        end = np.median(validation.values[-3:])
        verdict = "overfit" if end > 1.05 * validation.values[best] else "good"
    return Evidence(verdict, f"The run is {verdict}.", "", history=history, subject="log", run=run)
