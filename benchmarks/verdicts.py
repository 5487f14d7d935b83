"""How often planted cases get the right verdict.

python benchmarks/verdicts.py [--seeds 40] [--effort normal] [CASE ...]
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np
from simulation import draw, over_seeds

import fitdoctor
from fitdoctor import Recipe


def cubic(x):
    return 1.2 * x[:, 0] - 3.4 * x[:, 0] ** 2 + 5.6 * x[:, 0] ** 3 + 5


def slope(x):
    return x[:, :3].sum(axis=1)


def bend(x):
    return x[:, 0] + np.abs(x[:, 1])


def nothing(x):
    return np.zeros(len(x))


LINEAR = Recipe(hidden=(), learning_rate=0.01)
WIDE = Recipe(hidden=(256, 256), epochs=100)
BRIEF = Recipe(hidden=(256, 256), epochs=8)
SMALL = Recipe(hidden=(32,), learning_rate=0.003, epochs=30)
# name: (verdict, start, rows, columns, truth, options)
CASES = {
    "linear-on-cubic": ("underfit", LINEAR, 300, 1, cubic, {}),
    "wide-on-few-rows": ("overfit", WIDE, 80, 20, slope, {}),
    "wide-on-few-classes": ("overfit", WIDE, 150, 10, lambda x: 1.5 * slope(x), {"classes": True}),
    "curves-still-falling": ("overfit", BRIEF, 100, 40, slope, {"noise": 0.7}),
    "suitable-linear": ("good", LINEAR, 2000, 5, slope, {}),
    "suitable-network": ("good", SMALL, 3000, 4, bend, {"noise": 0.5}),
    "shuffled-numbers": ("no-signal", None, 200, 10, nothing, {}),
    "shuffled-classes": ("no-signal", None, 200, 10, nothing, {"classes": True}),
}  # fmt: skip


def run(name, effort, seed):
    _, start, rows, columns, truth, options = CASES[name]
    table = draw(np.random.default_rng(seed), rows, columns, truth, **options)
    report = fitdoctor.fit(table, "y", start=start, effort=effort, seed=seed, threads=1)
    validation = report.history.validation
    return report.verdict, validation[-1] < validation[-3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--effort", default="normal")
    args = parser.parse_args()
    print(
        "| Case | Expected | Right | Otherwise | Validation still falling |\n|---|---|---|---|---|"
    )
    for name in args.cases:
        verdicts, falling = zip(
            *over_seeds(partial(run, name, args.effort), range(args.seeds)), strict=True
        )
        counts, expected = Counter(verdicts), CASES[name][0]
        right = counts.pop(expected, 0)
        others = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        print(
            f"| {name} | {expected} | {right} of {args.seeds} | {others} | {sum(falling)} |",
            flush=True,
        )
