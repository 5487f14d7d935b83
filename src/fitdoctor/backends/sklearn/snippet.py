"""The treated estimator as a plain scikit-learn program."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fitdoctor.backends.sklearn import plain
from fitdoctor.backends.sklearn.introspection import refuses_labels
from fitdoctor.backends.sklearn.settings import EstimatorSettings
from fitdoctor.backends.sklearn.trainer import FIRST, LAST, EstimatorTrainer
from fitdoctor.core.settings import spell
from fitdoctor.remedies import cleaning

_NAME = re.compile(r"(?<![\w.'\"])[A-Za-z_]\w*")


def snippet_lines(trainer: EstimatorTrainer, settings: EstimatorSettings) -> Iterator[str]:
    ours = [step for _, step in trainer.added_steps(settings)] + [trainer.encoder]
    inside = [value for step in ours if step for value in [step, *step.get_params().values()]]
    known = [type(value) if hasattr(value, "fit") else value for value in inside]
    names = vars(cleaning) | vars(plain) | {k.__name__: k for k in known if hasattr(k, "__name__")}
    program = "\n".join(_program(trainer, settings))
    needed = list(_definitions(program, names))
    imports = [text for text in needed if text.startswith(("import ", "from "))]
    targets = " and y" if trainer.data.weights is None else ", y and weights"
    yield f"# Uses your estimator, X{targets}."
    yield from sorted(imports, key=lambda line: (line.startswith("from"), line))
    yield from (f"\n{text}" for text in needed if text not in imports)
    yield f"\n{program}"


def _program(trainer: EstimatorTrainer, settings: EstimatorSettings) -> Iterator[str]:
    own, encoder = trainer.changed_parameters(settings), trainer.encoder
    built, is_weighted = trainer.built(settings), trainer.data.weights is not None
    try:
        clone(trainer.estimator)
        yield "model = clone(estimator)"
    except RuntimeError:
        yield "model = unfitted(estimator)"
    if own:
        yield f"model.set_params({spell(own)})"
    if isinstance(built, Pipeline) and not isinstance(trainer.estimator, Pipeline):
        yield f"model = Pipeline([({LAST!r}, model)])"
    if encoder is not None:
        yield "encoder = ColumnTransformer(["
        yield from (
            f"    ({n!r}, {_source(step)}, {names})," for n, step, names in encoder.transformers
        )
        yield "]).set_output(transform='default')"
        yield f"model.steps.insert(0, ({FIRST!r}, encoder))"
    for name, step in trainer.added_steps(settings):
        yield f"model.steps.insert(-1, ({name!r}, {_source(step)}))"
    if trainer.data.classes and refuses_labels(built, trainer.labels):
        yield "model = LabelEncoded(model)"
    weights = f", {trainer.weight_keyword(built)}=weights" if is_weighted else ""
    targets = ["y", "weights"] if is_weighted else ["y"]
    if settings.clean:
        yield from (f"{name} = np.asarray({name})" for name in targets)
        yield f"kept = kept_rows(model, X, y, {settings.clean}{weights})"
        yield "X = X.iloc[kept]"
        yield from (f"{name} = {name}[kept]" for name in targets)
    if settings.jitter:
        yield f"X = jittered(X, {trainer.continuous}, {settings.jitter})"
        yield from (f"{name} = np.tile({name}, COPIES)" for name in targets)
    yield f"model.fit(X, y{weights})"
    if settings.rebalance:
        yield f"model = Rebalanced(model).count({', '.join(targets)})"


def _definitions(code: str, names: dict[str, Any]) -> Iterator[str]:
    """An import or our own source for each of `names` that the code needs. It takes them out."""
    for name in _NAME.findall(code):
        if name.startswith("__") or (value := names.pop(name, None)) is None:
            continue
        if inspect.ismodule(value):
            yield f"import {value.__name__} as {name}"
        elif isinstance(value, int | float):
            yield f"{name} = {value}"
        elif value.__module__.startswith("fitdoctor"):
            source = re.sub("  # type: ignore.*", "", inspect.getsource(value))
            yield from [*_definitions(source, names), source]
        else:
            yield f"from {value.__module__.split('._')[0]} import {name}"


def _source(step: Any) -> str:
    if isinstance(step, Pipeline):
        return f"Pipeline([{', '.join(f'({n!r}, {_source(each)})' for n, each in step.steps)}])"
    usual = type(step)().get_params()
    own = {k: v for k, v in step.get_params().items() if repr(v) != repr(usual[k])}
    given = [f"{name}={getattr(value, '__name__', repr(value))}" for name, value in own.items()]
    return f"{type(step).__name__}({', '.join(given)})"
