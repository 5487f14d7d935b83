"""The page's pictures: which numbers each one draws, and the sentence that goes with it."""

from collections.abc import Sequence

from fitdoctor.core.evidence import Effect, Evidence, Forecast, History, Point
from fitdoctor.report import wording
from fitdoctor.report.charts import Axis, Chart, Mark, Series, linear_axis, log_axis, size_axis
from fitdoctor.report.wording import number

LOG_SCALE_RATIO = 30  # validation errors further apart than this get a logarithmic axis
OUTLYING_START = 2  # a first value this many times any later one may leave the picture

Errors = Sequence[float | None]


def training_charts(evidence: Evidence) -> list[Chart]:
    """The curves before and after treatment, on one scale."""
    named = {
        "Before: the start" if evidence.score else "The model": evidence.history,
        "After: the best single recipe": evidence.treated_history,
    }
    histories = {title: history for title, history in named.items() if history and history.steps}
    x = linear_axis([0, *(history.steps[-1] for history in histories.values())], whole=True)
    y = _error_axis(
        [value for history in histories.values() for value in _settled(history.train)],
        [value for history in histories.values() for value in _settled(history.validation)],
    )
    return [_training_chart(title, history, x, y) for title, history in histories.items()]


def capacity_chart(points: Sequence[Point], metric: str) -> Chart | None:
    scored = _scored(points)
    if not scored:
        return None
    size = min(scored, key=scored.__getitem__)
    caption = (
        f"Of {wording.counted(len(points), 'size')} tried, the lowest validation error, "
        f"{number(scored[size])}, came with {wording.counted(size, 'parameter')}."
    )
    mark = Mark("lowest", size, scored[size])
    return _size_chart("Error against model size", caption, "parameters", metric, points, mark)


def data_chart(points: Sequence[Point], forecast: Forecast | None, metric: str) -> Chart | None:
    scored = _scored(points)
    if not scored:
        return None
    ends = [f"{number(scored[n])} with {n:,} rows" for n in sorted({min(scored), max(scored)})]
    caption = f"Validation error was {' and '.join(ends)}."
    mark = None
    if forecast:
        mark = Mark("forecast", forecast.rows, forecast.error, (forecast.low, forecast.high))
        caption += (
            f" With {forecast.rows:,} rows it may be about {number(forecast.error)} "
            f"({forecast.level:.0%} interval {number(forecast.low)} to {number(forecast.high)}); "
            "that is a forecast, not a measurement."
        )
    return _size_chart("Error against rows", caption, "training rows", metric, points, mark)


def gradient_chart(history: History | None) -> Chart | None:
    """Gradient size by layer at the first and the last step that has any."""
    if history is None:
        return None
    measured = [
        (step, norms)
        for step, norms in zip(history.steps, history.gradient_norms, strict=False)
        if len(norms) > 1 and _known(norms)
    ]
    if not measured:
        return None
    (first_step, first), (last_step, last) = measured[0], measured[-1]
    series = [Series(f"epoch {first_step:,}", "early", first)]
    if last_step != first_step:
        series.append(Series(f"epoch {last_step:,}", "late", last))
    caption = (
        f"At epoch {last_step:,} the gradient's size was {number(last[0])} in the first layer "
        f"and {number(last[-1])} in the last."
    )
    if 0 in (*first, *last):
        caption += " Zeros are drawn on the bottom edge."
    layers = range(1, len(last) + 1)
    x, y = linear_axis(layers, whole=True), log_axis([*first, *last])
    title = "Gradient size by layer"
    return Chart(title, caption, "layer, from the input", "gradient norm", x, y, layers, series)


def effect_axis(effects: Sequence[Effect], start_error: float | None) -> Axis:
    """Changes in error, up to a doubling: one ruinous remedy must not flatten the others."""
    changes = _known(
        [end for effect in effects for end in (effect.low, effect.change, effect.high)]
    )
    if not start_error:
        return linear_axis([0, *changes])
    shares = linear_axis([0, *(min(change / start_error, 1) for change in changes)])
    ticks = [share * start_error for share in shares.ticks]
    return Axis(ticks[0], ticks[-1], ticks)


def _training_chart(title: str, history: History, x: Axis, y: Axis) -> Chart:
    sentences = []
    mark = None
    if history.best_step is not None and history.best_value is not None:
        mark = Mark("lowest", history.best_step, history.best_value)
        sentences.append(f"Validation error was lowest, {number(mark.y)}, at epoch {mark.x:,}.")
    if history.last_value is None:
        sentences.append(f"At epoch {history.steps[-1]:,} there was no finite validation error.")
    else:
        sentences.append(
            f"At the end it was {number(history.last_value)}, "
            f"against {number(history.train[-1])} on the training rows."
        )
    if (highest := max(_known([*history.train, *history.validation]), default=0)) > y.high:
        sentences.append(f"The curves start above the picture, at up to {number(highest)}.")
    series = _error_series(history.train, history.validation)
    metric = wording.metric(history.metric)
    return Chart(title, " ".join(sentences), "epoch", metric, x, y, history.steps, series, mark)


def _size_chart(
    title: str, caption: str, unit: str, metric: str, points: Sequence[Point], mark: Mark | None
) -> Chart:
    points = sorted(points, key=lambda point: point.size)
    sizes = [point.size for point in points]
    train, validation = [point.train for point in points], [point.validation for point in points]
    x = size_axis([*sizes, int(mark.x)] if mark else sizes)
    y = _error_axis(train, [*validation, *(mark.reach if mark and mark.reach else ())])
    series = _error_series(train, validation)
    return Chart(title, caption, unit, wording.metric(metric), x, y, sizes, series, mark)


def _error_series(train: Errors, validation: Errors) -> list[Series]:
    return [Series("training", "train", train), Series("validation", "validation", validation)]


def _error_axis(train: Errors, validation: Errors) -> Axis:
    # Training error alone never earns a log scale: its fall to zero would flatten validation.
    known = _known(validation)
    far_apart = known and 0 < LOG_SCALE_RATIO * min(known) < max(known)
    return (log_axis if far_apart else linear_axis)([*train, *validation])


def _settled(errors: Errors) -> list[float]:
    known = _known(errors)
    return known[1:] if len(known) > 2 and known[0] > OUTLYING_START * max(known[1:]) else known


def _scored(points: Sequence[Point]) -> dict[int, float]:
    return {point.size: point.validation for point in points if point.validation is not None}


def _known(values: Errors) -> list[float]:
    return [value for value in values if value is not None]
