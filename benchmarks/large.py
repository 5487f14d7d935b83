"""Time, peak memory and error of `fitdoctor fit` on large tables, and how well it keeps a budget.

The tables are made up: a smooth function of 20 of the columns, plus noise.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import fitdoctor

TEST_ROWS = 20_000


def numbers(rows, seed, columns=50):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).round(4)
    mixed = x[:, :20] @ np.random.default_rng(0).normal(size=(20, 6)) / 20**0.5
    y = np.sin(2 * mixed[:, :3]).sum(1) + mixed[:, 3] * mixed[:, 4] + np.abs(mixed[:, 5])
    return pd.DataFrame(x).add_prefix("x").assign(y=(y + 0.5 * rng.normal(size=rows)).round(4))


def wide(rows, seed):
    x = np.random.default_rng(seed).normal(size=(rows, 20_001)).round(3)
    return pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, 1:6].sum(1) + 0.5 * x[:, 0])


def levels(rows, seed):
    table = numbers(rows, seed, 20)
    level = np.random.default_rng(seed + 9).zipf(1.1, rows) % 100_000
    effects = np.random.default_rng(0).normal(size=100_000)
    return table.assign(shop=[f"s{each}" for each in level], y=table.y + effects[level])


def classes(rows, seed):
    rng = np.random.default_rng(seed)
    label, centres = rng.integers(1000, size=rows), np.random.default_rng(0).normal(size=(1000, 20))
    x = (centres[label] + 0.8 * rng.normal(size=(rows, 20))).round(3)
    return pd.DataFrame(x).add_prefix("x").assign(y=[f"c{each}" for each in label])


TABLES = {
    "2k": (numbers, 2000),
    "100k": (numbers, 100_000),
    "1m": (numbers, 1_000_000),
    "wide": (wide, 300),
    "levels": (levels, 300_000),
    "classes": (classes, 30_000),
}


def write(name, path):
    make, rows = TABLES[name]
    csv.write_csv(pa.Table.from_pandas(make(rows, 1)), path)


def command(path, *options):
    """Seconds, peak megabytes and the report of one run, start-up included."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        arguments = ["-m", "fitdoctor", "fit", str(path), "--target", "y", "--out", out, *options]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments], **quiet).pid, 0)
        assert status == 0
        return time.perf_counter() - began, usage.ru_maxrss / 1024, fitdoctor.load(out)


def with_scikit_learn(name):
    from sklearn.neural_network import MLPRegressor

    train, test = numbers(TABLES[name][1], 1).astype("float32"), numbers(TEST_ROWS, 2)
    began = time.perf_counter()
    model = MLPRegressor(early_stopping=True, random_state=0).fit(train.drop(columns="y"), train.y)
    error = np.sqrt(np.mean((model.predict(test.drop(columns="y")) - test.y) ** 2))
    print(f"{name:8} MLPRegressor {time.perf_counter() - began:6.1f} s, error {error:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the tables are kept between runs")
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--budgets", nargs="+", help="seconds to try, in place of a full run")
    parser.add_argument("--peer", action="store_true", help="also fit scikit-learn's network")
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.tables:
        path = arguments.folder / f"{name}.csv"
        if arguments.write:
            return write(name, path)
        if not path.exists():  # in a process of its own, whose memory a child does not inherit
            subprocess.check_call([sys.executable, __file__, arguments.folder, name, "--write"])
        for budget in arguments.budgets or [None]:
            seconds, peak, report = command(path, *(["--budget", budget] if budget else []))
            error = report.model.evaluate(TABLES[name][0](500 if name == "wide" else TEST_ROWS, 2))
            facts = {"budget": budget, "verdict": report.verdict, "trees": report.score.trees}
            print(
                f"{name:8} {seconds:6.1f} s {peak:6.0f} MB, error {error['error']:.4f}",
                json.dumps(facts),
                flush=True,
            )
        if arguments.peer and TABLES[name][0] is numbers:
            with_scikit_learn(name)
    return None


if __name__ == "__main__":
    main()
