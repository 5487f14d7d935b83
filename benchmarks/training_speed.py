"""`fitdoctor.compare` against the same recipes and folds in a plain PyTorch loop.

The loop uses fused AdamW and one process per core, each with one thread. Its processes are
started and warmed before the clock runs, and get ready-made tensors; `compare` is timed from the
dataframe. Both score the validation and training rows once, at the end.

python benchmarks/training_speed.py [WIDTH ...]
"""

import multiprocessing
import os
import sys
import time
from functools import cache

import numpy as np
import torch
from simulation import draw
from torch import nn

import fitdoctor
from fitdoctor import Recipe
from fitdoctor.core.folds import make_folds
from fitdoctor.tables.prepare import prepare

ROWS, INPUTS, FOLDS, EPOCHS, REPEATS = 5120, 20, 5, 20, 3
CORES = len(os.sched_getaffinity(0))
TABLE = draw(np.random.default_rng(0), ROWS, INPUTS, lambda x: x[:, 0] * x[:, 1] + x[:, 2])


@cache
def fold_tensors(number):
    fold = make_folds(prepare(TABLE, "y").dataset, np.arange(ROWS), FOLDS, 0)[number]
    values = torch.tensor(TABLE.to_numpy(np.float32))
    mean, spread = values[fold.train].mean(0), values[fold.train].std(0)
    values = (values - mean) / spread
    parts = [values[rows].split([INPUTS, 1], 1) for rows in (fold.train, fold.score)]
    return [[part.contiguous() for part in pair] for pair in parts], spread[-1].item()


def warm():
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for number in range(FOLDS):
        loop(Recipe(epochs=1), number)


def loop(recipe, number):
    ((x, y), scored), spread = fold_tensors(number)
    layers, inputs = [], INPUTS
    for width in recipe.hidden:
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        layers += [nn.Dropout(recipe.dropout)] if recipe.dropout else []
        inputs = width
    model = nn.Sequential(*layers, nn.Linear(inputs, 1))
    optimizer = torch.optim.AdamW(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    for _ in range(recipe.epochs):
        order = torch.randperm(len(x))
        batches = x[order].split(recipe.batch_size), y[order].split(recipe.batch_size)
        for inputs, targets in zip(*batches, strict=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
    with torch.no_grad():
        model.eval()(x[:1000])
        return nn.functional.mse_loss(model(scored[0]), scored[1]).item() * spread**2


def fastest(function):
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def product_rate(size=3072):
    """GFLOP/s on all cores, by the faster of NumPy and PyTorch."""
    matrices = np.ones((size, size), np.float32), torch.ones(size, size)
    return max(2 * size**3 / fastest(lambda m=m: m @ m)[0] for m in matrices) / 1e9


def row(width, pool, peak):
    recipes = [
        Recipe((width, width), dropout, decay, batch_size=width, epochs=EPOCHS)
        for dropout, decay in ((0, 0), (0.1, 0.01), (0.2, 0.1), (0.3, 1))
    ]
    jobs = [(recipe, number) for recipe in recipes for number in range(FOLDS)]
    ours, results = fastest(lambda: fitdoctor.compare(TABLE, "y", recipes, FOLDS))
    theirs, losses = fastest(lambda: pool.starmap(loop, jobs, chunksize=1))
    their_error = np.sqrt(np.reshape(losses, (-1, FOLDS)).mean(axis=1)).mean()
    products = 2 * INPUTS * width + 3 * width * width + 3 * width
    rate = 2 * products * ROWS * (FOLDS - 1) * EPOCHS * len(recipes) / ours / 1e9
    return (
        f"| {width} | {ours:.3f} | {theirs:.2f} | {theirs / ours:.1f}× | {rate:.0f} "
        f"({rate / peak:.0%}) | {results.cv_loss.mean():.3f}, {their_error:.3f} |"
    )


if __name__ == "__main__":
    peak = product_rate()
    print(f"{CORES} cores; float32 matrix product {peak:.0f} GFLOP/s\n")
    print("| Width | compare, s | PyTorch, s | Speed-up | GFLOP/s | RMSE: ours, PyTorch |")
    print("|---|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(CORES, warm) as pool:
        pool.map(time.sleep, [3] * CORES)
        for width in map(int, sys.argv[1:] or (32, 64, 128, 256)):
            print(row(width, pool, peak), flush=True)
