"""What several lessons' experiments are built from."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitdoctor import Recipe, compare
from fitdoctor.backends.mlp.descent import Descent
from fitdoctor.backends.mlp.encoding import pass_through
from fitdoctor.backends.mlp.network import Layer, Network
from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import Dataset
from fitdoctor.report.charts import Chart, Mark, Rule, Series, linear_axis, snug_axis
from fitdoctor.solvers.kernel import layout

COLUMNS, USEFUL_COLUMNS = 30, 4
UNREGULARISED = Recipe(epochs=40, batch_size=32)  # it overfits `noisy_table`


def trajectory(layers: Sequence[Layer], recipe: Recipe, x: Floats, y: Floats) -> list[list[Layer]]:
    """The layers before training and after each epoch, with inputs and target left unscaled."""
    descent, states = _descent(layers, recipe, x, y, seed=0), []
    for epoch in range(recipe.epochs + 1):
        descent.run_to(epoch)
        states.append(descent.packed.unpack().layers)
    return states


def gradients(
    layers: Sequence[Layer], recipe: Recipe, x: Floats, y: Floats, seed: int
) -> list[list[Layer]]:
    """The gradients of each epoch's last step, with the weights put back after every epoch."""
    descent, found = _descent(layers, recipe, x, y, seed), []
    start = descent.snapshot()
    for epoch in range(1, recipe.epochs + 1):
        descent.run_to(epoch)
        found.append(layout.layers_in(descent.state.gradients.copy(), descent.packed.shape))
        descent.restore(start)
    return found


def _descent(layers: Sequence[Layer], recipe: Recipe, x: Floats, y: Floats, seed: int) -> Descent:
    width = x.shape[1]
    data = Dataset(x.astype(np.float32), np.zeros(width, np.intp), ("",) * width, y)
    network = Network(pass_through(np.ones(width, np.float32)), list(layers))
    return Descent(network, recipe, data, np.arange(len(y)), seed, pause=lambda: None)


def under_penalty_alone(recipe: Recipe) -> tuple[Floats, Floats]:
    """A weight and a bias that start at 1, on a row whose loss has no gradient for either."""
    start = [(np.ones((1, 1)), np.ones(1))]
    states = trajectory(start, recipe, np.zeros((1, 1)), np.ones(1))
    weights, biases = zip(*(state[0] for state in states), strict=True)
    return np.ravel(weights).astype(float), np.ravel(biases).astype(float)


def noisy_table(rows: int, wrong: float, seed: int) -> pd.DataFrame:
    """Two classes, told apart by the sum of the first few columns; some labels are flipped."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS))
    labels = x[:, :USEFUL_COLUMNS].sum(axis=1) > 0
    labels[: round(wrong * rows)] ^= True
    return pd.DataFrame(x).add_prefix("x").assign(label=labels)


def scored(
    table: pd.DataFrame, recipes: Sequence[Recipe], metric: str = "log_loss"
) -> pd.DataFrame:
    return compare(table, "label", recipes, metric=metric, curves=True)


def plot(
    title: str,
    caption: str,
    labels: tuple[str, str],
    series: Sequence[Series],
    mark: Mark | None = None,
    rule: Rule | None = None,
) -> Chart:
    """A chart with linear axes that hold all of the series."""
    x = snug_axis(position for line in series for position in line.positions)
    y = linear_axis(value for line in series for value in line.values)
    return Chart(title, caption, *labels, x, y, series, mark, rule)
