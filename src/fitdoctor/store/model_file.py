"""A model as one safetensors file: numbers and a JSON description, and nothing that runs."""

import re
from hashlib import sha256
from itertools import count

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fitdoctor.backends.mlp.encoding import Encoder
from fitdoctor.backends.mlp.ensemble import Ensemble, Member
from fitdoctor.backends.mlp.intervals import PROBABILITIES, ErrorScale, Intervals
from fitdoctor.backends.mlp.model import Model
from fitdoctor.backends.mlp.network import Network
from fitdoctor.core.metrics import METRICS
from fitdoctor.core.recipe import Activation, Recipe
from fitdoctor.tables.dates import PARTS
from fitdoctor.tables.schema import Field, Schema
from fitdoctor.tables.shifts import PROFILE_ROWS
from fitdoctor.tables.target import Target

# The names that these have in the file.
_FORMAT_1 = {"inverse_temperature": "sharpness", "target_std": "target_spread"}


class _SavedNetwork(msgspec.Struct, rename=_FORMAT_1):
    name: str  # the prefix of its tensors
    layers: int
    activation: Activation
    layer_norm: bool
    target_mean: float
    target_std: float
    log_offset: float | None = None


class _SavedMember(msgspec.Struct, rename=_FORMAT_1):
    recipe: Recipe | None
    networks: list[_SavedNetwork]
    weight: float
    inverse_temperature: float
    bounds: tuple[float, float] | None


class _SavedEnsemble(msgspec.Struct, rename=_FORMAT_1):
    members: list[_SavedMember]
    inverse_temperature: float
    bounds: tuple[float, float] | None = None


class _SavedIntervals(msgspec.Struct):
    name: str  # the prefix of its tensors
    rows: int
    scale: _SavedMember | None


class _Description(msgspec.Struct):
    schema: Schema
    target: Target
    blend: _SavedEnsemble
    single: _SavedEnsemble
    metric: str
    weight: str | None
    # Format 2 adds these, the fields above that have defaults, and the tensor "profile".
    class_factors: tuple[float, ...] = ()
    constant: tuple[float, ...] = ()
    intervals: _SavedIntervals | None = None
    single_intervals: _SavedIntervals | None = None


def model_id(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def to_bytes(model: Model) -> bytes:
    tensors: dict[str, np.ndarray] = {}
    numbers = count()

    def network(source: Network) -> _SavedNetwork:
        name = f"network{next(numbers)}"
        encoder = source.encoder
        arrays = {"slots": encoder.slots, "spreads": encoder.stds, "table": encoder.table}
        for index, (weights, bias) in enumerate(source.layers):
            arrays |= {f"weights{index}": weights, f"bias{index}": bias}
        tensors.update({f"{name}.{key}": array for key, array in arrays.items()})
        return _SavedNetwork(
            name,
            len(source.layers),
            source.activation,
            source.layer_norm,
            source.target_mean,
            source.target_std,
            source.log_offset,
        )

    def member(m: Member) -> _SavedMember:
        networks = list(map(network, m.networks))
        return _SavedMember(m.recipe, networks, m.weight, m.inverse_temperature, m.bounds)

    def ensemble(source: Ensemble) -> _SavedEnsemble:
        members = list(map(member, source.members))
        return _SavedEnsemble(members, source.inverse_temperature, source.bounds)

    def intervals(source: Intervals | None, name: str) -> _SavedIntervals | None:
        if not source:
            return None
        arrays, scale = {"centres": source.centres, "errors": source.errors}, source.scale
        if scale:
            arrays["predictions"] = scale.predictions
        tensors.update({f"{name}.{key}": array for key, array in arrays.items()})
        return _SavedIntervals(name, source.rows, member(scale.logarithm) if scale else None)

    description = _Description(
        model.schema,
        model.target,
        ensemble(model.blend),
        ensemble(model.best_single),
        model.metric,
        model.weight,
        model.class_factors,
        model.constant,
        intervals(model.intervals, "intervals"),
        intervals(model.single_intervals, "single_intervals"),
    )
    if model.profile is not None:
        tensors["profile"] = model.profile
    tensors["description"] = np.frombuffer(msgspec.json.encode(description), np.uint8)
    return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()})


