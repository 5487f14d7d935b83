"""Decides which series are the training loss, the validation loss and the metric: by their names
where those say it, and otherwise by how their curves behave, with a note."""

import re
from dataclasses import dataclass, field

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.core.errors import InputError
from fitdoctor.core.phrases import listing
from fitdoctor.logs import names
from fitdoctor.logs.log import Log

_PART = re.compile(r"(train|val)[/_]\w+_loss", re.IGNORECASE)  # such as val/box_loss
_NAME_THEM = "To choose, give --train-loss, --val-loss or --metric."


@dataclass(frozen=True)
class Wanted:
    """The series that the user named. A loss may be a sum, as "box+cls"."""

    train: str | None = None
    validation: str | None = None
    metric: str | None = None  # a name that is not known needs ":max" or ":min" after it


@dataclass
class SeriesChoice:
    train: list[str]  # summed
    validation: list[str]
    notes: list[str] = field(default_factory=list)
    metric: str = ""
    train_metric: str = ""  # the same score on the training set
    higher_is_better: bool = True


def choose(log: Log, wanted: Wanted) -> SeriesChoice:
    higher = _directions(log, _without_summaries(log))
    choice = _as_wanted(log, _losses(log, higher), wanted)
    losses = choice.train + choice.validation
    scores = {n: up for n, up in higher.items() if n not in losses and not names.is_loss(n)}
    _choose_metric(log, choice, scores, wanted.metric)
    if not (losses or choice.metric):
        raise InputError(f"Found no loss or validation score in {log.path}. {_series_listed(log)}")
    if unused := _unused(log, higher, [*losses, choice.metric, choice.train_metric]):
        choice.notes.append(f"Not used: {listing(unused, 6, repr)}. {_NAME_THEM}")
    return choice


def _unused(log: Log, higher: dict[str, bool | None], used: list[str]) -> list[str]:
    """Held-out series first. Counts are left out, and so are other averages of what was used."""
    kinds = {(names.set_of(name), names.qualifier(name)) for name in filter(None, used)}
    unused = [name for name in higher if (names.set_of(name), names.qualifier(name)) not in kinds]
    unused = [n for n in unused if higher[n] is not None or np.ptp(log.series[n].finite % 1)]
    return sorted(unused, key=lambda name: not names.is_held_out(name))


def with_direction(metric: str) -> tuple[str, bool]:
    """The name, and whether higher is better."""
    name, _, direction = metric.rpartition(":")
    if name and direction.strip().lower() in ("max", "min"):
        return name, direction.strip().lower() == "max"
    if (higher := names.higher_is_better(metric)) is None:
        ways = f"Say so: {metric + ':max'!r}, or {metric + ':min'!r}."
        raise InputError(f"It is not known whether a higher {metric!r} is better. {ways}")
    return metric, higher


def _series_listed(log: Log) -> str:
    if not log.series:
        return " ".join(["It has no named numbers yet.", *log.notes])
    return f"Its series are {listing([*log.series], 30, repr)}. {_NAME_THEM}"


def _named(log: Log, name: str, is_loss: bool = False) -> str:
    """As it is spelled, or by some of its words if they fit no other."""
    alike = [other for other in log.series if {*names.words(name)} <= {*names.words(other)}]
    alike = [other for other in alike if names.words(other) == names.words(name)] or alike
    if name not in alike and len(alike) != 1:
        raise InputError(f"{log.path} has no one series {name!r}. {_series_listed(log)}")
    if is_loss and names.higher_is_better(name):
        raise InputError(f"{name!r} is not a loss, since higher is better. Give it as --metric.")
    return name if name in alike else alike[0]


def _terms(log: Log, typed: str | None) -> list[str]:
    """The series that make up a loss which the user named."""
    if not typed:
        return []
    parts = [typed] if typed in log.series else typed.split("+")
    return [_named(log, name, is_loss=True) for name in parts]


