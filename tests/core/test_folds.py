import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import dataset, smooth

from fitdoctor.core.folds import hold_out, make_folds, thin
from fitdoctor.core.repeats import bind_copies


@given(
    rows=st.integers(10, 120),
    classes=st.sampled_from([0, 2, 9]),
    groups=st.sampled_from([None, 1, 3, 20]),
    times=st.sampled_from([None, 1, 4, 1000]),
    seed=st.integers(0, 99),
)
def test_no_split_leaks(rows, classes, groups, times, seed):
    rng = np.random.default_rng(seed)
    data = smooth(
        rows,
        classes=classes,
        groups=groups and rng.integers(groups, size=rows),
        times=times and rng.integers(times, size=rows).astype(float),
    )
    everything = np.arange(rows)
    folds = make_folds(data, everything, 5, seed)
    for split in filter(None, [*folds, hold_out(data, everything, 7, seed)]):
        assert len(split.train) and len(split.score)
        assert not set(split.train) & set(split.score)
        if groups:
            assert not set(data.groups[split.train]) & set(data.groups[split.score])
        if times:
            assert data.times[split.train].max() < data.times[split.score].min()
    scored = sorted(row for split in folds for row in split.score)
    assert len(scored) == len(set(scored))
    if not times and groups != 1:
        assert scored == everything.tolist()


def test_classes_are_spread_evenly_and_rare_ones_do_not_break_folds():
    y = np.repeat([0, 1, 2, 3], [90, 10, 2, 1])
    folds = make_folds(dataset(np.zeros((103, 1)), y, 4), np.arange(103), 5, 0)
    counts = np.array([np.bincount(y[fold.score], minlength=4) for fold in folds])
    assert (counts[:, :2] == [18, 2]).all()
    assert counts[:, 2:].max() == 1


def test_thinning_keeps_groups_whole():
    data = smooth(200, groups=np.arange(200) // 10)
    half = thin(data, np.arange(200), 2, 0)
    assert len(half) == 100
    assert len(set(data.groups[half])) == 10


@pytest.mark.parametrize("groups", [None, np.arange(180) // 3])
def test_copies_stay_together(groups):
    once = smooth(150)
    twice = np.r_[np.arange(150), np.arange(30)]
    data, copies = bind_copies(dataset(once.x[twice], once.y[twice], groups=groups))
    assert copies == 30
    for fold in make_folds(data, np.arange(180), 5, 0):
        assert not set(twice[fold.train]) & set(twice[fold.score])


def test_repeats_that_chance_explains_are_not_copies():
    x = np.random.default_rng(0).integers(3, size=(600, 5))
    data, copies = bind_copies(dataset(x, x.sum(axis=1) > 5, 2))
    assert (copies, data.groups) == (0, None)


def test_a_time_that_holds_most_rows_still_leaves_folds():
    data = smooth(200, times=np.r_[np.arange(90.0), np.full(110, 100)])
    assert len(make_folds(data, np.arange(200), 5, 0)) == 5
