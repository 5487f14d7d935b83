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
    LassoPath,
    Point,
    Score,
    Suspect,
)
from fitdoctor.core.layers import Flow, LayerReading
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.runs import Run

EPOCHS = np.array([1, 2, 3, 4, 6, 8, 11, 14, 18, 23, 30, 38, 48, 60, 72, 86, 100])
FADING = np.exp(-EPOCHS / 6)
MARKUP = "<script>x</script>\"' [bold]价格[/nope] :smile: {{ 7 }} \x1b[2J\x9b\u202e\ud800"
SNIPPET = """\
groups = [{"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.5}, {"params": []}]
for epoch in range(30):
    if epoch < 3 & len(groups):

        print("[bold]<b>")
"""  # noqa: E501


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
        lasso_path=lasso_path(names),
    )


def lasso_path(names):
    penalties = np.geomspace(40, 0.04, 30)
    full = 30 * (-0.6) ** np.arange(len(names))
    weights = np.sign(full) * np.maximum(np.abs(full) - penalties[:, None], 0)
    named = dict(zip(names, weights.T.tolist(), strict=True))
    return LassoPath(penalties.tolist(), named, (weights != 0).sum(1).tolist(), penalties[7].item())


def readings(names, fading=0.25):
    """Each named layer has weights, and is followed by an activation that has none."""
    layers = []
    for n, name in enumerate(names):
        gradient = fading ** (len(names) - 1 - n)
        status = "vanishing" if gradient < 1e-3 else ""
        layers.append(LayerReading(name, "Linear", 0.4 + n % 3 / 10, gradient, status=status))
        layers.append(LayerReading(f"{name}.act", "Sigmoid", 0.5, None, saturated=0.02))
    return layers


def flow(names, fading=0.25):
    steps = list(range(0, 2000, 25))
    sizes = [[fading**n / (1 + step / 200) for n in range(len(names))][::-1] for step in steps]
    sizes[-4][0] = None
    return Flow(names, steps, sizes, [[size and size / 100 for size in row] for row in sizes])


def module():
    return replace(
        overfit(),
        subject="module",
        history=replace(overfit().history, metric="loss", gradient_norms=[]),
        treated_history=replace(overfit().treated_history, metric="loss"),
        data=DataSummary(2000, 0, 2000, "", "multiclass", list("0123456789"), [], []),
        score=Score("loss", 64.0, 55.1, 55.1, 50.9, 57.8, 27.5, None, None, "Held out."),
        summary="Its loss is 64 on new examples, and dropout lowers it.",
        next_step="Use the treated model.",
        findings=[],
        start=None,
        single=None,
        blend=[],
        importance=[],
        lasso_path=None,
        model_id=None,
        settings={"epochs": 30, "seed": 0},
        changes={"dropout": 0.2, "weight_decay": 0.5},
        snippet=SNIPPET,
        layers=readings(["conv1", "conv2", "head"]),
    )


def estimator():
    return replace(
        overfit(),
        subject="estimator",
        history=None,
        treated_history=None,
        score=replace(overfit().score, single=54.32),
        start=None,
        single=None,
        blend=[],
        model_id=None,
        changes={"min_samples_leaf": 20},
        snippet="model.set_params(min_samples_leaf=20)",
    )


def batch(count=8, fading=0.25):
    names = [f"encoder.layer.{n}.attention.output.dense" for n in range(count)]
    finding = Finding("vanishing-gradients", "Gradients vanish.", {"layer": names[2]}, "Use ReLU.")
    layers = readings(names, fading)
    summary, advice = "Gradients vanish.", finding.advice
    return Evidence("unstable", summary, advice, [finding], subject="batch", layers=layers)


def log(length=5000):
    steps = np.arange(1, length + 1)
    noise = np.random.default_rng(0).lognormal(0, 0.1, length)
    train = (2.2 * np.exp(-6 * steps / length) + 0.05 + 30 * np.exp(-steps / 5)) * noise
    checks = steps[length // 20 - 1 :: length // 20]
    validation = 0.5 + 1.8 * np.exp(-7 * checks / length) + 0.6 * (checks / length) ** 2
    best = int(checks[validation.argmin()]), float(validation.min()), float(validation[-1])
    curves = checks.tolist(), train.tolist(), validation.tolist()
    mistakes = (0.12 + 0.6 * np.exp(-9 * checks / length)).tolist()
    series = {"train": "train/loss", "validation": "eval/loss"}
    return Evidence(
        "overfit",
        "Validation loss rose for the second half of the run.",
        f"Use the checkpoint of step {best[0]:,}.",
        history=History("loss", *curves, *best, [], mistakes, "step", steps.tolist()),
        subject="log",
        run=Run("runs/version_3/metrics.csv", "Lightning CSV", series, ["Joined 2 restarts."]),
    )


def training_only():
    losses = [2.3, 1.9, 2.6, 1e308, None]
    curves = History("loss", [], losses, [], None, None, None, [], train_steps=[1, 2, 3, 4, 5])
    return replace(log(), verdict="unstable", history=curves)


def live(count=6, fading=0.25):
    names = [f"blocks.{n}.mlp.fc" for n in range(count)]
    return replace(log(2000), subject="live", run=Run("Net", "live"), flow=flow(names, fading))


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
        lasso_path=lasso_path([name]),
        changes={name: name},
        snippet=name,
        layers=[LayerReading(name, name, 1.0, 1.0, status=name)] * 3,
        flow=flow([name] * 2),
        run=Run(name, name, {name: name}, [name]),
    )


EXAMPLES = {
    **{make.__name__: make() for make in (overfit, underfit, unstable, no_signal, bare)},
    **{make.__name__: make() for make in (estimator, module, batch, live, log, training_only)},
    "deep_batch": batch(400, 0.95),
    "deep_live": live(400, 0.95),
    "right_to_left": named("מחיר דירה"),
    **{f"all_{value}": uniform(value) for value in (None, 0.0, 1e-9, 1e12)},
    "wide": named("column_" * 30, columns=20_000),
    "markup": named(MARKUP),
}