def _as_wanted(log: Log, choice: SeriesChoice, wanted: Wanted) -> SeriesChoice:
    train, validation = _terms(log, wanted.train), _terms(log, wanted.validation)
    is_swapped = (validation and validation == choice.train) or (
        train and train == choice.validation
    )
    if is_swapped:
        choice = SeriesChoice(choice.validation, choice.train)
    losses = sorted(filter(names.is_reading, log.series), key=names.preference)
    of_training = [name for name in losses if not names.is_held_out(name)]
    counterparts = [_counterpart(name, of_training) for name in validation]
    train = train or (counterparts if counterparts and all(counterparts) else choice.train)
    return SeriesChoice(train, validation or choice.validation, [] if validation else choice.notes)


def _without_summaries(log: Log) -> list[str]:
    """A figure that each fit logs once closes it, unless the run has only just begun."""
    rows = {name: series.rows for name, series in log.series.items() if names.is_reading(name)}
    losses = [rows[name] for name in rows if names.is_loss(name)] or [*rows.values()]
    most = max([np.empty(0, np.intp), *losses], key=len)
    clock = log.steps if log.epochs is None else log.epochs
    fits = 1 if clock is None else 1 + (np.diff(clock[most]) < 0).sum()
    kept = [name for name in rows if len(rows[name]) > min(fits, len(most) - 1)]
    if clock is not None:  # Steps may start again in each epoch.
        kept += [n for n in rows if len(rows[n]) > 2 and (np.diff(clock[rows[n]]) > 0).all()]
    if not names.held_out(name for name in kept if not names.higher_is_better(name)):
        kept += [name for name in rows if names.split_of(name) == "validation"]
    return [name for name in rows if name in kept]


