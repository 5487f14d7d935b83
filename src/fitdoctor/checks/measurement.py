"""Is the score a fair measurement?"""

import numpy as np

from fitdoctor.checks import leaks
from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.registry import Answer, Answers, Question, failed, not_checked
from fitdoctor.checks.signal import chance_level
from fitdoctor.checks.studies import Repeats, Rows, TableReading, Untrained
from fitdoctor.checks.table_leaks import computed_target, leak_of, marked_classes
from fitdoctor.core.arrays import Floats
from fitdoctor.core.phrases import listing, number, plural

QUESTION = Question("Is the score a fair measurement?")


@QUESTION.check("leak", "a column that leaks the target", "broken")
def leak(
    rows: Rows,
    table: TableReading | None,
    *,
    of_numbers: float = 0.995,
    of_classes: float = 0.97,
    easy: float = 0.5,
    marked: float = 0.75,
    strays: float = 0.01,
    computed: float = 0.9,
    tolerance: float = 0.01,
    compared: float = 0.99,
) -> Answers:
    """An input gives the answer away. The score is too good, unless that input is really known when
    you predict.

    One column alone explains {of_numbers:.1%} of a numeric target, or {of_classes:.0%} of the
    classes. It must also be a plain copy of the target, or stand beside other columns that tell
    something about the target; otherwise it may be the one honest cause. Classes are just easy to
    tell apart if a second column explains {easy:.0%} of them.

    In a table, a column also leaks if it is filled in, blank, or unlike the rest for {marked:.0%}
    of one class and at most {strays:.0%} of the other rows.

    Two columns leak if they give {computed:.0%} of a numeric target as a weighted sum, product or
    ratio, to within {tolerance:.0%} of its interquartile range. So do up to five columns in a plain
    sum or product, where a rate may enter as 1 + rate or 1 − rate if the table has at most 200
    numeric columns. So do two whose difference separates {compared:.0%} of two classes.

    The time column, and a table's only input, are not checked. A column is kept until you
    `--ignore` it.

    If the column is only known once the target is, fit again with `--ignore`. In a model of
    sequences, use a causal mask and shift the targets by one.
    """
    data = rows.data
    if len(data) < leaks.FEWEST_ROWS or len(set(data.columns)) < 2:
        return not_checked(f"This takes two columns and {leaks.FEWEST_ROWS} rows.")
    x, y = leaks.sample(data)
    explained = leaks.explained(x, y, data.classes > 0)
    bar = of_classes if data.classes else of_numbers
    answers = _alone(rows, x, y, explained, bar, easy, bool(table))
    if table and table.schema.fields:
        answers += marked_classes(rows, table, explained, marked, strays, easy)
        answers += computed_target(rows, table, tolerance, computed, compared)
    by_column: dict[object, Answer] = {}
    for answer in filter(lambda each: each.outcome == "failed", answers):
        by_column.setdefault(answer.evidence["column"], answer)
    return list(by_column.values())[:10] or answers


def _alone(
    rows: Rows, x: Floats, y: Floats, explained: Floats, bar: float, easy: float, is_table: bool
) -> list[Answer]:
    data = rows.data
    slots = [s for s in np.flatnonzero(explained >= bar) if data.columns[s] not in rows.spared]
    if not slots:
        return []
    names = {data.columns[slot] for slot in slots}
    others = np.array([name not in names for name in data.columns])
    is_easy = data.classes and explained[others].max(initial=0) >= easy
    if is_easy or not leaks.has_signal(x[others], y, data.classes):
        name = data.columns[slots[0]]
        slots = [s for s in slots if leaks.copied(x[s], y, data.classes, data.levels[s]) >= bar]
        if not slots:
            doubt = "but it is no plain copy of it, and may be its honest cause."
            return [not_checked(f"Column {name!r} alone predicts the target, {doubt}")]
    return [
        leak_of(
            [name],
            f"Column {name!r} alone gives the target away: it explains {share:.1%} of it.",
            is_table,
            explained=float(share),
        )
        for name, share in {data.columns[slot]: explained[slot] for slot in slots}.items()
    ]


