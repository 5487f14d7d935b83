"""A model as one safetensors file: numbers and a JSON description, and nothing that runs."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import count

import msgspec
import numpy as np
import safetensors.numpy

from fitdoctor.core.recipe import Activation, Recipe
from fitdoctor.engines.encoding import Encoder
from fitdoctor.engines.network import Network
from fitdoctor.model.ensemble import Ensemble, Member
from fitdoctor.model.model import Model
from fitdoctor.tables.schema import Schema
from fitdoctor.tables.target import Target


@dataclass
class _Network:
    name: str  # the prefix of its tensors
    layers: int
    activation: Activation
    layer_norm: bool
    target_mean: float
    target_spread: float


@dataclass
class _Member:
    recipe: Recipe | None
    networks: list[_Network]
    weight: float
    sharpness: float
    bounds: tuple[float, float] | None


@dataclass
class _Ensemble:
    members: list[_Member]
    sharpness: float


@dataclass
class _Description:
    schema: Schema
    target: Target
    blend: _Ensemble
    single: _Ensemble
    metric: str
    weight: str | None


def model_id(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def to_bytes(model: Model) -> bytes:
    tensors: dict[str, np.ndarray] = {}
    numbers = count()

    def network(source: Network) -> _Network:
        name = f"network{next(numbers)}"
        arrays = {part: getattr(source.encoder, part) for part in ("slots", "spreads", "table")}
        for index, (weights, bias) in enumerate(source.layers):
            arrays |= {f"weights{index}": weights, f"bias{index}": bias}
        tensors.update({f"{name}.{key}": np.ascontiguousarray(a) for key, a in arrays.items()})
        return _Network(
            name,
            len(source.layers),
            source.activation,
            source.layer_norm,
            source.target_mean,
            source.target_spread,
        )

    def ensemble(source: Ensemble) -> _Ensemble:
        members = [
            _Member(m.recipe, list(map(network, m.networks)), m.weight, m.sharpness, m.bounds)
            for m in source.members
        ]
        return _Ensemble(members, source.sharpness)

    blend, single = ensemble(model.blend), ensemble(model.best_single)
    description = _Description(
        model.schema, model.target, blend, single, model.metric, model.weight
    )
    tensors["description"] = np.frombuffer(msgspec.json.encode(description), np.uint8)
    return safetensors.numpy.save(tensors)


def from_bytes(content: bytes) -> Model:
    """Raises ValueError, KeyError or SafetensorError for content that is not a model."""
    tensors = safetensors.numpy.load(content)
    saved = msgspec.json.decode(tensors["description"].tobytes(), type=_Description)

    def network(source: _Network) -> Network:
        def tensor(key: str) -> np.ndarray:
            return tensors[f"{source.name}.{key}"]

        loaded = Network(
            Encoder(tensor("slots"), tensor("spreads"), tensor("table")),
            [(tensor(f"weights{i}"), tensor(f"bias{i}")) for i in range(source.layers)],
            source.activation,
            source.layer_norm,
            source.target_mean,
            source.target_spread,
        )
        # The kernel checks no bounds, so what it will index by is checked here.
        if not loaded.fits(slots, outputs):
            raise ValueError(f"{source.name} does not fit the model's columns")
        return loaded

    def ensemble(source: _Ensemble) -> Ensemble:
        members = [
            Member(m.recipe, list(map(network, m.networks)), m.weight, m.sharpness, m.bounds)
            for m in source.members
        ]
        return Ensemble(members, source.sharpness)

    slots, outputs = len(saved.schema.columns), len(saved.target.classes) or 1
    blend, single = ensemble(saved.blend), ensemble(saved.single)
    return Model(saved.schema, saved.target, blend, single, saved.metric, saved.weight)
