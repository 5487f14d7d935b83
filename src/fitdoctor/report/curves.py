"""Pictures of training as it went: the losses, the stopping point and other scores."""

from collections.abc import Sequence
from dataclasses import replace

from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.evidence import Evidence, History, Scores
from fitdoctor.report import wording
from fitdoctor.report.charts import (
    Axis,
    Chart,
    Mark,
    Rule,
    Series,
    Values,
    known,
    linear_axis,
    log_axis,
    snug_axis,
)
from fitdoctor.report.kinds import Kind, kind_of
from fitdoctor.report.wording import moment, number

LOG_SCALE_RATIO = 30  # validation errors further apart than this get a logarithmic axis
OUTLYING_START = 2  # early values this many times any later one may leave the picture
EARLY_SHARE = 0.05


def training_charts(evidence: Evidence) -> list[Chart]:
    kind = kind_of(evidence)
    first = (
        f"Before: {wording.baseline(evidence)}"
        if evidence.score
        else f"The {kind.error} during training"
    )
    named = {first: evidence.history, f"After: {kind.best}": evidence.treated_history}
    charts = history_charts({title: history for title, history in named.items() if history}, kind)
    if evidence.verdict == "improving":  # the lowest reading so far is no reason to stop
        charts = [replace(chart, rule=None) for chart in charts]
    if evidence.history and not evidence.score:
        charts += filter(None, [_mistakes_chart(evidence.history), _score_chart(evidence.history)])
    rates = evidence.rates
    return charts + ([_rate_chart(rates)] if rates and not steady_rate(rates) else [])


def has_errors(evidence: Evidence) -> bool:
    """A log may hold scores alone."""
    histories = filter(None, [evidence.history, evidence.treated_history])
    return any(known([*history.train, *history.validation]) for history in histories)


def steady_rate(rates: Scores | None) -> str:
    """A sentence in place of a flat line."""
    values = set(known(rates.values)) if rates else set()
    return f"The learning rate was {number(min(values))} throughout." if len(values) == 1 else ""


def history_charts(named: dict[str, History], kind: Kind) -> list[Chart]:
    """A chart for each title, all on one scale."""
    histories = {title: h for title, h in named.items() if known([*h.train, *h.validation])}
    x = _time_axis(list(histories.values()))
    y = error_axis(
        [
            value
            for history in histories.values()
            for value in _without_outlying_start(history.train)
        ],
        [
            value
            for history in histories.values()
            for value in _without_outlying_start(history.validation)
        ],
    )
    return [_history_chart(title, history, kind, x, y) for title, history in histories.items()]


def error_axis(train: Values, validation: Values) -> Axis:
    # Training error alone never earns a log scale: its fall to zero would flatten validation.
    deciding = known(validation) or known(train)
    far_apart = deciding and 0 < LOG_SCALE_RATIO * min(deciding) < max([*deciding, *known(train)])
    return (log_axis if far_apart else linear_axis)([*train, *validation])


def _history_chart(title: str, history: History, kind: Kind, x: Axis, y: Axis) -> Chart:
    curves = [
        Series("training", "train", history.train_steps or history.steps, history.train),
        Series("validation", "validation", history.steps, history.validation),
    ]
    series = [curve for curve in curves if known(curve.values)]
    if known(history.validation):
        sentences = _validation_caption(history, kind)
    else:
        sentences = [_training_caption(curves[0], history, kind)]
    if (highest := max(known([*history.train, *history.validation]), default=0)) > y.high:
        sentences.append(f"Values of up to {number(highest)} lie above the picture.")
    mark = rule = None
    if history.best_step is not None and history.best_value is not None:
        mark = Mark("lowest", history.best_step, history.best_value)
        last = history.last_value
        if last is None or last - mark.y > NEGLIGIBLE_GAIN * abs(mark.y):
            rule = Rule("best place to stop", history.best_step, shades=True)
    metric = wording.metric(history.metric)
    return Chart(title, " ".join(sentences), history.unit, metric, x, y, series, mark, rule)


