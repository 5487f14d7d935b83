"""Targets that are computed from a few columns: a copy, a sum, a product or a comparison.

Axes: (columns, rows), in the table's own units.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fitdoctor.core.arrays import Floats, Ints

_MOST_COLUMNS, _MOST_TERMS = 200, 5
_FEWEST_ROWS, _FEWEST_VALUES, _FEWEST_OF_A_CLASS = 30, 12, 15
_PILE = 0.2  # a share of the rows with one target, such as zero, which any formula may hit
_SUM = "a sum or difference"
_ALIKE = 0.5  # the correlation of two columns that measure the same kind of thing


class Formula(NamedTuple):
    columns: list[int]
    kind: str  # such as "a sum or difference"
    share: float  # of the rows for which it holds


class _Form(NamedTuple):
    """The columns and the target, transformed so that one kind of formula is linear."""

    kind: str
    x: Floats  # (terms, rows)
    y: Floats
    columns: Ints  # (terms,) from which each was made
    most_weighted: int  # the most terms that may have other weights than 1 and -1


def find_formula(x: Floats, y: Floats, tolerance: float, share: float) -> Formula | None:
    """One that meets `share` of the targets to within `tolerance` of their interquartile range."""
    _, levels, counts = np.unique(y, return_inverse=True, return_counts=True)
    varied = counts[levels] < _PILE * len(y)
    for form in _forms(x[:, varied], y[varied]):
        if len(form.y) < max(_FEWEST_ROWS, share * varied.sum()):
            continue
        for terms in _likeliest_terms(form.x, form.y):
            held, weights = _holds(form.x[terms], form.y, tolerance, share)
            if held < share:
                continue
            columns = np.unique(form.columns[terms]).tolist()
            is_plain = len(terms) <= form.most_weighted or np.allclose(abs(weights), 1, atol=0.01)
            if is_plain and len(columns) == len(terms) > 1:
                return Formula(columns, form.kind, held)
            if len(terms) == 1 and form.kind == _SUM:
                return Formula(columns, "a copy", held)
            break  # More terms would hold too, and add nothing.
    return None


def _forms(x: Floats, y: Floats) -> Iterator[_Form]:
    columns = np.arange(len(x))
    yield _Form(_SUM, x, y, columns, most_weighted=2)
    x, y = x[:, y > 0], np.log(y[y > 0])
    logarithms = _logarithms(x)
    yield _Form("a product or ratio", logarithms, y, columns, most_weighted=2)
    # A tax or a discount is written as a share, or else in percent.
    largest = np.fmax.reduce(np.abs(x), axis=1, initial=0)
    rated = np.flatnonzero(largest <= 100)
    if not len(rated) or len(x) > _MOST_COLUMNS:
        return
    rates = x[rated] / np.where(largest[rated, None] <= 1, 1, 100)
    raised, lowered = _logarithms(1 + rates), _logarithms(1 - rates)
    # Each sign is first tried alone: they are so alike that a few odd rows would confuse them.
    for factors in [raised], [lowered], [raised, lowered]:
        terms = np.concatenate([logarithms, *factors])
        sources = np.append(columns, np.tile(rated, len(factors)))
        yield _Form("a product, such as a × (1 + b),", terms, y, sources, most_weighted=0)


def _logarithms(x: Floats) -> Floats:
    return np.log(np.where(x > 0, x, np.nan))


def find_comparison(x: Floats, y: Floats, share: float) -> Formula | None:
    """Two like columns, of which neither tells the two classes apart, but their difference does."""
    for columns in [terms for terms in _likeliest_terms(x, y) if len(terms) == 2]:
        complete = ~np.isnan(x[columns]).any(axis=0)
        (first, second), labels = x[columns][:, complete], y[complete]
        if min(labels.sum(), (1 - labels).sum()) < _FEWEST_OF_A_CLASS:
            continue
        held = _separation(first - second, labels)
        alone = max(_separation(first, labels), _separation(second, labels))
        if held >= share and alone < 0.9 and np.corrcoef(first, second)[0, 1] >= _ALIKE:
            return Formula(columns, "a comparison", held)
    return None


def _separation(values: Floats, labels: Floats) -> float:
    """The balanced accuracy of the best threshold."""
    order = np.argsort(values, kind="stable")
    ones, zeros = (np.cumsum(side[order]) / side.sum() for side in (labels, 1 - labels))
    return 0.5 + float(np.abs(ones - zeros)[:-1][np.diff(values[order]) > 0].max(initial=0)) / 2


def _likeliest_terms(x: Floats, y: Floats) -> list[list[int]]:
    """The best column for a linear fit, the best pair, and then that pair with more and more."""
    present = ~np.isnan(x)
    counts = present.sum(axis=1, keepdims=True)
    centred = np.where(present, x - np.nansum(x, axis=1, keepdims=True) / counts.clip(1), 0)
    usable = np.flatnonzero((counts[:, 0] >= _FEWEST_ROWS) & (np.ptp(centred, axis=1) > 0))
    if not len(usable) or not np.ptp(y):
        return []
    centred, target = _unit_length(centred[usable]), _unit_length((y - y.mean())[None])[0]
    # A column is judged by the rows that have it.
    alone = np.abs(centred @ target) / np.sqrt(present[usable] @ target**2).clip(1e-9)
    best_first = np.argsort(-alone, kind="stable")[:_MOST_COLUMNS]
    usable, centred = usable[best_first], centred[best_first]
    chosen, among, with_y = [[0]], centred @ centred.T, centred @ target
    if len(usable) > 1:
        gains = (with_y - among * with_y[:, None]) ** 2 / (1 - among**2).clip(1e-9)
        explained = np.triu(with_y[:, None] ** 2 + gains, 1) - np.tri(len(usable))
        chosen.append([*map(int, np.unravel_index(explained.argmax(), among.shape))])
    while 1 < len(terms := chosen[-1]) < min(_MOST_TERMS, len(usable)):
        weights = np.linalg.lstsq(among[np.ix_(terms, terms)], among[terms])[0]
        left = (1 - (weights * among[terms]).sum(axis=0)).clip(1e-9)
        gains = (with_y - with_y[terms] @ weights) ** 2 / left
        gains[terms] = -1
        chosen.append([*terms, int(gains.argmax())])
    return [sorted(usable[terms].tolist()) for terms in chosen]


def _unit_length(rows: Floats) -> Floats:
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)  # first, as a square could overflow
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _holds(x: Floats, y: Floats, tolerance: float, share: float) -> tuple[float, Floats]:
    """The share of the complete rows that a linear formula meets, and its weights."""
    complete = ~np.isnan(x).any(axis=0)
    x, y = x[:, complete], y[complete]
    if len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_VALUES:
        return 0.0, np.zeros(len(x))
    widths = np.where(np.ptp(x, axis=1) > 0, np.ptp(x, axis=1), 1)
    design = np.column_stack([(x.T - np.median(x, axis=1)) / widths, np.ones(len(y))])
    kept = np.arange(len(y))
    for _ in range(3):  # A few rows that break the formula must not bend it.
        weights = np.linalg.lstsq(design[kept], y[kept])[0]
        misses = np.abs(design @ weights - y)
        kept = np.argsort(misses)[: int((2 * share - 1) * len(y))]
    spread = np.subtract(*np.quantile(y, [0.75, 0.25]))
    return float((misses <= tolerance * spread).mean()), weights[:-1] / widths
