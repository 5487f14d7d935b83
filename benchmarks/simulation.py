"""What the simulations share: made-up tables, and a pool that runs one seed per core."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd


def table(x, y):
    return pd.DataFrame(np.column_stack([x, y])).add_prefix("x").rename(columns=_target(x))


def _target(x):
    return {f"x{x.shape[1]}": "y"}


def draw(rng, rows, columns, truth, noise=1.0, classes=False):
    """Normal inputs. `truth` gives the target's mean, or its log odds."""
    x = rng.normal(size=(rows, columns))
    if classes:
        return table(x, truth(x) + rng.logistic(size=rows) > 0)
    return table(x, truth(x) + noise * rng.normal(size=rows))


def over_seeds(function, seeds):
    with ProcessPoolExecutor() as pool:
        return list(pool.map(function, seeds))
