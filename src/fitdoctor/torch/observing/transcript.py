"""Every batch and every update of a fit, so that its training can be done again."""

import copy
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from fitdoctor.backends.torch.batches import are_equal
from fitdoctor.backends.torch.optimizers import momentum_of
from fitdoctor.backends.torch.user_model import row_bytes
from fitdoctor.core.arrays import Ints
from fitdoctor.torch.observing.places import name_of, running_framework
from fitdoctor.torch.observing.step import Step

MOST_BYTES = 2_000_000_000
_FIRST_STEPS = 3  # that show which tensors hold rows, and which stay the same


@dataclass(eq=False)
class OptimizerLog:
    optimizer: Optimizer
    groups: list[dict[str, Any]]  # at its first step
    name: str  # in the script
    rates: "array[float]" = field(default_factory=lambda: array("d"))  # by step, and then by group
    momenta: "array[float]" = field(default_factory=lambda: array("d"))


class Transcript:
    """A step's tensors are numbered in the order in which it used them. A row is kept once."""

    def __init__(self) -> None:
        self.failure = ""  # why the training cannot be done again
        self.first_steps: list[Step] = []
        self.columns: list[int] = []  # the tensors that hold rows
        self.chunks: list[list[Tensor]] = []  # new rows, with a tensor for each column
        self.batches: list[Ints] = []
        self.optimizers: list[OptimizerLog] = []
        self.clips: dict[str, set[float]] = defaultdict(set)  # limits, by kind of clipping
        self.names: dict[int, str] = {}  # of modules in the script, by their id
        self.framework = ""
        self._numbers: dict[tuple[int, int], int] = {}
        self._bytes = self._steps = 0

    def add_step(self, step: Step | None) -> None:
        self._steps += 1
        if self.failure or (not step and self._steps == 1):  # Bare tensors show from the second.
            return
        first = self.first_steps[0] if self.first_steps else step
        if not step or not first or not step.inputs:
            self._fail("the way from a batch to its loss is hidden, as it is in compiled code")
        elif (len(step.nodes), len(step.data)) != (len(first.nodes), len(first.data)):
            self._fail("its steps do not all run the same operations")
        elif self.columns:
            self._store(step)
        else:
            self.first_steps.append(step)
            if step is first:
                self.names = {id(module): name_of(module, "model") for module in step.modules}
                self.framework = running_framework()
            if len(self.first_steps) == _FIRST_STEPS:
                self._begin()

    def add_update(self, optimizer: Optimizer) -> None:
        if self.failure:
            return
        log = next((each for each in self.optimizers if each.optimizer is optimizer), None)
        if log is None:
            groups = [{k: copy.copy(v) for k, v in g.items()} for g in optimizer.param_groups]
            log = OptimizerLog(optimizer, groups, name_of(optimizer, "optimizer"))
            self.optimizers.append(log)
        if len(optimizer.param_groups) != len(log.groups) or "lr" not in log.groups[0]:
            self._fail("its optimiser changes as it goes")
            return
        log.rates.extend(float(group["lr"]) for group in optimizer.param_groups)
        log.momenta.append(momentum_of(optimizer.param_groups[0]))

    def _fail(self, reason: str) -> None:
        self.failure, self.chunks, self.batches, self._numbers = reason, [], [], {}

    def _begin(self) -> None:
        first = self.first_steps[0]
        rows, entry = len(first.inputs[0]), first.nodes[first.entry]
        given = {slot.position for slot in entry.data_slots}
        for number, (position, tensor) in enumerate(first.data.items()):
            others = [[*step.data.values()][number] for step in self.first_steps[1:]]
            varies = not all(are_equal(tensor, other) for other in others)
            is_input = position in given and tensor.shape[:1] == (rows,)
            if tensor.ndim and (varies or is_input or tensor is first.target):
                self.columns.append(number)
        for step in self.first_steps:
            self._store(step)

    def _store(self, step: Step) -> None:
        rows, tensors, first = len(step.inputs[0]), [*step.data.values()], self.first_steps[0]
        for number, (tensor, was) in enumerate(zip(tensors, first.data.values(), strict=True)):
            is_constant = number not in self.columns and tensor.ndim
            if number in self.columns and len(tensor) % rows:
                self._fail("not all tensors of a batch have its rows on their first axis")
            elif is_constant and not are_equal(tensor, resized(was, len(first.inputs[0]), rows)):
                self._fail("its steps take values that change, and that are not rows")
        if self.failure:
            return
        columns = [by_row(tensors[number], rows).cpu() for number in self.columns]
        known, joined = len(self._numbers), row_bytes(columns, rows)
        keys = [(len(row), hash(row.tobytes())) for row in joined]
        numbers = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys])
        self.batches.append(numbers.astype(np.int32))
        self._bytes += 4 * rows + (len(self._numbers) - known) * (joined.shape[1] + 200)
        if len(self._numbers) > known:
            found, places = np.unique(numbers, return_index=True)
            self.chunks.append([column[places[found >= known]] for column in columns])
        if self._bytes > MOST_BYTES:
            self._fail(f"its batches take more than {MOST_BYTES / 1e9:g} GB")


def by_row(tensor: Tensor, rows: int) -> Tensor:
    """Undoes a flattening, such as that of a batch of tokens for the loss."""
    return tensor if len(tensor) == rows else tensor.reshape(rows, -1, *tensor.shape[1:])


def resized(constant: Tensor, old: int, new: int) -> Tensor:
    """For a batch of another size, if these are its rows' numbers, or a first state of zeros."""
    if old == new or old not in constant.shape:
        return constant
    if constant.ndim == 1 and torch.equal(constant, torch.arange(old).to(constant)):
        return torch.arange(new).to(constant)
    if constant.any():
        return constant
    shape = [*constant.shape]
    shape[shape.index(old)] = new
    return constant.new_zeros(shape)
