"""Everything that decides how one model is prepared, shaped and trained."""

import ast
import json
import math
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Literal, get_args

from fitdoctor.core.errors import InputError
from fitdoctor.core.settings import Schedule, Stepwise, spell

Activation = Literal["relu", "silu", "gelu", "tanh", "sigmoid"]
Optimizer = Literal["adamw", "sgd", "path"]
Initialisation = Literal["uniform", "matched"]
Scaling = Literal["standard", "robust"]

MAX_WIDTH = 8192
MAX_DEPTH = 200


@dataclass(frozen=True, repr=False)
class Recipe(Stepwise):
    """A network and its training. The defaults are plain and unregularised.

    `docs/recipes.md` gives the exact meaning of each field.
    """

    hidden: tuple[int, ...] = (64, 64)
    dropout: float = 0.0
    weight_decay: float = 0.0
    l1: float = 0.0
    learning_rate: float = 1e-3
    batch_size: int = 64
    epochs: int = 100
    early_stopping: bool = False
    patience: int = 16

    activation: Activation = "relu"
    init: Initialisation = "uniform"
    init_scale: float = 1.0
    layer_norm: bool = False

    optimizer: Optimizer = "adamw"
    momentum: float = 0.9
    beta2: float = 0.999
    schedule: Schedule = "constant"
    clip: float = 0.0
    l2: float = 0.0
    input_l1: float = 0.0
    l1_ratio: float = 1.0

    scaling: Scaling = "standard"
    bins: int = 0
    keep_columns: int = 0
    components: int = 0
    categories: tuple[str, ...] = ()
    log_target: bool = False
    use_time: bool = True
    trim: bool = False
    clean: float = 0.0
    noise: float = 0.0
    mixup: float = 0.0
    swap: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, _checked(field.name, field.type, value))
        if self.optimizer == "path" and self.hidden:
            raise InputError('optimizer="path" fits linear models only: give hidden=() with it.')

    def __repr__(self) -> str:
        shown = {"hidden": self.hidden} | self.changes(Recipe())
        return f"Recipe({spell(shown)})"


def as_recipe(given: object) -> Recipe:
    """A recipe as it is, or read from text such as "hidden=(64, 64), dropout=0.2" or JSON."""
    if isinstance(given, Recipe):
        return given
    example = '"hidden=(64, 64), dropout=0.2"'
    if not isinstance(given, str):
        raise InputError(f"Expected a Recipe or text such as {example}; got {given!r}.")
    try:
        settings = _settings_in(given.strip())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {given!r}. Write it as {example}.") from error
    known = [field.name for field in fields(Recipe)]
    for name in settings.keys() - known:
        near = get_close_matches(name, known, 1)
        hint = f"Did you mean {near[0]}?" if near else f"Its fields are {', '.join(known)}."
        raise InputError(f"A recipe has no field {name!r}. {hint}")
    return Recipe(**settings)


def _settings_in(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        return json.loads(text)
    if text == "linear":
        return {"hidden": ()}
    call = ast.parse(text if text.startswith("Recipe(") else f"Recipe({text})", mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError("not keywords")
    # A shell eats quotes, so a bare word stands for itself.
    words = {"true": True, "false": False}
    return {
        str(keyword.arg): words.get(keyword.value.id, keyword.value.id)
        if isinstance(keyword.value, ast.Name)
        else ast.literal_eval(keyword.value)
        for keyword in call.keywords
    }


_POSITIVE = {"learning_rate", "batch_size", "epochs", "patience", "init_scale"}
_BELOW_ONE = {"dropout", "momentum", "beta2", "clean", "swap"}
_AT_MOST = {"l1_ratio": 1, "mixup": 1, "bins": 256}


def _checked(name: str, kind: Any, value: Any) -> Any:
    """`value` as a plain Python value of the field's type, so that equal recipes hash alike."""

    def require(holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"A recipe's {name} must be {wanted}; got {value!r}.")

    if name == "hidden":
        widths = tuple(value) if hasattr(value, "__iter__") else (value,)
        require(
            len(widths) <= MAX_DEPTH
            and all(
                isinstance(width, Integral) and 1 <= int(width) <= MAX_WIDTH for width in widths
            ),
            f"up to {MAX_DEPTH} widths from 1 to {MAX_WIDTH}, such as (64, 64), or () for linear",
        )
        return tuple(int(width) for width in widths)
    if name == "categories":
        names = value if isinstance(value, list | tuple) else [value]
        require(all(isinstance(each, str) for each in names), "names of columns, such as ('zip',)")
        return tuple(names)
    if kind is bool:
        require(value in (True, False), "True or False")
    elif kind in (int, float):
        require(isinstance(value, Real) and math.isfinite(value), "a finite number")
        require(kind is float or value == int(value), "a whole number")
        require(value > 0 or name not in _POSITIVE, "above 0")
        require(value >= 0, "0 or more")
        require(value < 1 or name not in _BELOW_ONE, "below 1")
        require(value <= _AT_MOST.get(name, math.inf), f"at most {_AT_MOST.get(name)}")
    else:
        require(value in get_args(kind), "one of " + ", ".join(get_args(kind)))
        return str(value)
    return kind(value)
