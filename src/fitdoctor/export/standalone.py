"""A model exported by fitdoctor. It needs Python 3.11, PyTorch, NumPy and safetensors.

    from model import load

    model = load()
    rows = pandas.read_csv("new.csv", dtype=str, keep_default_na=False)
    model.predict(rows)  # a value or a class for each row
    model.predict_proba(rows)  # in the order of model.classes
    model(model.read(rows))  # the same numbers as a tensor, with gradients

`rows` is a dataframe, or a dict of columns. model.json lists the columns and the layers' sizes,
and model.safetensors holds the weights.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

Spec = dict[str, Any]  # a part of model.json

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "gelu": partial(nn.GELU, approximate="tanh"),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


def load(folder: str | Path = Path(__file__).parent) -> "Model":
    model = Model(json.loads(Path(folder, "model.json").read_bytes()))
    model.load_state_dict(load_file(Path(folder, "model.safetensors")))
    return model.eval()


class Model(nn.Module):
    """A weighted blend of members."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.inputs, self.classes = spec["inputs"], spec["classes"]
        self.inverse_temperature = spec["inverse_temperature"]
        self.class_factors, self.bounds = spec["class_factors"], spec["bounds"]
        self.members = nn.ModuleList(map(Member, spec["members"]))

    def forward(self, x: Tensor) -> Tensor:
        """From (rows, slots) to (rows,) values or (rows, classes) probabilities, as float64."""
        blend = torch.stack([member(x) for member in self.members]).sum(dim=0)
        if self.classes:
            return (blend.log() * self.inverse_temperature).softmax(dim=1)
        return blend[:, 0].clamp(*self.bounds) if self.bounds else blend[:, 0]

    def read(self, rows: Any) -> Tensor:
        """(rows, slots) float32, NaN where missing. A date has several slots, other columns one."""
        columns, slots = self.inputs["columns"], []
        for column, cells in zip(columns, find(rows, [c["name"] for c in columns]), strict=True):
            values = read_column(cells, column, self.inputs["missing"])
            for slot, origin, unit in zip(values, column["origins"], column["units"], strict=True):
                slots.append(
                    torch.tensor(np.where(np.isinf(slot), np.nan, slot)) / unit - origin / unit
                )
        x = torch.stack(slots, dim=1).clamp(-self.inputs["limit"], self.inputs["limit"])
        return x.to(next(self.parameters()))

    def predict(self, rows: Any) -> np.ndarray:
        outputs = self._outputs(rows)
        if not self.classes:
            return outputs
        return np.array(self.classes)[(outputs * self.class_factors).argmax(axis=1)]

    def predict_proba(self, rows: Any) -> np.ndarray:
        if not self.classes:
            raise ValueError("A regression model has no class probabilities. Use predict.")
        return self._outputs(rows)

    @torch.no_grad()
    def _outputs(self, rows: Any) -> np.ndarray:
        return torch.cat([self(batch) for batch in self.read(rows).split(4096)]).cpu().numpy()


class Member(nn.Module):
    """The average of some networks, each held in bounds so that it cannot outvote the rest."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.share, self.inverse_temperature, self.bounds = (
            spec["weight"],
            spec["inverse_temperature"],
            spec["bounds"],
        )
        self.networks = nn.ModuleList(map(Network, spec["networks"]))

    def forward(self, x: Tensor) -> Tensor:
        outputs = torch.stack([network(x) for network in self.networks])
        if outputs.shape[2] == 1:
            values = outputs.clamp(*self.bounds) if self.bounds else outputs
            return self.share * values.mean(dim=0)
        logits = (outputs - outputs.amax(dim=2, keepdim=True)) * self.inverse_temperature
        return self.share * logits.clamp(min=-20).mean(dim=0).softmax(dim=1)


class Network(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.encoder = Encoder(spec["widths"][0])
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(spec["widths"]))
        self.activation, self.layer_norm = ACTIVATIONS[spec["activation"]](), spec["layer_norm"]
        self.mean, self.std = spec["mean"], spec["std"]  # of the target
        self.log_offset = spec["log_offset"]  # with one, of log(target + log_offset)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        x = self.encoder(x)
        for layer in hidden:
            x = layer(x)
            x = self.activation(nn.functional.layer_norm(x, x.shape[1:]) if self.layer_norm else x)
        x = last(x).double() * self.std + self.mean
        return x if self.log_offset is None else x.clamp(max=300).exp() - self.log_offset


class Encoder(nn.Module):
    """Each feature reads one slot: a scaled number, a ramp, a level or a missing-value flag."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.slot = nn.Buffer(torch.zeros(features, dtype=torch.int64))
        self.is_level = nn.Buffer(torch.zeros(features, dtype=torch.bool))
        self.shift, self.scale, self.low, self.high, self.softness, self.fill = (
            nn.Buffer(torch.zeros(features)) for _ in range(6)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, self.slot]
        number = ((x.nan_to_num() - self.shift) * self.scale).clamp(self.low, self.high)
        number = number / (1 + self.softness * number**2).sqrt()
        level = torch.where(x == self.shift, self.high, self.low)
        return torch.where(x.isnan(), self.fill, torch.where(self.is_level, level, number))


