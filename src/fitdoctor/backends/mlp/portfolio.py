"""The default baseline, and the strong recipes that the search races."""

import math
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fitdoctor.backends.space import rounded
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.settings import Change

_MANY_INPUTS = 100
_MOST_PATH_WORK = 500_000
_TALL = 100  # rows for each input, from which a penalty hardly matters
_WIDEST, _WIDEST_ON_MANY, _MANY_ROWS = 128, 192, 8000  # for a leader that is widened
_MOST_BINS = 420  # over all columns
_PORTFOLIO = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

# What a remedy learns about the data holds for any network; how much decay one needs does not.
_ABOUT_THE_DATA = {"keep_columns", "components", "clean", "mixup"}


class TableSize(NamedTuple):
    rows: int  # that one fold trains on
    columns: int
    numbers: int  # how many inputs are numeric
    inputs: int  # after one-hot encoding
    classes: int
    timed: bool  # a time column is among the inputs
    outlier_targets: bool
    codes: tuple[str, ...] = ()  # columns of whole numbers that may be categories
    code_levels: int = 0  # the inputs that those add as categories
    skewed: bool = False  # the target suits a logarithm


def _epochs(usual: float, inputs: int, fewest: int) -> int:
    # Many inputs make each step dear, and let a network fit its rows in fewer steps.
    return max(fewest, round(min(usual, 200) * min(1, _MANY_INPUTS / inputs) ** 0.5))


def plain_network(table: TableSize) -> Recipe:
    """The network that a person would try first.

    It is trained again for every remedy, so it takes few steps, at a fairly high rate.
    """
    epochs = _epochs(35 * (800 / table.rows) ** 0.5, table.inputs, fewest=3)
    return Recipe(learning_rate=0.003, epochs=epochs)


def networks(table: TableSize, length: float) -> list[Recipe]:
    """The portfolio, best first."""
    recipes = []
    for place, entry in enumerate(_PORTFOLIO["networks"]):
        # Time as an input carries a trend forward, or its noise. Only the race can tell which.
        # Likewise for codes and the logarithm. Each is in half of the recipes, and they meet.
        has_codes = place % 4 in (0, 3)
        choices = {
            "use_time": not table.timed or place % 2 == 1,
            "categories": table.codes * has_codes,
            "log_target": table.skewed and place % 4 in (1, 3),
        }
        size = table._replace(inputs=table.inputs + table.code_levels * has_codes)
        recipes.append(fitted_recipe(entry | choices, size, length))
    return recipes


def linear_models(table: TableSize) -> list[Recipe]:
    """Ridge and the lasso; or gradient descent where exact paths for classes are slow."""
    is_slow = table.classes * table.inputs * table.rows > _MOST_PATH_WORK
    if is_slow and (table.classes > 2 or table.rows > _TALL * table.inputs):
        return [fitted_recipe(_PORTFOLIO["linear"] | {"categories": table.codes}, table, 1)]
    # With more inputs than rows, only the lasso has a chance, so it comes first.
    exact = Recipe((), optimizer="path", trim=table.outlier_targets, categories=table.codes)
    recipes = [
        replace(exact, l1_ratio=ratio, use_time=use_time)
        for ratio in ((1.0, 0.0) if table.inputs > table.rows else (0.0, 1.0))
        for use_time in (True, False)[: 1 + table.timed]
    ]
    return recipes + [replace(recipes[0], log_target=True)] * table.skewed


def fitted_recipe(entry: Change, table: TableSize, length: float) -> Recipe:
    """An entry of the portfolio, with its batches, schedule and bins fitted to the table's size."""
    fields, rows, inputs = _PORTFOLIO["shared"] | entry, table.rows, table.inputs
    batch = 2 ** round(math.log2(1.6 * (rows * max(1, inputs / 500)) ** 0.5))
    batch = min(max(batch, 16), 256)
    usual = min(64 * (4000 / rows) ** (0.3 if rows < 4000 else 0.45), 200)
    epochs = _epochs(usual * length * fields.pop("length"), inputs, fewest=2)
    # The cosine schedule's mean rate is half its peak.
    travel = fields["learning_rate"] / 2 * epochs * math.ceil(rows / batch)
    decay = min(fields.pop("shrink") / travel, 0.2 / fields["learning_rate"])
    bins = min(fields.get("bins", 0), _MOST_BINS // table.numbers) if table.numbers else 0
    fields |= {"weight_decay": rounded(decay), "bins": bins if bins > 1 else 0}
    return Recipe(**fields, batch_size=batch, epochs=epochs, trim=table.outlier_targets)


def follow_up(
    leader: Recipe, table: TableSize, underfit: bool, helpful: list[Change]
) -> list[Recipe]:
    """The race's leader, moved in the direction that the diagnosis points."""
    recipes = [replace(leader, **change) for change in helpful if change.keys() <= _ABOUT_THE_DATA]
    if table.timed:
        recipes.append(replace(leader, use_time=not leader.use_time))
    if table.codes:
        recipes.append(replace(leader, categories=() if leader.categories else table.codes))
    if table.skewed:
        recipes.append(replace(leader, log_target=not leader.log_target))
    if underfit:
        widest = _WIDEST if table.rows < _MANY_ROWS else _WIDEST_ON_MANY
        wider = tuple(max(width, min(2 * width, widest)) for width in leader.hidden)
        decay = rounded(leader.weight_decay / 2)
        moved = replace(leader, hidden=wider, epochs=2 * leader.epochs, weight_decay=decay)
    else:
        l1, dropout = round(leader.input_l1 + 0.15, 9), round(leader.dropout + 0.1, 9)
        moved = replace(leader, input_l1=l1, dropout=min(dropout, 0.5))
    return [*recipes, moved]