def _directions(log: Log, readings: list[str]) -> dict[str, bool | None]:
    """Whether higher is better. The curve decides for a name such as "val" or "val score", and for
    any name if no loss is known. It is the training set's curve where there is one."""
    higher = {name: names.higher_is_better(name) for name in readings}
    is_counted = log.epochs is not None or log.steps is not None
    has_loss = False in higher.values()
    unknown = [name for name in readings if higher[name] is None]
    for name in unknown:
        alike = [n for n in unknown if names.qualifier(n) == names.qualifier(name)]
        first = min(alike, key=names.is_held_out)
        values, quantity = log.series[first].finite, names.qualifier(name)
        gain, fall = values.max() - values[0], values[0] - values.min()
        is_share = values.min() >= 0 and values.max() <= (100 if values[0] > 10 else 1)
        # A score gains most of its height early. A validation loss that overfits gains it late.
        is_alone = has_loss and not quantity and names.is_held_out(first)
        is_late = is_alone and values[len(values) // 3] - values[0] < gain / 2
        is_open = not has_loss or quantity in ((), ("score",))
        if is_open and len(values) > 2 and (names.split_of(name) or (is_counted and not has_loss)):
            falls = fall > max(gain, 0.15 * abs(values[0])) and (values % 1).any()
            if is_share and not is_late and gain > max(2 * fall, 0.01 * values[0]):
                higher[name] = True
            elif falls or is_alone or not (quantity or names.is_held_out(first)):
                higher[name] = False
    return higher


def _losses(log: Log, higher: dict[str, bool | None]) -> SeriesChoice:
    named = list(filter(names.is_loss, higher))
    # Beside a loss that says so, an error such as the RMSE is only a score.
    lower = [n for n in higher if not named or not names.qualifier(n) or _counterpart(n, named)]
    losses = sorted(named + [n for n in lower if higher[n] is False], key=names.preference)
    train, validation = [n for n in losses if not names.is_held_out(n)], names.held_out(losses)
    counterparts = {name: other for name in validation if (other := _counterpart(name, train))}
    first = next(iter(counterparts if counterparts and not named else validation), "")
    parts = {other: name for name, other in counterparts.items() if _PART.fullmatch(other)}
    paired = [counterparts[first]] if first in counterparts else train[:1]
    choice = SeriesChoice(paired, [first] if first else [])
    if not train and validation:
        choice = _by_shape(log, names.numbered_sets(validation))
    elif not first and train and names.higher_is_better(train[0]) is None:
        choice = _by_shape(log, train[:2]) if train[1:] else SeriesChoice([], [])
    elif len(parts) > 1 and names.qualifier(first):
        own = [name for name in dict.fromkeys(train) if name in parts]
        note = "There is no total loss, so its parts were added up."
        choice = SeriesChoice(own, [parts[name] for name in own], [note])
    elif first in counterparts:
        other = counterparts[first]
        if _rise(log.series[other].finite) > 0.2 and _rise(log.series[first].finite) == 0:
            choice.notes.append(f"Only {other!r} turns up again, so the two names may be swapped.")
    if choice.validation:
        name = choice.validation[0]
        if names.higher_is_better(name) is None:
            choice.notes.append(f"{name!r} was taken for the validation loss, by its curve.")
        elif names.split_of(name) == "test":
            choice.notes.append(f"{name!r} stands in for a validation loss.")
    return choice


def _by_shape(log: Log, sets: list[str], sign: int = 1) -> SeriesChoice:
    """The training set ends lowest and at its own best, and is usually listed first. Boosting
    libraries stop on the last set."""
    curves = [sign * log.series[name].finite for name in sets]
    ends = np.array([curve[-1] for curve in curves])
    at = int(ends.argmin()) if ends[0] - ends.min() > 0.05 * max(map(np.ptp, curves)) else 0
    note = "The names do not say which set is training. By its curve, it is"
    if len(sets) == 1:
        only_improves = names.set_of(sets[0])[1] and (np.diff(curves[0]) <= 0).all()
        doubt = f"{sets[0]!r} only improves. Is it the training set?"
        return SeriesChoice([], sets, [doubt] if only_improves else [])
    if names.split_of(sets[0]) == "test" or _rise(curves[at]) > 0.1:
        return SeriesChoice([], sets[-1:], [f"{note} none of them."])
    others = sets[:at] + sets[at + 1 :]
    return SeriesChoice([sets[at]], others[-1:], [f"{note} {sets[at]!r}."])


def _rise(values: Floats) -> float:
    return float((values[-1] - values.min()) / (np.ptp(values) or 1))


def _validation_scores(log: Log, choice: SeriesChoice, scores: dict[str, bool | None]) -> list[str]:
    """Those of the set that the validation loss is measured on, the most important first."""
    known = [n for n in scores if scores[n] is not None and len(log.series[n].rows) > 1]
    known.sort(key=names.metric_rank)
    held_out = [name for name in known if name in names.held_out(known)]
    if not choice.validation:
        return held_out
    loss, order = choice.validation[0], list(log.series)
    if own := names.of_the_same_set(loss, known) or held_out:
        return own
    # A bare score is validation's if it follows that loss, or if the other loss says "train".
    start = 0 if all(map(names.split_of, choice.train)) else order.index(loss)
    bare = [name for name in known if name in order[start:] and not names.split_of(name)]
    bare = [n for n in bare if abs(len(log.series[n].rows) - len(log.series[loss].rows)) < 2]
    return [name for name in bare if names.higher_is_better(name) is not None]


def _choose_metric(
    log: Log, choice: SeriesChoice, scores: dict[str, bool | None], wanted: str | None
) -> None:
    if wanted:
        name, choice.higher_is_better = with_direction(wanted)
        choice.metric = _named(log, name)
    elif own := _validation_scores(log, choice, scores):
        sets = own[:1] if choice.validation else names.numbered_sets(own)
        pair = _by_shape(log, sets, -1 if scores[own[0]] else 1)
        [choice.metric], choice.train_metric = pair.validation, "".join(pair.train)
        choice.higher_is_better = bool(scores[own[0]])
        choice.notes += pair.notes
        if names.higher_is_better(own[0]) is None or not names.split_of(own[0]):
            kind = f"a validation score, better when {'higher' if scores[own[0]] else 'lower'}"
            choice.notes.append(f"{choice.metric!r} was taken for {kind}.")
    if choice.metric and not choice.train_metric:
        training_set = names.set_of("".join(choice.train))
        of_training = [name for name in scores if names.set_of(name) == training_set]
        choice.train_metric = _counterpart(choice.metric, of_training)


def _counterpart(name: str, among: list[str]) -> str:
    """The same quantity on another set, or ""."""
    return next((n for n in among if names.qualifier(n) == names.qualifier(name) and n != name), "")
