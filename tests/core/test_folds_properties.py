"""What must hold of splits for any mixture of classes, groups and times."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import hold_out, make_folds, thin

COUNTS, SEEDS, EITHER = st.integers(2, 10), st.integers(0, 2**32), st.booleans()


@st.composite
def tables(draw, groups=EITHER, times=EITHER):
    """A dataset with skewed classes, groups and times, and the rows of it to split."""
    size, random = draw(st.integers(1, 150)), np.random.default_rng(draw(SEEDS))

    def codes():
        shares = random.dirichlet(np.full(draw(st.integers(1, 40)), 0.5))
        return np.unique(random.choice(len(shares), size, p=shares), return_inverse=True)[1]

    y = codes()
    data = Dataset(
        x=np.zeros((size, 1), np.float32),
        levels=np.zeros(1, np.int64),
        columns=("x",),
        y=y.astype(float),
        classes=int(y.max() + 1) if y.any() and draw(st.booleans()) else 0,
        groups=codes() if draw(groups) else None,
        times=codes() * 1e9 if draw(times) else None,
    )
    return data, np.sort(random.choice(size, draw(st.integers(1, size)), replace=False))


@settings(max_examples=300)
@given(tables(), COUNTS, SEEDS)
def test_no_split_leaks(table, count, seed):
    data, rows = table
    folds = make_folds(data, rows, count, seed)
    assert len(folds) <= count
    assert folds == make_folds(data, rows, count, seed)
    scored = [row for fold in folds for row in fold.score]
    assert len(scored) == len(set(scored))
    for split in filter(None, [*folds, hold_out(data, rows, count, seed)]):
        train, score = set(split.train), set(split.score)
        assert train and score and not train & score and train | score <= set(rows)
        if data.groups is not None:
            assert not set(data.groups[split.train]) & set(data.groups[split.score])
        if data.times is not None:
            assert data.times[split.train].max() < data.times[split.score].min()


@settings(max_examples=100)
@given(tables(times=st.just(False)), COUNTS, SEEDS)
def test_without_times_every_row_is_scored(table, count, seed):
    data, rows = table
    groups = rows if data.groups is None else data.groups[rows]
    folds = make_folds(data, rows, count, seed)
    if len(set(groups)) == 1:
        assert not folds
        return
    assert len(folds) == min(count, len(set(groups)))
    assert sorted(row for fold in folds for row in fold.score) == list(rows)
    part = np.isin(rows, thin(data, rows, count, seed))
    assert part.any() and not set(groups[part]) & set(groups[~part])


@settings(max_examples=100)
@given(tables(groups=st.just(False), times=st.just(False)), COUNTS, SEEDS)
def test_free_rows_and_their_classes_are_spread_evenly(table, count, seed):
    data, rows = table
    if folds := make_folds(data, rows, count, seed):
        assert np.ptp([len(fold.score) for fold in folds]) <= 1
        for label in range(data.classes):
            assert np.ptp([(data.y[fold.score] == label).sum() for fold in folds]) <= 1


@settings(max_examples=100)
@given(tables(groups=st.just(False), times=st.just(True)), COUNTS, SEEDS)
def test_two_moments_are_enough_to_score_the_latest(table, count, seed):
    data, rows = table
    if len(set(data.times[rows])) > 1:
        latest = rows[data.times[rows].argmax()]
        assert latest in make_folds(data, rows, count, seed)[-1].score
        assert latest in hold_out(data, rows, count, seed).score
