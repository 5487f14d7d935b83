import numpy as np
import pytest


@pytest.fixture
def make_table():
    def make(rows, features, classes=0, *, useful=5, seed=0):
        """Correlated columns with offsets, of which the first few decide the target."""
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
        signs = rng.choice([-1, 1], size=(useful, max(classes, 1)))
        scores = x[:, :useful] @ (signs * rng.uniform(0.5, 1.5, size=signs.shape))
        x += rng.normal(size=features)
        if classes:
            return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        return x, 3 + scores[:, 0] + 0.5 * rng.normal(size=rows)

    return make
