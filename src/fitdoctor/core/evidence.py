"""What a study found, as plain values. Their fields are the fields of `report.json`.

Errors are in the study's metric, except in a `History`. A number that does not exist, because
training diverged or nothing was measured, is None and never NaN.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from fitdoctor.core.layers import Flow, LayerReading
from fitdoctor.core.recipe import Recipe
from fitdoctor.core.runs import Run
from fitdoctor.core.verdict import Verdict as Verdict

FORMAT = 2
# Reasons for dropping a column.
EMPTY, CONSTANT, IGNORED, LIKE_AN_ID = "empty", "one value only", "ignored", "looks like an id"
FREE_TEXT = "free text"
COUNTER = f"{LIKE_AN_ID}: it counts the rows"
ON_REPAIRED = "It was measured on the repaired model."  # in a remedy's note
MORE_DATA = "more-data"  # the one remedy that changes no recipe

CheckOutcome = Literal["passed", "failed", "not-checked"]
Subject = Literal["table", "estimator", "module", "batch", "live", "log"]
Outcome = Literal["helped", "hurt", "no-effect", "inconclusive", "not-applicable", "not-run"]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    evidence: dict[str, Any]
    advice: str


@dataclass(frozen=True)
class CheckResult:
    code: str
    outcome: CheckOutcome
    note: str


@dataclass(frozen=True)
class Scores:
    """A validation metric that a run logged, other than accuracy."""

    name: str
    steps: list[int]
    values: list[float | None]
    higher_is_better: bool
    train_steps: list[int] = field(default_factory=list)
    train: list[float | None] = field(default_factory=list)  # the same score on the training set


@dataclass(frozen=True)
class ClassScore:
    """One class in a run's last validation."""

    label: str
    rows: int
    right: int

    @property
    def accuracy(self) -> float:
        return self.right / self.rows


@dataclass(frozen=True)
class History:
    """Losses during training. A study's are in evaluation mode, unpenalised, and fold means."""

    metric: str
    steps: list[int]  # completed, in `unit`; not evenly spaced
    train: list[float | None]
    validation: list[float | None]
    best_step: int | None
    best_value: float | None
    last_value: float | None
    gradient_norms: list[list[float | None]]  # (steps, layers), input layer first
    mistakes: list[float | None] = field(default_factory=list)  # share misclassified in validation
    unit: str = "epoch"  # or "step"
    train_steps: list[int] | None = None  # where `train` was not measured at `steps`
    scores: Scores | None = None


@dataclass(frozen=True)
class Column:
    name: str
    type: Literal["number", "category", "boolean", "date", "text", "empty"]
    role: Literal["input", "target", "group", "time", "weight", "dropped"]
    missing: int


@dataclass(frozen=True)
class Dropped:
    """A column, or a number of rows, that the study did not use."""

    reason: str  # a phrase in lower case, such as "one value only"
    column: str | None = None
    rows: int | None = None


@dataclass(frozen=True)
class CellNote:
    """Something about the way in which a column's cells were read."""

    kind: str  # "converted", "serials", "spellings" or "unread"
    column: str
    text: str  # a clause, such as "'2h 50m' was read as 10,200 seconds"


@dataclass(frozen=True)
class DataSummary:
    rows: int  # as read
    columns: int  # as read, target included
    rows_used: int
    target: str
    task: str
    classes: list[str]
    types: list[Column]
    dropped: list[Dropped]
    notes: list[CellNote] = field(default_factory=list)

    @property
    def unused_columns(self) -> list[str]:
        """Those that were dropped although they may hold signal."""
        useless = EMPTY, CONSTANT, IGNORED, COUNTER
        dropped = {column.name for column in self.types if column.role == "dropped"}
        return [d.column for d in self.dropped if d.column in dropped and d.reason not in useless]


@dataclass(frozen=True)
class Shift:
    """How one column of new rows differs from the training rows."""

    column: str
    # "moved" is the column as a whole, and "outside" some rows far beyond its training range.
    # "other-dates" is either of these for a date.
    kind: Literal["moved", "outside", "other-dates", "unseen", "missing"]
    rows: int  # to which it applies
    clipped: int  # of those
    message: str


@dataclass(frozen=True)
class Score:
    metric: str  # every metric is an error, such as "rmse", "log_loss" or "1-accuracy"
    start: float | None
    single: float | None
    treated: float | None
    low: float | None
    high: float | None
    start_train: float | None  # the baseline's error on its own training rows
    constant: float | None  # the error of a prediction that ignores the inputs
    trees: float | None  # the error of boosted trees
    method: str  # a sentence or two on how `treated` was obtained
    start_validation: float | None = None  # cross-validated: the base of each remedy's change
    returned: float | None = None  # of the returned module on the validation rows that chose it
    reference: float | None = None  # our quick model, beside a user's own
    rows: str = ""  # what `start` and `treated` were measured on, such as "the test table"
    longer: float | None = None  # of the baseline, trained for as many epochs as the treated model
    start_accuracy: float | None = None  # of a user's module
    treated_accuracy: float | None = None


