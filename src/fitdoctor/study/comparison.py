"""The user's own recipes, side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.repeats import bind_copies
from fitdoctor.diagnosis.thresholds import BLOW_UP
from fitdoctor.engines.engine import MakeEngine
from fitdoctor.study.lab import Candidate, Lab, folds_of
from fitdoctor.study.options import Options, whole_number
from fitdoctor.study.runner import running


def cross_validate(
    data: Dataset,
    recipes: Sequence[Recipe],
    folds: int,
    make_engine: MakeEngine,
    curves: bool,
    options: Options,
) -> pd.DataFrame:
    if not recipes:
        raise InputError("There is nothing to compare. Give at least one Recipe.")
    if whole_number("number of folds", folds, 2) > len(data):
        raise InputError(f"{folds} folds need more than {len(data)} rows. Use fewer folds.")
    data, _ = bind_copies(data)
    engine, rows = make_engine(data), np.arange(len(data))
    for recipe in recipes:
        engine.check_size(recipe)
    with running(engine, options) as runner:
        lab = Lab(runner, rows, folds_of(data, rows, int(folds), options.seed, None), options.seed)
        runner.stage("Training", 1, 1)
        candidates, constant = lab.evaluate(recipes, record=curves), lab.constant()

    blown_up = BLOW_UP * lab.loss(constant)

    def row(candidate: Candidate) -> dict[str, object]:
        stops = [trial.best_epoch for trial in candidate.trials if trial.best_epoch]
        level = lab.sample.level(candidate.predictions)
        return {
            "recipe": candidate.recipe,
            "cv_loss": candidate.error,
            "standard_error": candidate.error * level.relative_error,
            "train_loss": np.inf if candidate.diverged else candidate.train_error,
            "diverged": candidate.diverged or lab.loss(candidate) > blown_up,
            "parameters": candidate.trials[0].size,
            "best_epoch": np.median(stops) if stops else np.nan,
            "metric": lab.metric.name,
        } | ({"history": lab.history(candidate)} if curves else {})

    return pd.DataFrame(map(row, candidates))
