"""Across files: a run stored twice counts once, and one that goes on elsewhere is joined."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fitdoctor.core.runs import Curve, RunCurves
from fitdoctor.logs import sheets
from fitdoctor.logs.curves import LoggedRun

_ROUNDING = {"rtol": 1e-3, "atol": 6e-5}  # some formats keep four decimals
_LARGEST_JUMP = 0.25  # how far the loss may differ where one run takes over from another


def without_copies(runs: list[LoggedRun]) -> list[LoggedRun]:
    kept: list[LoggedRun] = []
    for found in sorted(runs, key=_completeness, reverse=True):
        original = next((other for other in kept if _is_copy(found, other)), None)
        if original is None:
            kept.append(found)
        elif found.run.format != original.run.format:
            note = f"The same run is also stored as {found.run.format}."
            if note not in original.run.notes:
                original.run.notes.append(note)
    return [found for found in runs if found in kept]


def _completeness(found: LoggedRun) -> tuple[int, bool, int]:
    whole = found.run.format != "TensorBoard" and "console" not in found.run.format
    return len(found.curves.validation), whole, len(found.curves.train)


def _shared_folder(found: LoggedRun) -> Path | None:
    """The folder, for formats that write one run to several files in it."""
    if found.run.format not in (sheets.HUGGING_FACE, sheets.MMENGINE):
        return None
    folder = found.path.parent
    return folder.parent if re.fullmatch(r"checkpoint-\d+", folder.name) else folder


def _is_copy(short: LoggedRun, full: LoggedRun) -> bool:
    folder = _shared_folder(short)
    together = folder is not None and folder == _shared_folder(full) and short.path != full.path
    part, whole = short.main_curve, full.main_curve
    if len(short.curves.validation):
        whole = full.curves.validation
    elif len(short.curves.train):
        whole = full.curves.train
    is_other = together or short.run.format != full.run.format
    if not (is_other and (1 if together else 3) <= len(part) <= len(whole)):
        return False
    by_step = np.searchsorted(whole.steps, part.steps).clip(max=len(whole) - 1)
    ways = whole.values[: len(part)], whole.values[by_step]
    return any(np.allclose(part.values, values, equal_nan=True, **_ROUNDING) for values in ways)


def joined(runs: list[LoggedRun]) -> list[LoggedRun]:
    chains: list[list[LoggedRun]] = []
    for found in sorted(runs, key=lambda found: found.main_curve.steps[0]):
        late = found.main_curve.steps[0] > 1
        jumps = [_jump_between(chain[-1], found) for chain in chains] if late else []
        if jumps and min(jumps) < _LARGEST_JUMP:
            chains[jumps.index(min(jumps))].append(found)
        else:
            chains.append([found])
    chains.sort(key=lambda chain: runs.index(chain[0]))
    return [_as_one(chain) for chain in chains]


def _jump_between(earlier: LoggedRun, later: LoggedRun) -> float:
    """How far the loss differs where `later` would take over; infinite if it cannot."""
    old, new = earlier.main_curve, later.main_curve
    alike = earlier.run.series == later.run.series and earlier.curves.unit == later.curves.unit
    if not alike or earlier.path.parent.parent != later.path.parent.parent:
        return np.inf
    stride = max(np.diff(curve.steps).max(initial=1) for curve in (old, new))
    start, end = old.steps[0], old.steps[-1]
    # It must begin in the second half of the earlier run, or just after, and get further.
    if not max((start + end) / 2, 1.5 * stride) < new.steps[0] <= end + 2 * stride:
        return np.inf
    before = old[old.steps < new.steps[0]].finite.values[-3:]
    after = new.finite.values[:3]
    if new.steps[-1] <= end or not len(before) or not len(after):
        return np.inf
    with np.errstate(all="ignore"):
        nearest = np.abs(before[:, None] - after).min() / np.abs(before).max()
    return float(np.nan_to_num(nearest, nan=np.inf))


def _as_one(chain: list[LoggedRun]) -> LoggedRun:
    whole = chain[0]
    for later in chain[1:]:
        old, new = whole.curves, later.curves
        pairs = zip(old.metrics, new.metrics, strict=True)
        metrics = tuple(replace(now, curve=_followed(then.curve, now.curve)) for then, now in pairs)
        losses = _followed(old.train, new.train), _followed(old.validation, new.validation)
        curves = RunCurves(*losses, metrics, old.unit, rates=_followed(old.rates, new.rates))
        place = later.path.relative_to(later.path.parent.parent)
        where = later.run.name if later.path == whole.path else place
        step = later.main_curve.steps[0]
        note = f"It was joined to {where}, where it goes on from {new.unit} {step}."
        notes = list(dict.fromkeys([*whole.run.notes, *later.run.notes, note]))
        whole = LoggedRun(whole.path, replace(whole.run, notes=notes), curves)
    return whole


def _followed(old: Curve, new: Curve) -> Curve:
    old = old[old.steps < new.steps[0]] if len(new) else old
    return Curve(np.append(old.steps, new.steps), np.append(old.values, new.values))
