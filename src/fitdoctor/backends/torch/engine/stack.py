"""Trains many modules of one shape at once, with `vmap` over a leading axis of candidates.

Each module's weights and buffers become views of its row of the stack, so between steps it can be
evaluated, copied or restored like any other.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from fitdoctor.backends.torch.batches import Loss
from fitdoctor.backends.torch.engine.graphs import CudaReplay
from fitdoctor.backends.torch.engine.masks import Masks
from fitdoctor.backends.torch.engine.plan import StepBlock, TrainingPlan, training_loss
from fitdoctor.backends.torch.engine.replay import CpuReplay
from fitdoctor.backends.torch.engine.updates import Segment
from fitdoctor.backends.torch.penalties import decayed_parameters
from fitdoctor.core.pausing import pause


class Stack:
    """The plans share a shape, a batch size and a kind of optimiser."""

    def __init__(self, plans: Sequence[TrainingPlan], loss: Loss) -> None:
        self._plans, self._loss, first = plans, loss, plans[0]
        self._skeleton = copy.deepcopy(first.model).train()
        decayed, alike = decayed_parameters(first.model), defaultdict(list)
        for name, rule in first.rules.items():
            alike[name in decayed, rule, first.model.get_parameter(name).dtype].append(name)
        self._segments = [Segment(plans, names, key[0]) for key, names in alike.items()]
        like = self._segments[0].weights
        self.device = like.device
        self._trained = {
            name: part.detach().requires_grad_()
            for segment in self._segments
            for name, part in segment.parts.items()
        }
        self._stacked = self._trained | self._stacked_constants()
        self._places = self._places_in_skeleton()

        sites = list(dict.fromkeys(site for plan in plans for site in plan.dropout))
        rates = torch.tensor([[p.dropout.get(s, 0) for s in sites] for p in plans]).to(like)
        self._masks = Masks(self._skeleton, sites, self.device)
        self._mixes = any(plan.mixes for plan in plans)
        self._smooths = any(plan.strengths.smoothing for plan in plans)
        smoothing = like.new_tensor([plan.strengths.smoothing for plan in plans])
        clip = like.new_tensor([plan.strengths.clip for plan in plans])
        # Below zero, a rate keeps even a unit that drew exactly 0.
        self._settings = rates.where(rates > 0, -1e-30), 1 / (1 - rates).clamp(min=1e-6), smoothing
        self._clip = clip.where(clip > 0, torch.inf)[:, None] if clip.any() else None

    def _stacked_constants(self) -> dict[str, Tensor]:
        """Buffers and frozen weights, which may differ between candidates too."""
        each = [
            dict([*plan.model.named_parameters(), *plan.model.named_buffers()])
            for plan in self._plans
        ]
        stacked = {}
        for name in [name for name in each[0] if name not in self._trained]:
            stacked[name] = torch.stack([tensors[name].detach() for tensors in each])
            for tensors, row in zip(each, stacked[name], strict=True):
                tensors[name].data = row
        return stacked

    def _places_in_skeleton(self) -> list[tuple[dict[str, Any], str, int]]:
        """Where each stacked tensor goes; a tied weight goes to several places."""
        named = dict([*self._skeleton.named_parameters(), *self._skeleton.named_buffers()])
        numbers = {id(named[name]): number for number, name in enumerate(self._stacked)}
        places: list[tuple[dict[str, Any], str, int]] = []
        for module in self._skeleton.modules():
            for store in module._parameters, module._buffers:
                places += [(store, k, numbers[id(v)]) for k, v in store.items() if v is not None]
        return places

    def _training_loss(self, tensors: list[Tensor], settings: Any, drawn: list[Tensor]) -> Tensor:
        """Of one candidate."""
        (rates, gains, smoothing), (share, offset, *leaves) = settings, drawn
        for store, key, number in self._places:
            store[key] = tensors[number]
        self._masks.prepare(rates, gains, offset)
        batch = tree_unflatten(leaves, self._batch_shape)
        value = training_loss(
            batch.through(self._skeleton),
            batch.target,
            self._loss,
            share if self._mixes else None,
            smoothing if self._smooths else None,
        )
        if any(store[key] is not tensors[number] for store, key, number in self._places):
            raise RuntimeError("the model replaces a buffer as it runs")
        return value

    def _step(self, *tensors: Tensor) -> None:
        coefficients, drawn = tensors[: len(self._segments)], list(tensors[len(self._segments) :])
        losses = torch.vmap(self._training_loss)(
            list(self._stacked.values()), self._settings, drawn
        )
        gradients = iter(torch.autograd.grad(losses.sum(), list(self._trained.values())))
        for segment in self._segments:
            for buffer in segment.gradient_parts:
                buffer.copy_(next(gradients))
        if self._clip is not None:
            squares = sum(s.gradients.square().sum(1, keepdim=True) for s in self._segments)
            factor = (self._clip / (squares**0.5 + 1e-6)).nan_to_num(1).clamp(max=1)
            for segment in self._segments:
                segment.gradients.mul_(factor)
        for segment, columns in zip(self._segments, coefficients, strict=True):
            segment.step(columns)

    def _inputs(self) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of each step."""
        done = 0
        while True:
            blocks: list[StepBlock] = [next(plan.blocks) for plan in self._plans]
            steps = len(blocks[0].rates)
            batches, shapes = zip(*(tree_flatten(block.batch) for block in blocks), strict=True)
            self._batch_shape = shapes[0]
            rates, shares, offsets = (
                torch.stack(each, dim=1) for each in zip(*(b[1:] for b in blocks), strict=True)
            )
            leaves = [
                torch.stack([leaf.unflatten(0, (steps, -1)) for leaf in each], dim=1)
                for each in zip(*batches, strict=True)
            ]
            coefficients = [segment.coefficients(rates, done) for segment in self._segments]
            shares = shares.to(self._segments[0].weights)
            yield from zip(*coefficients, shares, offsets.to(self.device), *leaves, strict=True)
            done += steps

    def train(self) -> None:
        """Until every plan has ended. One that ends early trains on, but is not read again."""
        inputs, done = self._inputs(), 0
        step = (
            CudaReplay(self._step, self.device)
            if self.device.type == "cuda"
            else CpuReplay(self._step)
        )
        due = dict.fromkeys(self._plans, 0)
        while True:
            for plan in [plan for plan, stop in due.items() if stop == done]:
                if (stop := next((s for s in plan.stops if s > done), None)) is None:
                    del due[plan]
                else:
                    due[plan] = stop
            if not due:
                return
            for _ in range(min(due.values()) - done):
                pause()
                step(*next(inputs))
                done += 1
