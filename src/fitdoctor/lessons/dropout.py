"""Dropout: its masks, its two scalings, its gradients, and what it does to overfitting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fitdoctor import Recipe
from fitdoctor.core.arrays import Flags, Floats
from fitdoctor.core.phrases import number
from fitdoctor.lessons.experiments import UNREGULARISED, gradients, noisy_table, plot, scored
from fitdoctor.lessons.lesson import Lesson, Section, against
from fitdoctor.report.charts import Chart, Grid, Series, linear_axis, snug_axis
from fitdoctor.report.curves import history_charts
from fitdoctor.report.kinds import Kind

UNITS, STEPS, STEPS_DRAWN = 24, 2000, 8
ROWS, WRONG_LABELS = 400, 0.15
RATES = (0.0, 0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class Steps:
    """A layer whose units all put out 1, in the engine. Each array is (steps, units)."""

    outputs: Floats  # as the next layer saw them
    incoming: Floats  # the gradient by each unit's weight from the input
    outgoing: Floats  # and by its weight to the output

    @property
    def kept(self) -> Flags:
        return self.outputs != 0


def observed(rate: float, seed: int) -> Steps:
    """The engine keeps no masks, so they are read from its gradients."""
    start = [(np.ones((1, UNITS)), np.zeros(UNITS)), (np.full((UNITS, 1), 0.1), np.zeros(1))]
    recipe = Recipe(hidden=(UNITS,), dropout=rate, epochs=STEPS)
    steps = gradients(start, recipe, np.ones((1, 1)), -np.ones(1), seed)
    incoming = np.array([first[0][0] for first, _ in steps], float)
    outgoing = np.array([last[0][:, 0] for _, last in steps], float)
    # An outgoing weight's gradient is its unit's output times the gradient by the output's bias.
    outputs = outgoing / np.array([last[1] for _, last in steps])
    return Steps(outputs, incoming, outgoing)


def scalings(steps: Steps, rate: float) -> dict[str, tuple[float, float]]:
    """What the next layer gets from a unit on average in training, and at test time."""
    unscaled = float(steps.kept.mean())
    return {
        "No scaling": (unscaled, 1.0),
        "Classic: × (1 − p) at test time": (unscaled, 1 - rate),
        "Inverted: ÷ (1 − p) in training": (float(steps.outputs.mean()), 1.0),
    }


def by_rate(rate: float, seed: int) -> pd.DataFrame:
    rates = sorted({*RATES, rate})
    table = noisy_table(ROWS, WRONG_LABELS, seed)
    return scored(table, [replace(UNREGULARISED, dropout=p) for p in rates]).set_axis(rates)


def lesson(rate: float, seed: int) -> Lesson:
    steps = observed(rate, seed)
    return Lesson(
        "At every training step, dropout switches off a random share of a layer's units. No unit "
        "can rely on any other being there, which makes it harder for the network to memorise "
        "single rows. At test time every unit is on.",
        [_masks(steps, rate), _scaling(steps, rate), _effect(rate, seed)],
        "Use dropout on a network that overfits, and choose the rate by validation error. Measure "
        "errors with it off (`model.eval()` in PyTorch), or training error will look worse than "
        "it is. `fitdoctor.torch.Dropout` has both scalings.",
    )


def _masks(steps: Steps, rate: float) -> Section:
    dropped, shown = ~steps.kept, steps.kept[:STEPS_DRAWN]
    grid = Grid(
        f"The first {STEPS_DRAWN} masks",
        f"These steps drop {(~shown).sum()} of {shown.size} units, or {(~shown).mean():.0%}.",
        [(f"step {n}", mask.astype(float).tolist()) for n, mask in enumerate(shown, 1)],
        "",
        ("unit 1", f"unit {UNITS}"),
        "",
        ("dropped", "kept"),
    )
    incoming, outgoing = np.abs(steps.incoming), np.abs(steps.outgoing)
    return Section(
        "A new mask at every step",
        f"A layer of {UNITS} units runs for {STEPS:,} steps. At each, every unit is dropped with "
        f"probability p = {rate:g}: its output is replaced by zero.",
        [
            ("Units", "Share", "Largest gradient in", "Largest gradient out"),
            *(
                (name, f"{which.mean():.1%}", incoming[which].max(), outgoing[which].max())
                for name, which in (("dropped", dropped), ("kept", steps.kept))
            ),
        ],
        "A dropped unit has no part in that step's error, so the gradient is exactly zero for the "
        "weights into it and out of it. Each step trains a different, thinner network.",
        [grid],
    )


def _scaling(steps: Steps, rate: float) -> Section:
    counts = np.unique(np.geomspace(1, STEPS, 60).round().astype(int))
    positions = counts.tolist()
    series = [
        Series(
            label, style, positions, (values.mean(axis=1).cumsum()[counts - 1] / counts).tolist()
        )
        for label, style, values in (
            ("divided by 1 − p", "validation", steps.outputs),
            ("not scaled", "hue-1", steps.kept),
        )
    ]
    caption = (
        f"After {STEPS:,} steps the average is {number(series[0].values[-1])} with scaling and "
        f"{number(series[1].values[-1])} without. With no dropout it would be 1."
    )
    x, y = snug_axis([1, STEPS], log=True), linear_axis([0, *series[0].values])
    return Section(
        "Keeping the expected value",
        f"Each unit here puts out 1, but is present only {1 - rate:.0%} of the time. The next "
        "layer learns to expect that average, so it must get the same at test time, when nothing "
        "is dropped. There are two ways to arrange it.",
        [
            ("Form", "Average in training", "At test time"),
            *((name, *sizes) for name, sizes in scalings(steps, rate).items()),
        ],
        f"Either scaling makes them agree. The inverted one turns a kept 1 into "
        f"{number(steps.outputs.max())}, so that (1 − p) × 1/(1 − p) = 1 and testing needs no "
        "change; it is what PyTorch and fitdoctor use. The classic one multiplies by the chance "
        "of being kept, 1 − p, and not by p.",
        [Chart("A unit's average output", caption, "steps so far", "average", x, y, series)],
    )


def _effect(rate: float, seed: int) -> Section:
    results = by_rate(rate, seed)
    train, validation = results["train_loss"], results["cv_loss"]
    compared = {"Without dropout": 0.0, f"With p = {rate:g}": rate}
    rates = results.index.tolist()
    series = [
        Series("training", "train", rates, train.tolist()),
        Series("validation", "validation", rates, validation.tolist()),
    ]
    caption = f"Of the rates tried, {validation.idxmin():g} has the lowest validation error."
    histories = {name: results["history"][p] for name, p in compared.items()}
    return Section(
        "On a network that overfits",
        f"A network with two layers of 64 units learns two classes from {ROWS} rows, of which "
        f"{WRONG_LABELS:.0%} have the wrong label. The error is log loss, which punishes being "
        "sure and wrong; it is cross-validated, and measured with dropout off.",
        [
            ("Network", "Training error", "Validation error"),
            *((name, train[p], validation[p]) for name, p in compared.items()),
        ],
        f"With dropout, validation error is {against(validation[rate], validation[0.0])} that "
        f"without. {caption} Tossing a coin would score {np.log(2):.2f}"
        + (", so this much dropout is not cure enough." if validation[rate] > np.log(2) else "."),
        [
            *history_charts(histories, Kind("")),
            plot("Error against rate", caption, ("dropout rate", "log loss"), series),
        ],
    )
