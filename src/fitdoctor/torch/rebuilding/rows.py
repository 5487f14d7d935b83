"""A script's training and validation rows, as tuples of the model's inputs and a target."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path

from fitdoctor.backends.torch.examples import Examples
from fitdoctor.torch.observing.evaluations import HeldOut
from fitdoctor.torch.observing.operations import DATA, Slot
from fitdoctor.torch.observing.tensors import same_values, tensors_in
from fitdoctor.torch.observing.transcript import Transcript, by_row
from fitdoctor.torch.rebuilding.refusal import CannotRebuild


class RowLayout:
    """Which field of a row each tensor of a step is. Tensors with the same values share one."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript, self.step = transcript, transcript.first_steps[0]
        step, positions = self.step, [*self.step.data]
        self._column_of = {positions[n]: at for at, n in enumerate(transcript.columns)}
        self._paths = self._input_paths()
        targets = [p for p in self._column_of if step.target is not None and self._is_target(p)]
        inputs = [p for p in self._paths if any(step.data[p] is each for each in step.inputs)]
        # A model's labels are no input, but what an autoencoder gets is both.
        inputs = [p for p in inputs if p not in targets or step.data[p] is step.inputs[0]]
        others = [p for p in self._paths if p not in inputs and p not in targets]
        target = [step.target_position] if step.target_position in targets else targets[-1:]
        self.has_target = bool(target)
        self._other_targets = {
            position: number
            for number, call in enumerate(step.other_calls)
            for position in self._column_of.keys() - {*inputs, *others, *targets}
            if same_values(step.data[position], call.target)
        }
        self.fields: list[int] = [*inputs, *others, *self._other_targets, *target]
        self.field_of: dict[int, int] = {}
        for position in self._column_of:
            alike = [at for at, p in enumerate(self.fields) if self._are_alike(p, position)]
            if not alike:
                raise CannotRebuild("a step takes more from its batch than inputs and targets")
            self.field_of[position] = alike[0] if position in self._paths else alike[-1]

    def _tensors(self, position: int) -> list[Tensor]:
        number = [*self.step.data].index(position)
        return [[*step.data.values()][number] for step in self.transcript.first_steps]

    def _are_alike(self, first: int, second: int) -> bool:
        return all(map(same_values, self._tensors(first), self._tensors(second)))

    def _is_target(self, position: int) -> bool:
        pairs = zip(self._tensors(position), self.transcript.first_steps, strict=True)
        return all(step.target is not None and same_values(t, step.target) for t, step in pairs)

    def _input_paths(self) -> dict[int, str]:
        entry = self.step.nodes[self.step.entry]
        given = entry.arguments if entry.is_module else (entry.data_slots, {})
        slots = {p: s for p, s in _by_path(entry.call, given).items() if isinstance(s, Slot)}
        return {
            slot.position: path
            for path, slot in slots.items()
            if slot.node == DATA and slot.position in self._column_of
        }

    def training(self) -> list[list[Tensor]]:
        places = [self._column_of[position] for position in self.fields]
        return [[chunk[place] for place in places] for chunk in self.transcript.chunks]

    def validation(self, batches: Sequence[HeldOut]) -> list[list[Tensor]]:
        entry, chunks = self.step.nodes[self.step.entry], []
        for batch in batches:
            given, tensors = _by_path(entry.call, batch.arguments), tensors_in(batch.arguments)
            fields = [given.get(self._paths.get(position, "")) for position in self.fields]
            if batch.other_targets:
                for position, number in self._other_targets.items():
                    fields[self.fields.index(position)] = batch.other_targets[number]
            if fields[0] is None and len(tensors) == 1:  # It is passed in another way.
                fields[0] = tensors[0]
            if self.has_target and not isinstance(fields[-1], Tensor):
                fields[-1] = batch.target
            found = [field for field in fields if isinstance(field, Tensor)]
            if len(found) < len(fields):
                raise CannotRebuild("its validation batches lack a target or an input")
            pairs = zip(found, self.fields, strict=True)
            chunks.append([self._like(field, position, len(found[0])) for field, position in pairs])
        return chunks

    def _like(self, tensor: Tensor, position: int, rows: int) -> Tensor:
        like = by_row(self.step.data[position], len(self.step.inputs[0]))
        if tensor.ndim != like.ndim or len(tensor) != rows:
            shape = like.shape[1:] if tensor.numel() == rows * like[0].numel() else (-1,)
            tensor = tensor.reshape(rows, *shape)
        return tensor.to("cpu", like.dtype)


def _by_path(call: Any, arguments: tuple[Any, Any]) -> dict[str, Any]:
    """By the names of `forward`'s parameters, so that positions and keywords compare."""
    named: Any = tuple(arguments[0]), arguments[1]
    with suppress(TypeError):
        if isinstance(call, nn.Module):
            named = dict(inspect.signature(call.forward).bind(*named[0], **named[1]).arguments)
    return {keystr(path): leaf for path, leaf in tree_flatten_with_path(named)[0]}


@dataclass(frozen=True)
class Padding:
    """Makes a batch of rows that were padded to different lengths."""

    values: list[float]  # for each field

    def __call__(self, rows: list[tuple[Tensor, ...]]) -> list[Tensor]:
        return list(map(_padded, zip(*rows, strict=True), self.values))


def _padded(field: Sequence[Tensor], value: float) -> Tensor:
    if not field[0].ndim:
        return torch.stack(list(field))
    return nn.utils.rnn.pad_sequence(list(field), batch_first=True, padding_value=value)


def as_row_sets(*sets: list[list[Tensor]]) -> list[Examples]:
    """Of chunks with a tensor for each field."""
    chunks = [chunk for each in sets for chunk in each]
    if len({tuple(field.shape[1:] for field in chunk) for chunk in chunks}) == 1:
        joined = [list(map(torch.cat, zip(*each, strict=True))) for each in sets]
        return [Examples(len(fields[0]), fields) for fields in joined]
    if len({tuple(field.shape[2:] for field in chunk) for chunk in chunks}) > 1:
        raise CannotRebuild("its rows differ in more than their length")
    padding = Padding([_commonest_ending(fields) for fields in zip(*chunks, strict=True)])
    lists = [[row for chunk in each for row in zip(*chunk, strict=True)] for each in sets]
    return [Examples(len(rows), None, rows, rows, padding) for rows in lists]


def _commonest_ending(tensors: Sequence[Tensor]) -> float:
    endings = [tensor[:, -1].flatten() for tensor in tensors[:1000] if tensor.ndim > 1]
    return float(torch.cat(endings).cpu().double().mode().values) if endings else 0.0
