"""Five remedies that need no penalty, on one table with useless columns and wrong labels."""

from dataclasses import replace

import pandas as pd

from fitdoctor.core.evidence import History, Point
from fitdoctor.core.phrases import number
from fitdoctor.lessons.experiments import (
    COLUMNS,
    UNREGULARISED,
    USEFUL_COLUMNS,
    noisy_table,
    plot,
    scored,
)
from fitdoctor.lessons.lesson import Lesson, Section, against
from fitdoctor.report.charts import Mark, Series
from fitdoctor.report.curves import history_charts
from fitdoctor.report.figures import size_chart
from fitdoctor.report.kinds import Kind

COUNTS = (1, 2, 3, 4, 6, 10, 20, COLUMNS)
NO_REMEDY, TOGETHER = "no remedy", "all together"
JITTER, MOST_CLEANED = 0.75, 0.2


def by_columns(rows: int, noise: float, seed: int) -> pd.DataFrame:
    recipes = [replace(UNREGULARISED, keep_columns=count) for count in COUNTS]
    return scored(noisy_table(rows, noise, seed), recipes, "accuracy").set_axis(list(COUNTS))


def by_remedy(rows: int, noise: float, seed: int, columns: int) -> pd.DataFrame:
    """On another draw of the table than the one that chose `columns`, which would flatter it."""
    recipes = {
        NO_REMEDY: UNREGULARISED,
        "early stopping": replace(UNREGULARISED, early_stopping=True),
        "augmentation": replace(UNREGULARISED, noise=JITTER),
        "feature selection": replace(UNREGULARISED, keep_columns=columns),
        "cleaning": replace(UNREGULARISED, clean=MOST_CLEANED),
        TOGETHER: replace(
            UNREGULARISED,
            early_stopping=True,
            noise=JITTER,
            keep_columns=columns,
            clean=MOST_CLEANED,
        ),
    }
    table, listed = noisy_table(rows, noise, seed + 1), list(recipes.values())
    mistakes = scored(table, listed, "accuracy")["cv_loss"]
    return scored(table, listed).assign(mistakes=mistakes).set_axis(list(recipes))


def lesson(rows: int, noise: float, seed: int) -> Lesson:
    choices = by_columns(rows, noise, seed)
    columns = COUNTS[int(choices["cv_loss"].argmin())]
    results = by_remedy(rows, noise, seed, columns)
    return Lesson(
        "A penalty is not the only cure. You can stop before the model learns the noise, blur "
        "the rows so that it cannot, or take away the useless columns and the wrong labels. "
        "Cross-validation tells you which of these works.",
        [
            _stopping(results["history"][NO_REMEDY], rows, noise),
            _choosing(choices, columns),
            _comparing(results, columns, noise),
        ],
        "No remedy always helps, so try each on the same folds, and learn every choice from the "
        "training rows alone. `fitdoctor fit` does that on your table, and gives each change an "
        "interval, since small differences are often luck.",
    )


def _stopping(history: History, rows: int, noise: float) -> Section:
    best = history.steps.index(history.best_step or 0)
    return Section(
        "Early stopping",
        f"A table has {rows:,} rows and {COLUMNS} columns, of which {USEFUL_COLUMNS} decide the "
        f"class, and {noise:.0%} of its labels are wrong. A network trains on it for "
        f"{UNREGULARISED.epochs} epochs, or passes over the rows. The error is log loss, which "
        "punishes being sure and wrong.",
        [
            ("Epoch", "Training error", "Validation error"),
            *((history.steps[n], history.train[n], history.validation[n]) for n in (0, best, -1)),
        ],
        "A network learns the broad pattern first, and the quirks of single rows later. At the "
        f"end its validation error is {against(history.last_value or 0, history.best_value or 0)} "
        f"its lowest, at epoch {history.best_step}. Early stopping watches a few rows kept aside, "
        "and keeps the weights that did best on them.",
        history_charts({"Training without a remedy": history}, Kind("")),
    )


def _choosing(choices: pd.DataFrame, columns: int) -> Section:
    train, validation = choices["train_loss"], choices["cv_loss"]
    points = [Point(count, train[count], validation[count]) for count in COUNTS]
    flattered = COUNTS[int(train.argmin())]
    caption = f"Validation error is lowest with {columns} of the {COLUMNS} columns."
    mark = Mark("lowest", columns, validation[columns])
    return Section(
        "Cross-validation and feature selection",
        "How many columns should the network see? Cut the rows into five parts, train on four and "
        "score on the fifth, and go round until every row has been scored. The most promising "
        "columns are picked anew in each round, without the rows that score it.",
        [
            ("Columns kept", "Mistakes in training", "Cross-validated"),
            *(
                (count, f"{train[count]:.1%}", f"{validation[count]:.1%}")
                for count in sorted({1, columns, flattered, COLUMNS})
            ),
        ],
        f"Cross-validation chooses {columns}, where {USEFUL_COLUMNS} columns truly matter. "
        + (
            "Here training error would have chosen the same."
            if flattered == columns
            else f"Training error would choose {flattered}, whose mistakes on unseen rows are "
            f"{against(validation[flattered], validation[columns])} that choice's."
        ),
        [
            size_chart(
                "Mistakes against columns", caption, "columns kept", "1-accuracy", points, mark
            )
        ],
    )


def _comparing(results: pd.DataFrame, columns: int, noise: float) -> Section:
    loss, mistakes = results["cv_loss"], results["mistakes"]
    alone = results.drop([NO_REMEDY, TOGETHER])
    series = [
        Series(str(name), f"hue-{n - 1}" if n else "train", history.steps, history.validation)
        for n, (name, history) in enumerate(
            results["history"].drop(["early stopping", TOGETHER]).items()
        )
    ]
    ends = ", ".join(f"{number(line.values[-1])} with {line.label}" for line in series)
    aside = " Cleaning lowers mistakes yet raises log loss: the measure matters too."
    is_surer = loss["cleaning"] > loss[NO_REMEDY] and mistakes["cleaning"] < mistakes[NO_REMEDY]
    return Section(
        "Augmentation, cleaning, and everything together",
        "Augmentation adds fresh noise to the inputs at every step, so that no row is ever seen "
        "twice. Cleaning leaves out training rows whose labels other models contradict; the rows "
        f"that score it stay as they are. Feature selection keeps {columns}. All are "
        "cross-validated on a new draw of the table, since the first one chose that number.",
        [
            ("Remedy", "Log loss", "Mistakes"),
            *((str(name), loss[name], f"{mistakes[name]:.1%}") for name in results.index),
        ],
        f"Of the four alone, {alone['cv_loss'].idxmin()} has the lowest log loss, and "
        f"{alone['mistakes'].idxmin()} makes the fewest mistakes. With all together, log loss is "
        f"{against(loss[TOGETHER], loss[NO_REMEDY])} that with none, and mistakes go from "
        f"{mistakes[NO_REMEDY]:.0%} to {mistakes[TOGETHER]:.0%}. A perfect model would be marked "
        f"wrong on {noise:.0%}, the wrong labels.{aside if is_surer else ''}",
        [
            plot(
                "Validation error under each remedy",
                f"It ends at {ends}.",
                ("epoch", "log loss"),
                series,
            )
        ],
    )