def find(rows: Any, names: list[str]) -> Iterator[Any]:
    """Each column by its exact name, or else whatever its case and padding."""
    if not isinstance(rows, Mapping) and not hasattr(rows, "columns"):
        raise TypeError("Give a dataframe, as from pandas.read_csv, or a dict of columns.")
    given = set(getattr(rows, "columns", rows))
    others: dict[str, list[Any]] = {}
    for other in given - set(names):
        others.setdefault(plain(str(other).replace("_", " ")), []).append(other)
    for name in names:
        found = [name] if name in given else others.pop(plain(name.replace("_", " ")), [])
        if len(found) != 1 or getattr(rows[found[0]], "ndim", 1) != 1:
            raise ValueError(f"The rows need exactly one column named {name!r}.")
        yield rows[found[0]]


def read_column(cells: Any, column: Spec, missing: str) -> list[np.ndarray]:
    """The column's slots, as float64."""
    is_number, kind = column["type"] == "number", getattr(getattr(cells, "dtype", 0), "kind", "O")
    if is_number and kind in "iufbm":
        return [np.asarray(cells / np.timedelta64(1, "s") if kind == "m" else cells, dtype=float)]

    if kind in "iuf" and (column["exact"] or column["versions"]):
        raise ValueError(f"Give column {column['name']!r} as text: its labels' zeros matter.")

    @cache
    def read(text: str) -> float:
        text = unicodedata.normalize("NFKC", text).strip()
        if column["codes"]:
            key = label_key(text)
            key = " ".join(text.split()) if key in column["exact"] else key
            return column["codes"].get(key, math.nan)
        if re.fullmatch(missing, text) or text in column["missing"]:
            return math.nan
        try:
            if column["type"] == "date":
                return read_date(text, column)
            return (read_quantity if column["factors"] else read_number)(text, column)
        except ValueError:
            raise ValueError(
                f"Column {column['name']!r}: cannot read {text!r} as a {column['type']}. Correct "
                "it, or first convert the column, as with pandas.to_numeric or to_datetime."
            ) from None

    kept = (int, float, np.number) if is_number else ()  # as text, their point could be misread
    values = np.array(
        [c if isinstance(c, kept) else read("" if c is None else str(c)) for c in cells], float
    )
    return date_slots(values, column["parts"]) if column["type"] == "date" else [values]


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def label_key(text: str) -> str:
    """The same for " Red" and "red", and for "01", 1 and 1.0."""
    key = plain(text).rstrip(".") or plain(text)
    number = re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0*)?", key)
    return number[1] + number[2] if number else key


def read_number(text: str, column: Spec) -> float:
    """With the unit and the decimal mark that the column had in fitting."""
    text = text.removesuffix(column["suffix"]).removesuffix("%").replace("−", "-")
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Sc").strip()
    text = re.sub(r"^\((.*)\)$", r"-\1", text)
    if mark := column["decimal"]:
        grouping = "[. ']" if mark == "," else "[, ']"
        whole = rf"[1-9]\d{{0,2}}({grouping}\d{{3}})+|\d*"
        if re.fullmatch(rf"[-+]?({whole})([{mark}]\d*)?([eE].*)?", text):
            text = re.sub(grouping, "", text).replace(mark, ".")
        elif mark == ",":
            raise ValueError(text)  # if 2.5 has a decimal point, 1.234 beside it was misread
    return float(text)


def read_quantity(text: str, column: Spec) -> float:
    """Such as 2h 50m, if cells of that form were seen in fitting, or a number with one unit."""
    text = re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)
    text = re.sub(r"^([1-9]\d*)[.,](\d00\+)", r"\1\2", text)
    number = r"(?!(?<=[mмtd])[23]$)[0-9]+(?:[.,][0-9]+|[ '][0-9]{3})*(?:[eE][-+]?[0-9]+)?"
    form = plain(re.sub(r"[\s.]", "", re.sub(number, "0", text)))
    form = "".join("$" if unicodedata.category(letter) == "Sc" else letter for letter in form)
    if form not in column["factors"] and column["suffix"]:
        return read_number(text, column)
    if form not in column["factors"] or re.search(r":(\d\b|[6-9]|\d{3})", text):
        raise ValueError(text)
    parts = zip(re.findall(number, text), column["factors"][form], strict=True)
    return sum(read_number(part, column) * factor for part, factor in parts)


def read_date(text: str, column: Spec) -> float:
    """Seconds since 1970. A time without a zone counts as UTC."""
    text = re.sub(r"^(?=\d\d?:\d\d)", "1970-01-01 ", re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text))
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T,]+(.*))?", text):
        year, month, day, time = found.groups()
    elif found := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?:[ T,]+(.*))?", text):
        first, mark, second, year, time = found.groups()
        if mark != "." and column["day_first"] is None:
            raise ValueError(text)
        day_first = not column["dots_month_first"] if mark == "." else column["day_first"]
        day, month = (first, second) if day_first else (second, first)
    else:
        raise ValueError(text)
    time = re.sub(r"^(?=\d:)", "0", time or "00:00")
    moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time}")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def date_slots(seconds: np.ndarray, parts: list[str]) -> list[np.ndarray]:
    """The time itself, and the hour, the weekday and the season as points on circles."""
    days, clock = np.divmod(np.nan_to_num(seconds), 86_400)
    dates = days.astype("datetime64[D]")
    day_of_year = (dates - dates.astype("datetime64[Y]")).astype(float)
    turns = {"hour": clock / 86_400, "weekday": days % 7 / 7, "season": day_of_year / 366}
    slots = {"time": seconds}
    for cycle, turn in turns.items():
        angle = np.where(np.isnan(seconds), np.nan, 2 * np.pi * turn)
        slots |= {f"{cycle} sin": np.sin(angle).round(12), f"{cycle} cos": np.cos(angle).round(12)}
    return [slots[part] for part in parts]
