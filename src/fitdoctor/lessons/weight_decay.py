"""An L2 penalty tames a model with far more weights than rows, and is the same as decay."""

from dataclasses import dataclass, replace

import numpy as np

from fitdoctor import Recipe
from fitdoctor.core.arrays import Floats
from fitdoctor.core.phrases import number
from fitdoctor.lessons.experiments import plot, trajectory, under_penalty_alone
from fitdoctor.lessons.lesson import Lesson, Section, against
from fitdoctor.report.charts import Chart, Series, linear_axis, log_axis

INPUTS, FRESH_ROWS = 200, 2000
TRUE_WEIGHT, TRUE_BIAS, NOISE = 0.01, 0.05, 0.01
PLAIN_SGD = Recipe(
    hidden=(), optimizer="sgd", momentum=0, learning_rate=0.003, batch_size=5, epochs=200
)


@dataclass(frozen=True)
class Training:
    """Each array begins with the state before the first epoch."""

    weights: Floats  # (epochs, inputs)
    train: Floats
    fresh: Floats
    guess: float  # the error of always answering with the training rows' mean

    @property
    def lengths(self) -> Floats:
        return np.linalg.norm(self.weights, axis=1)


def trained(recipe: Recipe, rows: int, seed: int) -> Training:
    rng = np.random.default_rng(seed)
    start = [(rng.normal(size=(INPUTS, 1)), np.zeros(1))]
    x = rng.normal(size=(FRESH_ROWS + rows, INPUTS))
    y = TRUE_BIAS + TRUE_WEIGHT * x.sum(axis=1) + rng.normal(0, NOISE, len(x))
    states = [state[0] for state in trajectory(start, recipe, x[FRESH_ROWS:], y[FRESH_ROWS:])]
    weights = np.array([weight[:, 0] for weight, _ in states], float)
    squares = (weights @ x.T + np.array([bias for _, bias in states]) - y) ** 2
    fresh, train = (np.sqrt(part.mean(axis=1)) for part in np.split(squares, [FRESH_ROWS], axis=1))
    guess = np.sqrt(np.mean((y[:FRESH_ROWS] - y[FRESH_ROWS:].mean()) ** 2))
    return Training(weights, train, fresh, float(guess))


def two_forms(recipe: Recipe, penalty: float, rows: int, seed: int) -> tuple[Training, Training]:
    """With the penalty in the loss, and with decay in the optimiser."""
    return (
        trained(replace(recipe, l2=penalty), rows, seed),
        trained(replace(recipe, weight_decay=penalty), rows, seed),
    )


def largest_difference(one: Training, other: Training) -> float:
    return float(np.abs(one.weights - other.weights).max())


def lesson(penalty: float, rows: int, seed: int) -> Lesson:
    penalised, decayed = two_forms(PLAIN_SGD, penalty, rows, seed)
    adam = two_forms(replace(PLAIN_SGD, optimizer="adamw", momentum=0.9), penalty, rows, seed)
    return Lesson(
        "With more weights than rows, countless models fit the training rows perfectly, and most "
        "are far off everywhere else. Weight decay shrinks every weight a little at each step, so "
        "only what the rows keep asking for survives.",
        [
            _with_and_without(trained(PLAIN_SGD, rows, seed), penalised, penalty, rows),
            _same_steps((penalised, decayed), adam),
            _spared_bias(penalty),
        ],
        "Choose λ by validation error, over a wide range: the useful value differs by orders of "
        "magnitude between optimisers. In PyTorch, use AdamW with "
        "`fitdoctor.torch.decay_groups`, which spares biases.",
    )


def _with_and_without(plain: Training, penalised: Training, penalty: float, rows: int) -> Section:
    runs = {"λ = 0": plain, f"λ = {penalty:g}": penalised}
    x = linear_axis([0, PLAIN_SGD.epochs])
    y = log_axis(max(error, 1e-4) for run in runs.values() for error in (*run.train, *run.fresh))
    charts = []
    for name, run in runs.items():
        epochs = range(len(run.train))
        series = [
            Series("training", "train", epochs, run.train.tolist()),
            Series("new rows", "validation", epochs, run.fresh.tolist()),
        ]
        ends = f"{number(run.train[-1])} on its own rows and {number(run.fresh[-1])} on new ones"
        charts.append(Chart(name, f"It ends at {ends}.", "epoch", "RMSE", x, y, series))
    compared = against(penalised.fresh[-1], plain.fresh[-1])
    why = (
        f"{rows} rows can pin down only {rows} directions of the {INPUTS}. In the others, the "
        "random starting weights stay as they were unless something shrinks them."
        if rows < INPUTS
        else "With at least as many rows as weights, the rows themselves can pin every weight down."
    )
    return Section(
        "With and without a penalty",
        f"A linear model has {INPUTS} inputs and {rows} training rows, and starts from random "
        f"weights of about size 1. The true weights are all {TRUE_WEIGHT}. The penalty adds "
        "λ‖w‖²/2 to the mean squared error, so large weights cost more.",
        [
            ("Penalty", "Training error", "Error on new rows", "Length of weights"),
            *((name, r.train[-1], r.fresh[-1], r.lengths[-1]) for name, r in runs.items()),
        ],
        f"With the penalty, the error on new rows is {compared} that without it. {why} "
        f"A penalty adds no information, though: a constant guess scores {number(plain.guess)}.",
        charts,
    )


def _same_steps(sgd: tuple[Training, Training], adam: tuple[Training, Training]) -> Section:
    optimisers, charts = {"Plain SGD": sgd, "Adam": adam}, []
    for name, (penalised, decayed) in optimisers.items():
        epochs = range(len(penalised.train))
        series = [
            Series("penalty in the loss", "validation", epochs, penalised.lengths.tolist()),
            Series("decay in the optimiser", "hue-1 dashed", epochs, decayed.lengths.tolist()),
        ]
        caption = f"No weight differs by more than {largest_difference(penalised, decayed):.2g}."
        charts.append(plot(name, caption, ("epoch", "length of the weights"), series))
    return Section(
        "A penalty and a decay are the same step",
        "The penalty's gradient is λw. With learning rate η and the loss's gradient g, a step of "
        "SGD is w − η(g + λw), which is (1 − ηλ)w − ηg: multiply the weights by a little less than "
        "1, then step as usual. Here both forms train from the same first weights.",
        [
            ("Optimiser", "Largest difference in any weight"),
            *((name, largest_difference(*runs)) for name, runs in optimisers.items()),
        ],
        "Under plain SGD only rounding tells them apart. Adam rescales each gradient, the "
        "penalty's included, so there the two forms are different methods. AdamW is the decay.",
        charts,
    )


def _spared_bias(penalty: float) -> Section:
    weight, bias = under_penalty_alone(replace(PLAIN_SGD, weight_decay=penalty))
    steps, kept = range(len(weight)), 1 - PLAIN_SGD.learning_rate * penalty
    series = [
        Series("weight", "validation", steps, weight.tolist()),
        Series("bias", "hue-1", steps, bias.tolist()),
    ]
    caption = f"Each step multiplies the weight by 1 − ηλ = {kept:.6g}, and leaves the bias alone."
    return Section(
        "The bias is spared",
        "A weight and a bias both start at 1, on a row that pulls at neither. Only decay acts.",
        [
            ("Parameter", "At first", f"After {steps[-1]} steps"),
            ("weight", 1, weight[-1]),
            ("bias", 1, bias[-1]),
        ],
        "A bias only moves all predictions up or down together, so it can hardly follow noise. "
        "Shrinking it would drag every prediction toward zero.",
        [plot("Decay alone", caption, ("step", "value"), series)],
    )
