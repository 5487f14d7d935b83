"""Evidence of the kinds that studies produce, and of kinds that strain a layout."""

from dataclasses import replace

import numpy as np

from fitdoctor.core.evidence import (
    Column,
    ColumnUse,
    DataSummary,
    Dropped,
    Effect,
    Evidence,
    Finding,
    Forecast,
    History,
    Ingredient,
    Point,
    Score,
    Suspect,
)
from fitdoctor.core.recipe import Recipe

EPOCHS = np.array([1, 2, 3, 4, 6, 8, 11, 14, 18, 23, 30, 38, 48, 60, 72, 86, 100])
FADING = np.exp(-EPOCHS / 6)
MARKUP = "<script>x</script>\"' [bold]价格[/nope] :smile: {{ 7 }} \x1b[2J\x9b\u202e\ud800"


def history(train, validation, gradients=(0.3, 0.2, 0.5)):
    steps = EPOCHS[: len(train)].tolist()
    known = [
        (value, step) for value, step in zip(validation, steps, strict=True) if value is not None
    ]
    best_value, best_step = min(known, default=(None, None))
    norms = [[norm and norm / step**0.4 for norm in gradients] for step in steps]
    curves = list(train), list(validation)
    return History("rmse", steps, *curves, best_step, best_value, validation[-1], norms)


def effect(name, outcome, change, setting, chosen=False):
    note = f"What {name} does to a model, in a sentence that anyone can follow."
    return Effect(name, outcome, 0.1, change, change - 2.1, change + 2.1, chosen, setting, note)


def overfit():
    single = Recipe(dropout=0.2, weight_decay=0.5, learning_rate=0.005, schedule="cosine")
    names = ["bmi", "血压", "serum triglycerides", "age"]
    return Evidence(
        "overfit",
        "The start's error is 64 on new rows but 27.5 on its training rows, and dropout lowers it.",
        "Use the treated model. To do better still, collect more rows.",
        findings=[
            Finding(
                "needs-more-data",
                "Error was still falling when the rows ran out.",
                {"rows": 352, "gain": 0.0271234},
                "Twice the rows may lower it by about 3%.",
            )
        ],
        history=history(27.5 + 60 * np.exp(-EPOCHS / 18), 52 + 40 * FADING + 0.12 * EPOCHS),
        treated_history=history(50 + 35 * FADING, 55.1 + 33 * FADING),
        data=DataSummary(
            442,
            6,
            439,
            "progression",
            "regression",
            [],
            [Column(name, "number", "input", 2) for name in names],
            [Dropped("no target", rows=3), Dropped("looks like an id", column="patient")],
        ),
        score=Score("rmse", 64.0, 55.1, 54.32, 50.9, 57.8, 27.5, 77.0, 58.6, "Cross-fitted."),
        remedies=[
            effect("dropout", "helped", -8.0, "dropout=0.2", chosen=True),
            effect("early-stopping", "helped", -6.9, "early_stopping=True"),
            effect("weight-decay", "helped", -5.2, "weight_decay=0.5", chosen=True),
            effect("feature-selection", "inconclusive", -1.5, "keep_columns=3"),
            effect("capacity", "no-effect", 0.1, "hidden=(256, 256)"),
            effect("pca", "hurt", 7.3, "components=2"),
            Effect("clipping", "not-applicable", note="Gradients did not explode."),
            Effect("normalisation", "not-applicable", note="The start is shallow."),
            Effect("cleaning", "not-run", note="Left out at this effort."),
        ],
        start=Recipe(),
        single=single,
        blend=[Ingredient(single, 0.7), Ingredient(Recipe(hidden=(), optimizer="path"), 0.3)],
        capacity_curve=[Point(11, 53, 57), Point(465, 47, 56), Point(4929, 27.5, 64)],
        data_curve=[Point(44, 31, 68), Point(88, 41, 61), Point(176, 47, 57), Point(352, 50, 55)],
        forecast=Forecast(704, 53.6, 51.2, 55.3, 0.8),
        importance=[ColumnUse(name, 9.0 - 3.1 * i, 1 - i / 5) for i, name in enumerate(names)],
        suspects=[Suspect(100 + i, "310", "122.4", 0.99 - i / 100) for i in range(25)],
        settings={"target": "progression", "effort": "normal", "seed": 0},
        model_id="9f2c41d07be3a655",
    )


def underfit():
    return replace(
        overfit(),
        verdict="underfit",
        summary="A larger model lowers both training and validation error.",
        history=history([9e6, *(63 + 20 * FADING[1:])], [9e6, *(64 + 20 * FADING[1:])], [0.4]),
        remedies=[effect("capacity", "helped", -8.9, "hidden=(256, 256, 256), epochs=400", True)],
        partial=True,
    )


def unstable():
    rising = [80, 95, 4e3, 2e7, 1e12, None, None]
    return replace(
        overfit(),
        verdict="unstable",
        summary="The start diverged at epoch 8.",
        history=history(rising, rising, 10.0 ** np.linspace(9, 0, 30)),
        score=replace(overfit().score, start=None, start_train=None),
        remedies=[
            Effect("clipping", "helped", chosen=True, setting="clip=1.0"),
            Effect("dropout", "inconclusive", setting="dropout=0.2"),
        ],
        capacity_curve=[Point(11, None, None), Point(465, None, None)],
    )


def no_signal():
    return Evidence(
        "no-signal",
        "The best model's error, 0.6932, is no better than a constant's.",
        "Check the target column, or collect other inputs.",
        history=history(0.7 * np.exp(-EPOCHS / 9), 0.7 + EPOCHS / 80),
        score=Score("log_loss", 1.95, 0.694, 0.6932, 0.68, 0.71, 1e-5, 0.6931, None, "Held out."),
        remedies=[effect("l1", "inconclusive", -0.3, "l1=0.1"), effect("pca", "hurt", 1e9, "")],
    )


def bare():
    return Evidence("unknown", "Too little was measured.", "Train for longer.")


def uniform(value):
    """Every error is `value`, and every curve has one point."""
    return replace(
        overfit(),
        history=history([value], [value], [value, value]),
        treated_history=None,
        score=Score("rmse", *[value] * 8, "Held out."),
        remedies=[Effect("l1", "no-effect", value, value, value, value)],
        capacity_curve=[Point(1, value, value)],
        data_curve=[Point(10, value, value)],
        forecast=None,
        importance=[ColumnUse("age", value or 0.0, None)],
    )


def named(name, columns=1):
    """`name` stands wherever a user's text can."""
    dropped = [Dropped(name, column=name)] * columns
    types = [Column(name, "number", "input", 0)] * columns
    return replace(
        overfit(),
        summary=name,
        next_step=name,
        findings=[Finding("leak", name, {name: name, "columns": [name] * columns}, name)],
        history=replace(overfit().history, metric=name),
        data=DataSummary(9, columns, 9, name, "multiclass", [name] * columns, types, dropped),
        score=replace(overfit().score, metric=name, method=name),
        remedies=[Effect("l1", "helped", setting=name, note=name)],
        importance=[ColumnUse(name, 1.0, None)] * columns,
        suspects=[Suspect(2, name, name, 0.9)] * columns,
        settings={"target": name},
    )


EXAMPLES = {
    **{make.__name__: make() for make in (overfit, underfit, unstable, no_signal, bare)},
    **{f"all_{value}": uniform(value) for value in (None, 0.0, 1e-9, 1e12)},
    "wide": named("column_" * 30, columns=20_000),
    "markup": named(MARKUP),
}
