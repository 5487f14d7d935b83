"""Will the score hold on new rows: of other entities, from later times, or in a test table?"""

from dataclasses import dataclass
from typing import NamedTuple

from fitdoctor.checks.gains import NOTICEABLE, is_gain
from fitdoctor.checks.registry import (
    Answer,
    Answers,
    Observation,
    Question,
    failed,
    not_checked,
    passed,
)
from fitdoctor.checks.studies import TestTable
from fitdoctor.core.difference import Difference
from fitdoctor.core.phrases import listing, number, option

QUESTION = Question("Will the score hold on new rows?")

RISE = 0.2


class TwoScores(NamedTuple):
    """One model, on the study's folds and on folds that respect a column."""

    usual: float  # errors in the metric
    cautious: float
    constant: float  # on the cautious folds
    optimism: Difference  # the usual loss minus the cautious one, on the same rows
    to_learn: float  # the loss of a constant guess

    def rises(self, rise: float) -> bool:
        gap, usual = -self.optimism.change, self.optimism.base + self.optimism.change
        return is_gain(self.optimism) and gap >= max(rise * usual, NOTICEABLE * self.to_learn)


class SplitTrial(NamedTuple):
    column: str
    role: str  # "group" or "time"
    values: int  # distinct ones
    quick: TwoScores  # of a small network on a sample of the rows, without the trend for time
    treated: TwoScores | None  # measured only where the quick one raises a doubt
    is_doubtful: bool


@dataclass(frozen=True, eq=False)
class SplitTrials(Observation):
    missing = "This takes a study of a table."

    trials: list[SplitTrial]
    given: dict[str, str]  # the user's columns for "group" and "time"
    untried: dict[str, str]  # for each of those roles, why a suspicion could not be tested

    def of(self, role: str) -> list[SplitTrial]:
        return [trial for trial in self.trials if trial.role == role]

    def failure(self, trial: SplitTrial, scores: TwoScores, message: str, advice: str) -> Answer:
        return failed(
            message,
            advice,
            decides=not self.given,
            column=trial.column,
            columns=[trial.column],
            usual_error=scores.usual,
            cautious_error=scores.cautious,
            constant_error=scores.constant,
        )

    def open_doubt(self, role: str) -> str:
        """Why a suspicion was neither confirmed nor cleared, if one was not."""
        for trial in self.of(role):
            if role == "time" and trial.is_doubtful and not trial.treated:
                return (
                    f"The target changes along {trial.column!r}, but the treated model could not "
                    "be scored on later rows."
                )
        return self.untried.get(role, "")

    def without_failure(self, role: str, nothing: str, held: str) -> Answer:
        if role in self.given:
            return passed(f"The folds respect {self.given[role]!r}. No other column was tried.")
        if reason := self.open_doubt(role):
            return not_checked(reason)
        names = listing([trial.column for trial in self.of(role)], 3, repr)
        return passed(held.format(names) if names else nothing)


@QUESTION.check("hidden-groups", "rows of one entity on both sides of the split", "broken")
def hidden_groups(splits: SplitTrials, *, rise: float = RISE) -> Answers:
    """Rows of one patient, customer or other entity lie on both sides of the split, so the score is
    too good for entities that the model has not seen.

    A column seems to name an entity if it repeats at least 5 values and has a name such as
    `patient` or `visit_id`. Without such a name, it needs 10 values that matter to the target and a
    further sign: another input hardly varies within them; or there are 50; or there are 15, which
    stand in runs, or are numbered and have under 10 rows each. Names such as `town` and `brand` are
    spared.

    The [split is then checked](study.md#checking-the-split). It fails if the loss is clearly
    higher, by {rise:.0%} or more, on folds that keep each entity whole. With `--time`, it does not
    change the verdict.

    If the model will meet new entities, fit again with `--group`.
    """
    for trial in splits.of("group"):
        shown = [scores for scores in (trial.treated, trial.quick) if scores and scores.rises(rise)]
        if not shown:
            continue
        scores, name = shown[0], repr(trial.column)
        whose = "The error" if scores is trial.treated else "A quick network's error"
        return splits.failure(
            trial,
            scores,
            f"The score holds only for the {trial.values:,} values of {name} that are in the "
            f"table, since their rows are on both sides of the split. {whose} is "
            f"{number(scores.usual)} for known ones. Fitted for new ones and scored on them, it is "
            f"about {number(scores.cautious)}, where a constant guess gives "
            f"{number(scores.constant)}.",
            f"If the model is meant for new values of {name}, fit again with "
            f"{option('group', trial.column)}.",
        )
    return splits.without_failure(
        "group", "No column seems to name an entity.", "The score holds for new values of {}."
    )


