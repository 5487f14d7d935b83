"""Small tables whose truth is known."""

import numpy as np
import pandas as pd

from fitdoctor.core.dataset import Dataset


def dataset(x, y, classes=0, **extras):
    x = np.ascontiguousarray(x, np.float32)
    names = tuple(f"x{index}" for index in range(x.shape[1]))
    return Dataset(x, np.zeros(x.shape[1], int), names, np.asarray(y, float), classes, **extras)


def smooth(rows=200, columns=6, classes=0, seed=0, **extras):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.3 * rng.normal(size=rows)
    if classes:
        y = np.argsort(np.argsort(y)) * classes // rows
    return dataset(x, y, classes, **extras)


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def linear(rows, columns, useful, noise, seed=0):
    """The first `useful` columns each have a slope of 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return frame(x, x[:, :useful].sum(axis=1) + noise * rng.normal(size=rows))


def cubic(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return frame(x, 1.2 * x - 3.4 * x**2 + 5.6 * x**3 + 5 + rng.normal(size=rows))


def parabola(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    return frame(x, x[:, 0] + x[:, 1] ** 2 + 0.3 * rng.normal(size=rows))


def blobs(rows, classes=2, distance=6.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return frame(rng.normal(size=(rows, 5)) + distance * np.eye(5)[y], [f"c{i}" for i in y])


def mixed(rows=200, seed=0):
    """Every kind of column, and a price that depends on each."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": [f"A{number:05}" for number in range(rows)],
            "area": rng.uniform(30, 150, rows).round(1),
            "rooms": rng.integers(1, 6, rows).astype(float),
            "country": rng.choice(["NA", "DE", "FR"], rows),
            "zip": rng.choice(["01234", "20095"], rows),
            "garden": rng.random(rows) < 0.4,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "fee": 14.62,
        }
    )
    table["price"] = (
        2 * table.area + 60 * (table.country == "NA") + 30 * table.garden + rng.normal(0, 8, rows)
    )
    table.loc[::13, "rooms"] = np.nan
    return table