def _validation_caption(history: History, kind: Kind) -> list[str]:
    sentences = []
    if history.best_step is not None:
        lowest = f"lowest, {number(history.best_value)}, at {moment(history, history.best_step)}"
        sentences.append(f"Validation {kind.error} was {lowest}.")
    if history.last_value is None:
        end = moment(history, history.steps[-1])
        return [*sentences, f"At {end} there was no finite validation {kind.error}."]
    against = ""
    if history.train and history.train[-1] is not None:
        against = f", against {number(history.train[-1])} on the training {kind.example}s"
    if history.best_step == history.steps[-1]:
        return [
            f"Validation {kind.error} ended at its lowest, {number(history.last_value)}{against}."
        ]
    return [*sentences, f"At the end it was {number(history.last_value)}{against}."]


def _training_caption(train: Series, history: History, kind: Kind) -> str:
    values = known(train.values)
    change = f"went from {number(values[0])} to" if len(values) > 1 else "was measured once, at"
    story = f"Training {kind.error} {change} {number(values[-1])}"
    if train.values[-1] is None:
        story += f", and was not a finite number at {moment(history, train.positions[-1])}"
    return f"{story}. With no validation {kind.error}, overfitting would not show."


def _mistakes_chart(history: History) -> Chart | None:
    """Loss can rise while no more answers are wrong."""
    steps = zip(history.steps, history.mistakes, strict=False)
    shares = {step: share for step, share in steps if share is not None}
    if len(shares) < 2:
        return None
    best, last = min(shares, key=shares.__getitem__), max(shares)
    caption = (
        f"The share of wrong answers was lowest, {shares[best]:.1%}, at {moment(history, best)}"
    )
    caption += ", the last." if best == last else f", and {shares[last]:.1%} at the end."
    percents = [100 * share for share in shares.values()]
    series = [Series("validation", "validation", list(shares), percents)]
    x, y = _time_axis([history]), linear_axis(percents)
    mark = Mark("lowest", best, 100 * shares[best])
    return Chart("Wrong answers", caption, history.unit, "percent wrong", x, y, series, mark)


def _score_chart(history: History) -> Chart | None:
    scores = history.scores
    if scores is None or len(values := known(scores.values)) < 2:
        return None
    best = max(values) if scores.higher_is_better else min(values)
    mark = Mark("best", scores.steps[scores.values.index(best)], best)
    name = wording.shortened(scores.name)
    caption = f"{name} was best, {number(best)}, at {moment(history, int(mark.x))}"
    is_last = mark.x == scores.steps[-1]
    caption += ", the last." if is_last else f", and {number(values[-1])} at the end."
    series = [Series("validation", "validation", scores.steps, scores.values)]
    if seen := known(scores.train):
        series.insert(0, Series("training", "train", scores.train_steps, scores.train))
        caption += f" On the training examples it ended at {number(seen[-1])}."
    x = snug_axis([0, *scores.steps, *scores.train_steps], whole=True)
    title = "The score during training" if seen else "The validation score"
    return Chart(title, caption, history.unit, name, x, linear_axis(values + seen), series, mark)


def _rate_chart(rates: Scores) -> Chart:
    values = known(rates.values)
    has_peak = max(values) > max(values[0], values[-1])
    peak = f", rose to {number(max(values))}," if has_peak else ""
    ends = number(values[0]), number(values[-1])
    caption = f"The learning rate began at {ends[0]}{peak} and ended at {ends[1]}."
    series = [Series("learning rate", "train", rates.steps, rates.values)]
    x, y = snug_axis([0, rates.steps[-1]], whole=True), linear_axis([0, *values])
    return Chart("The learning rate", caption, "step", "size of a step", x, y, series)


def _time_axis(histories: Sequence[History]) -> Axis:
    steps = [step for h in histories for step in (*h.steps, *(h.train_steps or ()))]
    return snug_axis([0, max(steps, default=0)], whole=True)


def _without_outlying_start(errors: Values) -> list[float]:
    values = known(errors)
    if len(values) <= 2:
        return values
    early = max(1, int(EARLY_SHARE * len(values)))
    later = max(values[early:])
    return [value for value in values if value <= max(OUTLYING_START * later, later)]
