"""Pictures of a network's layers: on one batch, and as training goes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fitdoctor.core.evidence import Evidence, History
from fitdoctor.core.layers import Flow, LayerReading
from fitdoctor.report.charts import (
    Chart,
    Grid,
    Mark,
    Series,
    Values,
    evenly,
    known,
    log_axis,
    snug_axis,
)
from fitdoctor.report.wording import counted, layer_name, number, shortened, words

MOST_GRID_ROWS = 24
MOST_GRID_COLUMNS = 48
ACROSS_LAYERS = "layers, counted from the input"


def label(layer: LayerReading) -> str:
    """The layers of a `Sequential` are named by number, which alone says little."""
    return f"{_named(layer.name)} ({shortened(layer.kind)})" if layer.name else layer.kind


def _named(name: str) -> str:
    return f"layer '{name}'" if name.isdigit() else layer_name(name)


def notable(layers: Sequence[LayerReading], most: int) -> list[LayerReading]:
    """Of the layers with a gradient or a status, up to `most`: end to end, with each status."""
    weighted = [n for n, layer in enumerate(layers) if layer.gradient is not None or layer.status]
    order = weighted or list(range(len(layers)))
    if len(order) <= most:
        return [layers[n] for n in order]
    firsts = {layers[n].status: n for n in reversed(order)}
    lasts = {layers[n].status: n for n in order}
    edges = set([*firsts.values(), *lasts.values()][: most - 2])
    spread = {order[n] for n in evenly(len(order), most - len(edges))}
    return [layers[n] for n in sorted(edges | spread)]


def batch_caption(layers: Sequence[LayerReading]) -> str:
    gradients = [layer.gradient for layer in layers]
    caption = _ends("The gradient's size is", list(map(label, layers)), gradients)
    statuses = [layer.status for layer in layers if layer.status]
    tally = [f"{statuses.count(status):,} {words(status)}" for status in dict.fromkeys(statuses)]
    return f"{caption} Of {counted(len(layers), 'layer')}: {', '.join(tally) or 'none stands out'}."


def layer_pictures(evidence: Evidence) -> list[Chart | Grid]:
    pictures: list[Chart | Grid] = []
    if len(evidence.layers) > 2:
        pictures += _batch_charts(evidence)
    if evidence.flow and evidence.flow.layers:
        pictures += flow_pictures(evidence.flow, "step")
    elif evidence.history and not evidence.layers:
        pictures += flow_pictures(history_flow(evidence.history), evidence.history.unit)[:1]
    return pictures


def history_flow(history: History) -> Flow:
    """The built-in network's layers have numbers for names, and a linear model has no flow."""
    norms = [sizes for sizes in history.gradient_norms if len(sizes) > 1]
    names = [f"layer {n}" for n in range(1, len(norms[0]) + 1)] if norms else []
    return Flow(names, history.steps[: len(norms)], norms)


def flow_caption(flow: Flow, unit: str) -> str:
    readings = _readings(flow.steps, flow.gradients)
    if not readings:
        return "No gradient could be measured."
    step, sizes = readings[-1]
    return _ends(f"At {unit} {step:,} the gradient's size was", map(_named, flow.layers), sizes)


def flow_pictures(flow: Flow, unit: str) -> list[Chart | Grid]:
    gradients, updates = _readings(flow.steps, flow.gradients), _readings(flow.steps, flow.updates)
    if not gradients:
        return []
    caption, series = flow_caption(flow, unit), _early_and_late(gradients, unit)
    pictures: list[Chart | Grid] = [
        layer_chart("Gradient size by layer", caption, "gradient norm", series)
    ]
    if updates:
        step, sizes = updates[-1]
        caption = _ends(
            f"At {unit} {step:,} the weights moved by a share of", map(_named, flow.layers), sizes
        )
        series = _early_and_late(updates, unit)
        pictures.append(layer_chart("Update size by layer", caption, "update / weights", series))
    if len(gradients) > 2:
        pictures.append(_flow_grid(flow, unit))
    return pictures