@QUESTION.check("test-overlap", "training rows among the held-out ones", "broken")
def test_overlap(repeats: Repeats) -> Answers:
    """The model is scored on rows that it has trained on, so the score is too good.

    The test table or the validation set repeats training rows, more often than training rows repeat
    each other.

    Remove the shared rows from one side. Split a series by time before you cut it into windows.
    """
    if not repeats.shared:
        return None
    return failed(
        f"{repeats.shared:,} of the {repeats.held_out}'s {repeats.held_out_rows:,} rows are among "
        "the training rows too, which flatters the score.",
        "Remove them from one of the two, unless fresh rows repeat old ones as often.",
        rows=repeats.shared,
    )


@QUESTION.check("validation-mismatch", "validation data unlike the training data", "broken")
def validation_mismatch(
    run: LoggedLosses, *, nothing: float = 0.05, poor: float = 0.2, below_chance: float = 0.6
) -> Answers:
    """The model learns its training rows, but does worse than a guess on validation. The two sets
    probably differ in their classes or labels.

    The training loss halves, the validation loss stays above twice that, and the score is worse
    than a guess can be: under {below_chance:.0%} of a known chance level, or else an accuracy of at
    most {nothing:.0%}. An accuracy of up to {poor:.0%} counts if even the lowest validation loss is
    twice the first training loss.

    Count each class in both sets, shuffle before you split, and look at some validation rows beside
    their labels.
    """
    train, validation, metric = run.train, run.validation, run.metric
    if not (train and validation and metric and (metric.chance or metric.is_accuracy)):
        return not_checked("This takes both losses, and an accuracy or a level of chance.")
    if not (len(validation) > 2 and train.has_halved and not validation.has_halved):
        return None
    if validation.end < 2 * train.end:  # as where accuracy is logged for a regression
        return None
    score, chance = float(np.median(metric.shares)), metric.chance and chance_level(run)
    is_far_off = validation.values.min() > 2 * train.first and validation.fall < train.fall / 2
    bar = below_chance * chance if chance else poor if is_far_off else nothing
    if not metric.higher_is_better or score > bar or metric.shares[-1] > 2 * bar:
        return None
    return failed(
        f"The model learns its training examples, yet {metric.name} stays near {score:.0%} and the "
        f"validation loss ends at {number(validation.end)}. Overfitting seldom does that. The "
        "validation set may hold other classes, as when sorted rows are cut in two, or its labels "
        "may be numbered otherwise.",
        "Check the split and the labels: count each class in both sets, shuffle before you split, "
        "and look at a few validation examples beside their labels.",
        score=score,
    )


@QUESTION.check("head-start", "a model that has seen the rows before")
def head_start(untrained: Untrained, *, gain: float = 0.2) -> Answers:
    """The model does well before it is trained. If its weights have seen these rows, the scores are
    too good.

    Before any training, a module's loss is {gain:.0%} below that of a constant guess.

    Pass `valid` rows that the weights have never seen.
    """
    if not untrained.error < (1 - gain) * untrained.constant:
        return None
    return failed(
        f"Before any training, the model's loss on these rows is {number(untrained.error)}, "
        f"against {number(untrained.constant)} for a constant guess. If its weights were trained "
        "on these rows, every score here is too good.",
        "If its weights may have seen these rows, pass validation rows that they have not.",
        untrained=untrained.error,
        constant=untrained.constant,
    )


@QUESTION.check("wild-targets", "outliers in the target")
def outlier_targets(rows: Rows) -> Answers:
    """A few targets are so extreme that they can dominate both the training and the score.

    A target is an outlier by the rule of [`wild-inputs`](#wild-inputs). The few highest or lowest
    targets are outliers too if the gap between them and the rest is twice as wide as the range of
    the rest, and four times the usual step of the tail on a logarithmic scale.

    Check those rows, correct or remove the wrong ones, and fit again.
    """
    lines = rows.lines[rows.data.outlier_targets(np.arange(len(rows.data)))].tolist()
    if not lines:
        return None
    return failed(
        f"The target lies far beyond all others in {plural('row', len(lines))} "
        f"{listing(lines, 5)}. Every score includes such rows, and they can dominate it.",
        "Check the outliers in the target, and then fit again.",
        rows=lines[:100],
    )