def from_bytes(content: bytes) -> Model:
    """Raises ValueError, with the reason, for content that is not a sound model.

    A digest shows only that the file is the one that the report names. Whoever changed the file
    may have changed that too, so all that prediction relies on is checked here.
    """
    try:
        tensors = safetensors.numpy.load(content)
        saved = msgspec.json.decode(tensors["description"].tobytes(), type=_Description)
    except (SafetensorError, KeyError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"the model file cannot be read: {error}") from None
    _check_columns(saved)
    slots, outputs = len(saved.schema.columns), len(saved.target.classes) or 1

    def member(m: _SavedMember, slots: int) -> Member:
        _require(m.networks, "a blend has no networks")
        networks = [_load_network(network, tensors, slots, outputs) for network in m.networks]
        return Member(m.recipe, networks, m.weight, m.inverse_temperature, m.bounds)

    def ensemble(source: _SavedEnsemble) -> Ensemble:
        _require(source.members, "a blend has no networks")
        members = [member(each, slots) for each in source.members]
        return Ensemble(members, source.inverse_temperature, source.bounds)

    def shaped(name: str, *shape: int) -> np.ndarray:
        array = _tensor(tensors, name, len(shape))
        _require(array.shape == shape, f"{name} has the wrong shape")
        return array

    def intervals(source: _SavedIntervals | None) -> Intervals | None:
        if not source:
            return None
        _require(source.rows > 0, "its intervals rest on no rows")
        centres, steps = _tensor(tensors, f"{source.name}.centres", 1), len(PROBABILITIES)
        errors, scale = shaped(f"{source.name}.errors", len(centres), steps), None
        if source.scale:
            predictions = shaped(f"{source.name}.predictions", steps)
            scale = ErrorScale(member(source.scale, slots + 1), predictions)
        return Intervals(centres, errors, source.rows, scale)

    for values in saved.class_factors, saved.constant:
        _require(len(values) in (0, outputs), "its decision rule does not fit its classes")
    fields = len(saved.schema.fields)
    return Model(
        saved.schema,
        saved.target,
        ensemble(saved.blend),
        ensemble(saved.single),
        saved.metric,
        saved.weight,
        saved.class_factors,
        saved.constant,
        shaped("profile", PROFILE_ROWS, fields) if "profile" in tensors else None,
        intervals(saved.intervals),
        intervals(saved.single_intervals),
    )


def _tensor(
    tensors: dict[str, np.ndarray], name: str, axes: int, infinite: bool = False
) -> np.ndarray:
    _require(name in tensors, f"{name} is missing")
    array = tensors[name]
    types = ("int64",) if name.endswith(".slots") else ("float32", "float64")
    _require(array.dtype.name in types, f"{name} has the wrong type")
    _require(array.ndim == axes and array.size, f"{name} has the wrong shape")
    faulty = np.isnan(array) if infinite else ~np.isfinite(array)
    _require(not faulty.any(), f"{name} holds values that are not numbers")
    return array


def _load_network(
    source: _SavedNetwork, tensors: dict[str, np.ndarray], slots: int, outputs: int
) -> Network:
    def tensor(key: str, axes: int, infinite: bool = False) -> np.ndarray:
        return _tensor(tensors, f"{source.name}.{key}", axes, infinite)

    encoder = Encoder(tensor("slots", 1), tensor("spreads", 1), tensor("table", 2, infinite=True))
    layers = [(tensor(f"weights{i}", 2), tensor(f"bias{i}", 1)) for i in range(source.layers)]
    loaded = Network(
        encoder,
        layers,
        source.activation,
        source.layer_norm,
        source.target_mean,
        source.target_std,
        source.log_offset,
    )
    # The kernel checks no bounds, so what it will index by is checked here.
    _require(
        layers and encoder.stds.shape == encoder.slots.shape and loaded.fits(slots, outputs),
        f"{source.name} does not fit the model's columns",
    )
    return loaded


def _check_columns(saved: _Description) -> None:
    fields, target = saved.schema.fields, saved.target
    for field in fields:
        _require(_is_sound(field), f"the column {field.name!r} is described wrongly")
    for spelling in (target.spelling, *(field.spelling for field in fields)):
        # A unit becomes part of a pattern.
        _require(re.fullmatch(r"[\w°/]*", spelling.unit), "a unit is not a word")
        _require(not spelling.quantity or spelling.quantity.is_known, "a unit is unknown")
        _require(1000 < (spelling.last_year or 2069) < 10_100, "a century is out of range")
        _require(spelling.decimal in (None, ".", ","), "a decimal mark is unknown")
    _require(
        0 < len(fields) == len({f.name for f in fields}), "its columns are missing or repeated"
    )
    count = len(target.classes)
    task = {0: "regression", 1: None, 2: "binary"}.get(count, "multiclass")
    _require(target.task == task, f"its task is {target.task} but it has {count} classes")
    kinds = {isinstance(label, str) for label in target.classes}
    _require(
        len(set(target.classes)) == count and len(kinds) < 2,
        "its classes are repeated or of mixed types",
    )
    suitable = [metric.name for metric in METRICS.values() if metric.for_classes == bool(count)]
    _require(saved.metric in suitable, f"{saved.metric!r} is not a metric for its task")


def _is_sound(field: Field) -> bool:
    slots = len(field.parts) if field.type == "date" else 1
    return (
        len(field.origins) == len(field.units) == slots > 0
        and min(field.units) > 0
        and set(field.parts) <= set(PARTS)
        and bool(field.labels) == (field.type in ("category", "boolean"))
    )


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
