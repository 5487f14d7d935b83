"""What is settled before any training: the rows held out, the folds, and the start."""

import math
from dataclasses import dataclass

import numpy as np

from fitdoctor.core.arrays import Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import hold_out
from fitdoctor.core.recipe import Recipe
from fitdoctor.engines.encoding import input_count
from fitdoctor.remedies.catalogue import Patient
from fitdoctor.remedies.portfolio import plain_start
from fitdoctor.study.effort import EFFORTS, Effort
from fitdoctor.study.lab import Lab, Sample
from fitdoctor.study.options import Options
from fitdoctor.study.runner import Runner

FOLDS = 5
HOLDOUT_FROM_ROWS = 10_000
HOLDOUT_PARTS = 8
_FEWEST_HELD_OUT_GROUPS = 10
_MOST_RACE_CELLS = 200_000


@dataclass(frozen=True)
class Plan:
    lab: Lab
    patient: Patient
    effort: Effort
    race_folds: int  # races are decided on the first so many folds
    held_out: Sample | None  # rows that only the headline score sees


def make_plan(runner: Runner, test: Dataset | None, start: Recipe | None, options: Options) -> Plan:
    data, metric, effort = runner.engine.data, runner.engine.metric, EFFORTS[options.effort]
    rows: Ints = np.arange(len(data))
    held_out = None
    units = len(data) if data.groups is None else data.groups.max() + 1
    large = len(data) >= HOLDOUT_FROM_ROWS and units >= HOLDOUT_PARTS * _FEWEST_HELD_OUT_GROUPS
    if test is not None:
        if len(test) < 2 or (metric.name == "1-auc" and np.ptp(test.y) == 0):
            raise InputError(
                "The test table needs at least 2 rows, and for AUC at least 2 classes."
            )
        held_out = Sample(test, np.arange(len(test)), metric)
    elif large and (split := hold_out(data, rows, HOLDOUT_PARTS, options.seed)):
        rows, held_out = split.train, Sample(data, split.score, metric)

    # On a large table, a few of the folds already score enough rows.
    scored_folds = FOLDS if len(rows) <= 25_000 else 3 if len(rows) <= 100_000 else 2
    lab = Lab(runner, rows, FOLDS, options.seed, scored_folds)
    trained, inputs = len(lab.folds[0].train), input_count(data)
    patient = Patient(
        start or plain_start(trained, inputs),
        rows=trained,
        columns=len(set(data.columns)),
        numbers=int((data.levels == 0).sum()),
        inputs=inputs,
        classes=data.classes,
        timed=data.time_column in data.columns and len(set(data.columns)) > 1,
        wild_targets=bool(data.wild_targets(rows).any()),
    )
    runner.engine.check_size(patient.start)
    enough = min(effort.race_rows, _MOST_RACE_CELLS / inputs)
    race_folds = min(math.ceil(enough / len(lab.folds[0].score)), len(lab.folds))
    return Plan(lab, patient, effort, race_folds, held_out)
