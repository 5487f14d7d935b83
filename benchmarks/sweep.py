"""Times every command and public function, on a small and a large input.

Commands include start-up. Functions are timed on their second call, except for the studies.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from large import numbers
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from torch import nn

import fitdoctor
from fitdoctor import export
from fitdoctor.torch import checkup, treat


def show(name, task, warm=False):
    if warm:
        task()
    began = time.perf_counter()
    result = task()
    print(f"{name:62} {time.perf_counter() - began:8.3f} s", flush=True)
    return result


def command(line, **environment):
    arguments, quiet = [sys.executable, "-m", "fitdoctor", *line.split()], subprocess.DEVNULL
    options = {"stdout": quiet, "stderr": quiet, "env": os.environ | environment}
    show(
        line + " (first run)" * bool(environment),
        lambda: subprocess.check_call(arguments, **options),
    )


def commands():
    for name, rows in (("1", 1), ("500", 500), ("20k", 20_000), ("200k", 200_000)):
        numbers(rows, 3, 30).to_csv(f"{name}.csv", index=False)
    for name, steps in (("short", 100), ("long", 1_000_000)):
        curve = 1 / np.arange(1, steps + 1) ** 0.3
        np.savetxt(f"{name}.csv", np.c_[curve, curve + 0.1], "%.5f", ",", header="loss,val_loss")
    command("--help")
    command("demo", NUMBA_CACHE_DIR="empty")
    command("demo")
    for name in ("500", "20k"):
        command(f"fit {name}.csv --target y --effort quick")
        command(f"fit {name}.csv --target y --out {name}")
    for name in ("1", "200k"):
        command(f"predict 20k {name}.csv")
    for line in ("evaluate 20k 500.csv", "evaluate 20k 200k.csv", "export 20k --to onnx"):
        command(line)
    for line in ("export 20k --to torch", "diagnose short.csv", "diagnose long.csv"):
        command(line)
    for lesson in ("polynomial", "weight-decay", "sparsity", "dropout", "gradients", "remedies"):
        command(f"lesson {lesson}")


def functions():
    small, large = numbers(500, 3, 30), numbers(20_000, 3, 30)
    report = show("load", partial(fitdoctor.load, "20k"), warm=True)
    show("Report.to_html", report.to_html, warm=True)
    show("Report.save", partial(report.save, "saved"), warm=True)
    show("export.to_onnx", partial(export.to_onnx, report.model, "model.onnx"), warm=True)
    show("Model.predict, 1 row", partial(report.model.predict, small[:1]), warm=True)
    show("diagnose, 100 epochs", partial(fitdoctor.diagnose, *report_curves()), warm=True)
    for table in (small, large):
        size, x = f"{len(table):,} rows", table.drop(columns="y")
        recipes = [fitdoctor.Recipe(epochs=20, dropout=p) for p in (0, 0.2)]
        show(f"Model.predict, {size}", partial(report.model.predict, x), warm=True)
        show(f"compare, 2 recipes, {size}", partial(fitdoctor.compare, table, "y", recipes), True)
        show(
            f"regularization_path, {size}", partial(fitdoctor.regularization_path, x, table.y), True
        )
        show(
            f"FitDoctorRegressor.fit, {size}",
            partial(fitdoctor.FitDoctorRegressor().fit, x, table.y),
        )
    for table, start in ((small, RandomForestRegressor(20)), (large, DecisionTreeRegressor())):
        name = f"fit, start={type(start).__name__}, {len(table):,} rows"
        show(name, partial(fitdoctor.fit, table, "y", start=start))
        show("    one fit of it", partial(start.fit, table.drop(columns="y"), table.y))
    for table, width in ((small, 64), (large, 128)):
        x, y = torch.tensor(table.to_numpy(np.float32)).split([30, 1], dim=1)

        def make(width=width):
            hidden = nn.Linear(30, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            return nn.Sequential(*hidden, nn.Linear(width, 1))

        show(
            f"checkup, width {width}",
            partial(checkup, make(), (x[:64], y[:64]), nn.MSELoss()),
            True,
        )
        show(
            f"treat, width {width}, {len(x):,} rows",
            partial(treat, make, (x, y), nn.MSELoss(), epochs=10),
        )


def report_curves():
    epochs = np.arange(1, 101)
    return 2 / epochs, 2 / epochs + 0.002 * epochs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        commands()
        functions()
        os.chdir(Path.home())
