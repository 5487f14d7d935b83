"""Copies of one record, which would flatter a score if a split parted them."""

from dataclasses import replace

import numpy as np

from fitdoctor.core.arrays import Ints
from fitdoctor.core.dataset import Dataset

# Repeats count as copies when there are this many times more than independent columns give.
_ABOVE_CHANCE = 2
# A table of fewer distinct rows than this, each repeated ten times over, is a table of cells
# that fresh rows will fall into as well.
_FEW_CELLS = 50


def bind_copies(data: Dataset) -> tuple[Dataset, int]:
    """The data with each record's copies in one group, and how many copies that binds."""
    if data.times is not None:
        return data, 0  # Copies share their time, so no forward split parts them.
    records = _row_codes(data, shuffled=False)
    distinct = int(records.max()) + 1
    copies = len(data) - distinct
    if not copies or distinct < min(_FEW_CELLS, max(5, len(data) / 10)):
        return data, 0
    if copies <= _ABOVE_CHANCE * (len(data) - 1 - _row_codes(data, shuffled=True).max()):
        return data, 0
    groups = records if data.groups is None else _merged_groups(data.groups, records)
    return replace(data, groups=groups), copies


def shared_rows(data: Dataset, other: Dataset) -> int:
    """How many rows of `other` are in `data`, if that is more than repeat within `data`."""
    both = replace(data, x=np.concatenate([data.x, other.x]), y=np.append(data.y, other.y))
    ours, theirs = np.split(_row_codes(both, shuffled=False), [len(data)])
    shared, usual = np.isin(theirs, ours), np.mean(np.bincount(ours)[ours] > 1)
    return int(shared.sum()) if shared.mean() > _ABOVE_CHANCE * usual else 0


def _row_codes(data: Dataset, shuffled: bool) -> Ints:
    """A code per row, equal for equal rows; or the same with each column shuffled apart."""
    rng = np.random.default_rng(0)
    hashes = np.zeros(len(data), np.uint64)
    for column in (data.y, *data.x.T):
        bits = column.view(f"u{column.itemsize}")
        hashes ^= rng.permutation(bits) if shuffled else bits
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return np.unique(hashes, return_inverse=True)[1]


def _merged_groups(groups: Ints, records: Ints) -> Ints:
    """The user's groups, merged where they share a record, unless that merges most of them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(groups)), (groups, records))).tocsr()
    count, merged = connected_components(links @ links.T, directed=False)
    return merged[groups] if count >= max(2, groups.max() / 2) else groups