def layer_chart(title: str, caption: str, y_label: str, series: Sequence[Series]) -> Chart:
    values = [value for line in series for value in line.values]
    if 0 in values:
        caption += " Zeros are drawn on the bottom edge."
    x = snug_axis([1, *(position for line in series for position in line.positions)], whole=True)
    return Chart(title, caption, ACROSS_LAYERS, y_label, x, log_axis(values), series)


def _batch_charts(evidence: Evidence) -> list[Chart]:
    layers, blamed = evidence.layers, [found.evidence.get("layer") for found in evidence.findings]
    names, charts = list(map(label, layers)), []
    for title, noun, sizes in (
        ("Forward: output size by layer", "output", [layer.activation for layer in layers]),
        ("Backward: gradient size by layer", "gradient", [layer.gradient for layer in layers]),
    ):
        measured = {n: size for n, size in enumerate(sizes, 1) if size is not None}
        if len(measured) < 2:
            continue
        line = Series(noun, "late", list(measured), list(measured.values()))
        chart = layer_chart(title, _ends(f"The {noun}'s size is", names, sizes), "size", [line])
        if at := next((n for n in measured if layers[n - 1].name in blamed), None):
            chart = replace(chart, mark=Mark(f"trouble at {names[at - 1]}", at, measured[at]))
        charts.append(chart)
    return charts


def _flow_grid(flow: Flow, unit: str) -> Grid:
    layers = evenly(len(flow.layers), MOST_GRID_ROWS)
    times = evenly(len(flow.steps), MOST_GRID_COLUMNS)
    sizes = [[flow.gradients[time][layer] for time in times] for layer in layers]
    scale = log_axis(size for row in sizes for size in row)
    rows = [
        (
            _named(flow.layers[layer]),
            [None if size is None else scale.within(size) / 100 for size in row],
        )
        for layer, row in zip(layers, sizes, strict=True)
    ]
    everything = [
        (size, step, name)
        for step, readings in zip(flow.steps, flow.gradients, strict=True)
        for name, size in zip(flow.layers, readings, strict=True)
        if size is not None
    ]
    least, most = (
        f"{number(size)}, in {_named(name)} at {unit} {step:,}"
        for size, step, name in (min(everything), max(everything))
    )
    caption = f"The smallest gradient was {least}; the largest was {most}."
    if len(layers) < len(flow.layers):
        caption += f" {len(layers)} of {len(flow.layers):,} layers are drawn, evenly spaced."
    if any(None in row for row in sizes):
        caption += " Striped cells were not measured, or not finite."
    return Grid(
        "Gradient size over time",
        caption,
        rows,
        "one column for each reading",
        (f"{unit} {flow.steps[0]:,}", f"{unit} {flow.steps[-1]:,}"),
        "gradient norm (log scale)",
        (number(scale.low), number(scale.high)),
    )


def _readings(steps: Sequence[int], sizes: Sequence[Values]) -> list[tuple[int, Values]]:
    return [(step, row) for step, row in zip(steps, sizes, strict=False) if known(row)]


def _early_and_late(readings: Sequence[tuple[int, Values]], unit: str) -> list[Series]:
    ends = {"late": readings[-1]} | ({"early": readings[0]} if len(readings) > 1 else {})
    return [
        Series(f"{unit} {step:,}", style, range(1, len(sizes) + 1), sizes)
        for style, (step, sizes) in sorted(ends.items())
    ]


def _ends(opening: str, names: Iterable[str], sizes: Values) -> str:
    measured = [
        f"{number(size)} in {name}"
        for name, size in zip(names, sizes, strict=True)
        if size is not None
    ]
    if len(measured) < 2:
        return f"{opening} {measured[0] if measured else 'unknown'}."
    return f"{opening} {measured[0]}, nearest the input, and {measured[-1]}, nearest the output."
