"""Which of a script's evaluations is its validation, and whether it holds training rows."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitdoctor.checks.studies import Repeats
from fitdoctor.checks.training import SharedWindows
from fitdoctor.core.arrays import Floats
from fitdoctor.torch.observing.evaluations import Stream, row_count
from fitdoctor.torch.observing.rows import Sample, hashes_of

_FEWEST_SHARED, _LEAST_SHARE = 5, 0.04
_COMPARED, _WIDEST = 50, 512  # rows whose near repeats are looked for, and in how many columns
_RUN, _MOST_VALUES = 6, 1 << 20  # values in a row that two windows must share, and those searched


def share_in(train: Sample, other: Sample) -> float:
    return float(np.isin(other.hashes, train.hashes).mean()) if len(other.hashes) else 0.0


def validation_among(
    streams: Mapping[Stream, Sample],
    train: Sample,
    is_whole: bool,
    steps: int,
    prints_validation: bool | None,
    train_rows: int | None,
) -> Stream | None:
    """Many scripts score their training rows too, and some score nothing else until the end.

    `is_whole` says that `train` holds all training rows.
    `prints_validation` is None for a script that prints no curves at all.
    """
    most = max((stream.passes for stream in streams), default=0)
    regular = [stream for stream in streams if stream.passes >= min(3, most)]
    for group in regular, [stream for stream in streams if stream not in regular]:
        group = [stream for stream in group if not _is_mixture(train, streams[stream])]
        shares = {stream: share_in(train, streams[stream]) for stream in group}
        group.sort(key=lambda s: (round(shares[s], 1), not s.loss.readings, -s.loss.last))
        if not group:
            continue
        stream = group[0]
        held_out, share = streams[stream], shares[stream]
        if share < _LEAST_SHARE or not _are_distinctive(train, held_out):
            return stream
        if share < 0.9 * max(shares.values()) or (prints_validation and most > 1):
            return stream
        has_own_rows = row_count(stream.dataset) not in (None, train_rows) and len(group) == 1
        is_part = (has_own_rows or share_in(held_out, train) < 0.8) and stream.passes < steps / 2
        if is_whole and (share < 0.95 or (is_part and prints_validation is None)):
            return stream
    return None


def repeats_in(train: Sample, held_out: Sample) -> Repeats | SharedWindows:
    rows = len(held_out.hashes)
    shared = int(np.isin(held_out.hashes, train.hashes).sum())
    if shared < max(_FEWEST_SHARED, _LEAST_SHARE * rows) or not _are_distinctive(train, held_out):
        if windows := _shared_windows(train, held_out):
            return SharedWindows(windows, rows)
        shared = 0
    return Repeats(0, "validation set", rows, shared)


def _is_mixture(train: Sample, other: Sample) -> bool:
    """Of whole batches of training rows and whole batches of others: two sets scored in a loop."""
    ends = np.cumsum([len(batch) for batch in other.inputs])[:-1]
    shares = [
        part.mean() for part in np.split(np.isin(other.hashes, train.hashes), ends) if len(part)
    ]
    return {*shares} == {0, 1} and len(other.inputs[0]) > 1


def _matrix(sample: Sample, most_rows: int) -> Floats:
    """Shorter sequences are padded with zeros."""
    ends = np.cumsum([len(batch) for batch in sample.inputs])
    batches = [x.reshape(len(x), -1) for x in sample.inputs[: np.searchsorted(ends, most_rows) + 1]]
    width = max(batch.shape[1] for batch in batches)
    padded = [np.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in batches]
    return np.concatenate(padded)[:most_rows]


def _are_distinctive(train: Sample, held_out: Sample) -> bool:
    """Rows that repeat by nature also have neighbours that differ in just a column or two."""
    rows = _matrix(train, _MOST_VALUES // train.inputs[0][0].size + 1)
    if _are_recombined(rows):
        return False
    hashes, firsts = np.unique(hashes_of(rows), return_index=True)
    is_shared = np.isin(hashes, held_out.hashes)
    rows = rows[firsts, :: rows.shape[1] // _WIDEST + 1]
    if len(rows) < 10:
        return False
    if rows.shape[1] == 1:
        return bool((rows != rows.round(3)).mean() > 0.9)
    shared = (rows[is_shared] if is_shared.any() else rows)[:_COMPARED]
    distances = [np.partition((rows != row).sum(1), 1)[1] for row in shared]
    return bool(np.median(distances) >= min(3, rows.shape[1]))


def _are_recombined(rows: Floats) -> bool:
    """Whether the same halves recur in different rows, as in text from a small grammar."""
    if rows.shape[1] < 2 * _RUN:
        return False
    whole, *halves = (
        len(np.unique(hashes_of(x))) for x in (rows, *np.array_split(rows, 2, axis=1))
    )
    return max(halves) < 0.7 * whole


def _shared_windows(train: Sample, held_out: Sample) -> int:
    """Windows cut from one series and split at random: a stretch of one lies shifted in another."""
    width = train.inputs[0][0].size
    if width <= _RUN or not held_out.inputs or held_out.inputs[0][0].size != width:
        return 0
    rows, others = _matrix(train, _MOST_VALUES // width + 1), _matrix(held_out, 4096)
    at = (width - _RUN) // 2
    stretches = others[:, at : at + _RUN]
    # Counts, tokens and pixels repeat short stretches by chance.
    is_telling = (np.diff(np.sort(stretches)) != 0).all(1)
    if len(np.unique(rows[:2000])) < min(300, len(rows) / 4) or (rows == rows.round()).all():
        return 0
    known = [
        np.delete(hashes_of(sliding_window_view(part, _RUN, axis=1)), at, axis=1).ravel()
        for part in np.array_split(rows, 16)
        if len(part)
    ]
    shared = int((np.isin(hashes_of(stretches), np.concatenate(known)) & is_telling).sum())
    # A split by time shares a few windows at its edge, and only those.
    is_beyond_edge = shared > len(others) / 2 and shared > train.inputs[0].shape[1]
    return round(shared / len(others) * len(held_out.hashes)) if is_beyond_edge else 0
