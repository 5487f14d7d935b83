"""The default start, and the strong recipes that the search races."""

import math
import tomllib
from dataclasses import replace
from pathlib import Path

from fitdoctor.core.recipe import Dose, Recipe
from fitdoctor.remedies.catalogue import rounded
from fitdoctor.remedies.networks import NetworkPatient

_MANY_INPUTS = 100
_MOST_PATH_WORK = 3_000_000
_MOST_BINS = 600  # over all columns
_PORTFOLIO = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

# What a remedy learns about the data holds for any network; how much decay one needs does not.
_ABOUT_THE_DATA = {"keep_columns", "components", "clean", "mixup"}


def _epochs(usual: float, inputs: int, fewest: int) -> int:
    # Many inputs make each step dear, and let a network fit its rows in fewer steps.
    return max(fewest, round(min(usual, 200) * min(1, _MANY_INPUTS / inputs) ** 0.5))


def plain_start(rows: int, inputs: int) -> Recipe:
    """The network that a person would try first, trained for about as long as they would."""
    return Recipe(epochs=_epochs(100 * (800 / rows) ** 0.5, inputs, fewest=3))


def networks(patient: NetworkPatient, length: float) -> list[Recipe]:
    """The portfolio, best first."""
    recipes = [fitted_recipe(entry, patient, length) for entry in _PORTFOLIO["networks"]]
    if patient.timed:
        # Time as an input carries a trend forward, or its noise. Only the race can tell which.
        recipes[::2] = [replace(recipe, use_time=False) for recipe in recipes[::2]]
    return recipes


def linear_models(patient: NetworkPatient) -> list[Recipe]:
    """Ridge, then the lasso; or gradient descent where many classes make exact paths slow."""
    if patient.classes > 2 and patient.classes * patient.inputs * patient.rows > _MOST_PATH_WORK:
        return [fitted_recipe(_PORTFOLIO["linear"], patient, 1)]
    return [
        Recipe((), optimizer="path", l1_ratio=ratio, trim=patient.wild_targets, use_time=use_time)
        for ratio in (0.0, 1.0)
        for use_time in (True, False)[: 1 + patient.timed]
    ]


def fitted_recipe(entry: Dose, patient: NetworkPatient, length: float) -> Recipe:
    """An entry of the portfolio, with its batches, schedule and bins fitted to the table's size."""
    fields, rows, inputs = _PORTFOLIO["shared"] | entry, patient.rows, patient.inputs
    batch = 2 ** round(math.log2(1.6 * (rows * max(1, inputs / 500)) ** 0.5))
    batch = min(max(batch, 16), 256)
    usual = min(64 * (4000 / rows) ** (0.3 if rows < 4000 else 0.45), 200)
    epochs = _epochs(usual * length * fields.pop("length"), inputs, fewest=2)
    # The cosine schedule's mean rate is half its peak.
    travel = fields["learning_rate"] / 2 * epochs * math.ceil(rows / batch)
    decay = min(fields.pop("shrink") / travel, 0.2 / fields["learning_rate"])
    bins = min(fields.get("bins", 0), _MOST_BINS // patient.numbers) if patient.numbers else 0
    fields |= {"weight_decay": rounded(decay), "bins": bins if bins > 1 else 0}
    return Recipe(**fields, batch_size=batch, epochs=epochs, trim=patient.wild_targets)


def follow_up(
    leader: Recipe, patient: NetworkPatient, underfit: bool, helpful: list[Dose]
) -> list[Recipe]:
    """The race's leader, moved in the direction that the diagnosis points."""
    recipes = [replace(leader, **dose) for dose in helpful if dose.keys() <= _ABOUT_THE_DATA]
    if patient.timed:
        recipes.append(replace(leader, use_time=not leader.use_time))
    if underfit:
        wider = tuple(min(2 * width, 192) for width in leader.hidden)
        decay = rounded(leader.weight_decay / 2)
        moved = replace(leader, hidden=wider, epochs=2 * leader.epochs, weight_decay=decay)
    else:
        moved = replace(
            leader, input_l1=leader.input_l1 + 0.15, dropout=min(leader.dropout + 0.1, 0.5)
        )
    return [*recipes, moved]