@QUESTION.check("time-order", "training on the future", "broken")
def time_order(splits: SplitTrials, *, rise: float = RISE) -> Answers:
    """Random folds let the model train on later rows than it is scored on, so the score is too good
    for the future.

    A column seems to tell the time if it holds dates other than birth dates, numbers such as
    20240213 or Unix times, or numbers under a name such as `day`. A name such as `year` counts if
    the rows are in its order.

    The [split is then checked](study.md#checking-the-split). It fails if the target changes along
    that column, and the treated model's loss is clearly higher, by {rise:.0%} or more, if it trains
    on earlier rows and is scored on later ones. With `--group`, it does not change the verdict.

    If the model will predict later rows, fit again with `--time`.
    """
    for trial in splits.of("time"):
        if (scores := trial.treated) and scores.rises(rise):
            return splits.failure(
                trial,
                scores,
                f"The score does not hold for later rows, since random folds let the model train "
                f"on the future of {trial.column!r}. The error is {number(scores.usual)} within "
                f"the table's time span and about {number(scores.cautious)} on later rows, where "
                f"a constant guess gives {number(scores.constant)}.",
                f"If the model is meant for later rows, fit again with "
                f"{option('time', trial.column)}.",
            )
    return splits.without_failure(
        "time", "No column seems to tell the time.", "The score holds for later rows by {}."
    )


@QUESTION.check("test-differs", "a test table unlike the training rows", "broken")
def test_differs(
    tables: TestTable, *, rise: float = RISE, unexplained: float = 0.5, of_constant: float = 0.2
) -> Answers:
    """The test table is unlike the training table, and the model does clearly worse on it.

    The treated model beats a constant guess on the validation rows, and clearly loses to it on the
    test table. Or columns [have moved](usage.md#rows-unlike-the-training-rows), and the test error
    is clearly {rise:.0%} higher than the validation error. Where none has moved, it must be
    {unexplained:.0%} higher, and by {of_constant:.0%} of a constant guess's error.

    Check that both tables have the same units, spellings and meaning of the target.
    """
    shifts, before, constant = tables.shifts, tables.validation, tables.validation_constant
    many = [shift for shift in shifts if shift.rows >= 0.2 * tables.rows]
    many = [shift for shift in many if shift.kind != "other-dates"] or many
    blamed = many or [shift for shift in shifts if shift.kind == "outside"]
    ratio, share = (rise, NOTICEABLE) if many else (unexplained, of_constant)
    has_risen = tables.low - before > max(ratio * before, share * constant)
    has_lost = tables.treated > tables.constant
    is_lost = has_lost and (many or tables.low > max(tables.constant, tables.validation_high))
    if not before < constant or not (has_risen or is_lost):
        names = listing(list(dict.fromkeys(shift.column for shift in shifts)), 5, repr)
        harmless = passed(f"The test table has new values in {names}, with no clear harm.")
        return harmless if names else None
    cause = " ".join(shift.message for shift in blamed[:3])
    columns = list(dict.fromkeys(shift.column for shift in blamed))
    if rest := [name for name in columns if name not in {shift.column for shift in blamed[:3]}]:
        cause += f" It differs in {listing(rest, 5, repr)} too."
    return failed(
        f"The test table differs from the training rows: the treated model's error there is "
        f"{number(tables.treated)}, against {number(before)} on the validation rows, and a "
        f"constant guess gives {number(tables.constant)}. "
        + (cause or f"No input has clearly moved, so check the target {tables.target!r}."),
        f"{'Do not use the model' if has_lost else 'Expect the higher error'} on such rows. "
        "Check that both tables have the same units, spellings and meaning of the target.",
        columns=columns or [tables.target],
    )
