"""How often the verdict on a training run is right, and how the DeepOBS sweeps are judged.

Runs are labelled from 4,000 test rows and diagnosed from 100 to 1,000 others. Thresholds were
chosen on the data sets of TUNING, which `--tuning` scores. The first call trains the runs, in
about five minutes; later calls read them from the cache.

python benchmarks/runs.py DATA_FOLDER CACHE_FOLDER [--tuning]
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from runs_training import VALIDATION_ROWS, train
from sklearn.metrics import f1_score

import fitdoctor

TUNING = dict.fromkeys(["protein", "letter", "friedman", "two-clusters", "five-clusters"], 130)
HELD_OUT = dict.fromkeys(["adult", "bike_hourly", "satellite", "fashion-mlp"], 130)
HELD_OUT |= {"fashion-cnn": 40, "sequences": 40}
LABELS = ["unstable", "overfit", "improving", "good"]


def label(train_loss, test_loss, after_as_long_again):
    """None within two points of a line."""
    if not np.isfinite(train_loss).all() or train_loss[-1] > train_loss[0]:
        return "unstable"
    rise, gain = test_loss[-1] / test_loss.min() - 1, 1 - after_as_long_again / test_loss[-1]
    for name, change in (("overfit", rise), ("improving", gain)):
        if abs(change - 0.05) < 0.02:
            return None
        if change > 0.05:
            return name
    return "good"


def labelled_runs(sets, tables, cache):
    """Each is (label, validation rows, training loss, validation loss)."""
    cache.mkdir(parents=True, exist_ok=True)
    for name, count in sets.items():
        for number in range(count):
            path = cache / f"{name}-{number}.npy"
            if not path.exists():
                np.save(path, train(name, number, tables))
            readings = np.load(path).astype(float)
            run, part = readings[:-1], number % len(VALIDATION_ROWS)
            if truth := label(run[:, 0], run[:, 1], readings[-1, 1]):
                yield truth, VALIDATION_ROWS[part], run[:, 0], run[:, 2 + part]


def simple_rule(train_loss, val_loss, share):
    """The rule to beat, with the labelling's own tests for the other three verdicts."""
    if not np.isfinite(train_loss).all() or train_loss[-1] > train_loss[0]:
        return "unstable"
    width = max(3, round(share * len(val_loss)))
    smooth = np.convolve(val_loss, np.ones(width) / width, "valid")
    if smooth[-1] > 1.05 * smooth.min():
        return "overfit"
    return "improving" if smooth[-1] < 0.95 * smooth[len(smooth) * 2 // 3] else "good"


def score(name, truth, verdicts):
    each = f1_score(truth, verdicts, labels=LABELS, average=None)
    sound = np.isin(truth, ["good", "improving"])
    # Any verdict that names a fault counts, "underfit" on a run that never left chance included.
    alarms = ~np.isin(verdicts, ["good", "improving", "unknown"])[sound]
    figures = " | ".join(f"{value:.3f}" for value in (each.mean(), *each))
    print(f"| {name} | {figures} | {alarms.sum()} of {sound.sum()} ({alarms.mean():.1%}) |")


def generated(runs):
    truth = [run[0] for run in runs]
    print(f"{len(runs)} runs: {dict(Counter(truth))}\n")
    print(f"| Rule | Macro-F1 | {' | '.join(LABELS)} | False alarms |\n{'|---' * 7}|")
    verdicts = [fitdoctor.diagnose(*run[2:]).verdict for run in runs]
    score("fitdoctor", truth, verdicts)
    for rows in VALIDATION_ROWS:
        chosen = [run[1] == rows for run in runs]
        score(f"with {rows} validation rows", np.array(truth)[chosen], np.array(verdicts)[chosen])
    for share in (0, 0.05, 0.1):
        guesses = [simple_rule(*run[2:], share) for run in runs]
        score(f"1.05 × minimum, mean of 3 epochs or {share:.0%} of the run", truth, guesses)
    print("", pd.crosstab(pd.Series(truth, name="label"), pd.Series(verdicts)), sep="\n")


def deepobs(folder):
    tallies = {}
    for _, run in pd.read_csv(folder / "curves.csv").groupby("curve_id"):
        loss, accuracy = run.val_loss.to_numpy(), run.val_acc.to_numpy()
        report = fitdoctor.diagnose(run.train_loss, loss, metrics={"val_acc": accuracy})
        said, bare = report.verdict, fitdoctor.diagnose(run.train_loss, loss).verdict
        if not np.isfinite(run[["train_loss", "val_loss"]]).all(axis=None):
            kinds = {"NaN or inf": said}
        elif accuracy.max() < 0.15:
            kinds = {"at chance": said, "at chance, from the losses alone": bare}
        elif loss[-1] > 1.1 * loss.min() and accuracy[-1] >= accuracy[loss.argmin()] - 0.01:
            found = "overconfident" in [finding.code for finding in report.findings]
            kinds = {"loss up 10%, accuracy intact": "overconfident" if found else f"only {said}"}
        else:
            kinds = {"other": said}
        for kind, outcome in kinds.items():
            tallies.setdefault(kind, Counter())[outcome] += 1
    for kind, tally in tallies.items():
        print(f"DeepOBS, {kind}: {dict(tally)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    sets = TUNING if args.tuning else HELD_OUT
    with np.errstate(all="ignore"):
        generated(list(labelled_runs(sets, args.data / "tables", args.cache)))
    print()
    deepobs(args.data / "curves" / "deepobs")