@dataclass(frozen=True)
class Effect:
    """One remedy, applied alone to the baseline, at the best of the strengths tried."""

    name: str
    outcome: Outcome
    strength: float | None = None
    change: float | None = None  # in error against the baseline: negative is better
    low: float | None = None
    high: float | None = None
    chosen: bool = False  # whether the best single recipe has this very setting
    setting: str = ""  # such as "dropout=0.2"
    note: str = ""  # what the remedy does, or why it does not apply or was not run


@dataclass(frozen=True)
class Point:
    """Errors at one model size (in parameters) or one training-set size (in rows)."""

    size: int
    train: float | None
    validation: float | None


@dataclass(frozen=True)
class Forecast:
    """The error to expect from more rows, with an interval that claims `level` coverage."""

    rows: int
    error: float
    low: float
    high: float
    level: float


@dataclass(frozen=True)
class Ingredient:
    """A recipe in the treated model."""

    recipe: Recipe | None  # None for the constant guess
    weight: float
    penalty: float | None = None  # that a linear path chose: the median over folds


@dataclass(frozen=True)
class ColumnUse:
    name: str
    importance: float  # rise in validation error when the column is shuffled
    kept: float | None  # share of folds in which feature selection kept it


@dataclass(frozen=True)
class LassoPath:
    """A linear model's weights as its L1 penalty falls, on standardised inputs."""

    penalties: list[float]  # falling
    weights: dict[str, list[float]]  # of the first features to enter
    used: list[int]  # how many features have a weight at each penalty
    best: float  # the penalty with the lowest validation loss


@dataclass(frozen=True)
class Suspect:
    """A row whose label the out-of-fold predictions cast doubt on."""

    row: int  # line in the user's file, or position from 0 in a dataframe
    label: str
    predicted: str  # the predicted value, or the likeliest of the other classes
    score: float  # from 0 to 1, higher is more suspect


@dataclass(frozen=True)
class Threshold:
    """What comes of predicting the rarer of two classes above this probability."""

    threshold: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Calibration:
    """Rows with similar probabilities: their mean, and how often it came true."""

    predicted: float
    actual: float
    rows: int


@dataclass(frozen=True)
class Decisions:
    """A treated classifier on the validation rows. Classes are numbered as in `data.classes`."""

    confusion: list[list[int]]  # by actual and then predicted class; empty for very many
    class_factors: list[float]  # on the probabilities, before the largest is chosen
    rarer: int | None  # of two classes
    thresholds: list[Threshold]
    calibration: list[Calibration]  # of the rarer class, or else of the likeliest


@dataclass(frozen=True)
class WeakSegment:
    """Rows on which a treated regression model misses by clearly more than on the others."""

    column: str
    condition: str  # such as "is 30 to 62"
    rows: int
    miss: float  # the mean absolute error
    bias: float  # the mean of predicted minus actual


@dataclass(frozen=True)
class Residuals:
    """A treated regression model on the validation rows."""

    actual: list[float]  # of a sample of them
    predicted: list[float]
    miss: float  # the mean absolute error, without outliers in the target
    segments: list[WeakSegment]  # the worst first


@dataclass(frozen=True)
class Usability:
    """About the treated model, where the user gave none to diagnose."""

    status: Literal["usable", "doubtful", "unusable"]
    summary: str  # how it compares with a constant guess
    limit: str  # what limits it, or casts doubt on its score


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    summary: str  # the verdict in a sentence or two, with its numbers
    next_step: str
    findings: list[Finding] = field(default_factory=list)
    history: History | None = None  # of the baseline
    treated_history: History | None = None  # of the best single recipe; None if it has no epochs
    data: DataSummary | None = None
    score: Score | None = None
    remedies: list[Effect] = field(default_factory=list)  # best first
    combined: Effect | None = None  # the most useful remedies, applied to the baseline together
    start: Recipe | None = None
    single: Recipe | None = None
    blend: list[Ingredient] = field(default_factory=list)
    capacity_curve: list[Point] = field(default_factory=list)  # of the baseline
    data_curve: list[Point] = field(default_factory=list)  # of the best single recipe
    forecast: Forecast | None = None
    importance: list[ColumnUse] = field(default_factory=list)  # most important first
    suspects: list[Suspect] = field(default_factory=list)  # most suspect first
    rows_examined: int = 0  # for suspects
    settings: dict[str, Any] = field(default_factory=dict)  # the options that reproduce the run
    partial: bool = False  # the budget or Ctrl-C ended the study
    interrupted: bool = False  # by Ctrl-C
    failure: str = ""  # of the cluster, if that ended the study
    model_id: str | None = None  # a digest of the saved model
    subject: Subject = "table"  # what was examined: `fit`, `treat`, `checkup`, `watch`, `diagnose`
    lasso_path: LassoPath | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # made to a user's own model
    snippet: str = ""  # Python that applies those changes without fitdoctor
    engine: str = ""  # how a user's module was trained, and why
    layers: list[LayerReading] = field(default_factory=list)  # on one batch
    flow: Flow | None = None
    run: Run | None = None
    checks: list[CheckResult] = field(default_factory=list)  # in the order of their questions
    rates: Scores | None = None  # the learning rate in a script
    by_class: list[ClassScore] = field(default_factory=list)
    usability: Usability | None = None
    shifts: list[Shift] = field(default_factory=list)  # of the test table
    decisions: Decisions | None = None
    residuals: Residuals | None = None
    format: int = FORMAT
