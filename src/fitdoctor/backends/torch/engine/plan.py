"""One candidate's training, in the terms that both the plain loop and the stack follow."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Batch, Loss, for_loss, logits_of
from fitdoctor.backends.torch.engine.order import SHUFFLED, Order
from fitdoctor.backends.torch.randomness import random_state_kept, seed_everything
from fitdoctor.backends.torch.schedules import RateTable
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.job import Job
from fitdoctor.core.settings import Stepwise

_BLOCK_CELLS = 2**18  # of inputs that are drawn and augmented at once
_MOST_BLOCK_STEPS = 256
_LOCK = threading.RLock()


class UpdateRule(NamedTuple):
    """What Adam or SGD does to one parameter."""

    adam: bool = True
    rate_ratio: float = 1.0  # its learning rate over the recipe's
    momentum: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    l2: float = 0.0  # added to the gradient
    decay: float = 0.0  # decoupled
    spares_unseen: bool = False  # from L1 under Adam, until a weight has had a gradient
    row_size: int = 0  # of an embedding, whose L1 acts only on the rows in the batch


class Strengths(NamedTuple):
    weight_decay: float = 0.0
    l1: float = 0.0
    input_l1: float = 0.0
    clip: float = 0.0
    smoothing: float = 0.0
    anchor_decay: float = 0.0


class StepBlock(NamedTuple):
    """Several steps' batches, end to end, and each step's numbers."""

    batch: Batch
    rates: Tensor
    shares: Tensor  # of each row that is the row before it, by mixup
    offsets: Tensor  # choose the dropout masks


# The rows of so many steps become their batches and their mixup shares.
Draw = Callable[[Ints, int], tuple[Batch, Tensor]]


def pace(job: Job[Stepwise], rows: Ints) -> tuple[int, int]:
    """The batch size, and the steps in an epoch."""
    size = min(job.settings.batch_size, len(rows))
    return size, SHUFFLED.per_epoch(rows, size)


def blocks(
    job: Job[Stepwise],
    rows: Ints,
    cells: int | None,
    draw: Draw,
    order: Order = SHUFFLED,
    rates: Floats | None = None,
) -> Iterator[StepBlock]:
    """Endless full batches. `rates` holds one for each step, and is by default the settings'.

    `cells` is a row's size; without it, batches differ in shape and each is a block of its own.
    """
    size, per_epoch = pace(job, rows)
    if rates is None:
        total = per_epoch * job.settings.epochs
        rates = job.settings.learning_rates(0, total, total)
    steps = int(np.clip(_BLOCK_CELLS // (cells * size), 1, _MOST_BLOCK_STEPS)) if cells else 1
    rng, queue = np.random.default_rng(job.seed), rows[:0]
    stream = order.stream(rows, size, rng)
    for first in count(0, steps):
        while len(queue) < steps * size:
            queue = np.append(queue, next(stream))
        drawn, queue = queue[: steps * size], queue[steps * size :]
        seeds = rng.integers(2**31, size=steps + 1)
        # Whatever draws next, the user's transforms and layers too, depends on this job alone.
        seed_everything(int(seeds[0]))
        batch, shares = draw(drawn, steps)
        due = rates.take(np.arange(first, first + steps), mode="clip")
        yield StepBlock(batch, torch.from_numpy(due), shares, torch.from_numpy(seeds[1:]))


@dataclass
class LoopOptions:
    """What only the plain loop can follow."""

    table: RateTable | None = None  # where groups follow rates of their own, or momentum varies
    rate_factor: float = 1.0  # lowered on a plateau, while training goes on
    clears_gradients: bool = True
    accumulation: int = 1  # parts of a batch, whose gradients add up
    loss_scale: float = 1.0
    anchored: Collection[str] = ()  # layers that decay toward their first weights


@dataclass(eq=False)
class TrainingPlan:
    model: nn.Module
    blocks: Iterator[StepBlock]
    stops: Iterator[int]  # steps after which it is looked at; training ends with the last
    strengths: Strengths
    rules: dict[str, UpdateRule] = field(default_factory=dict)  # for the stack, by parameter
    dropout: dict[str, float] = field(default_factory=dict)  # for the stack, by site
    mixes: bool = False
    loop: LoopOptions = field(default_factory=LoopOptions)


def training_loss(
    output: Any, target: Any, loss: Loss, share: Tensor | None, smoothing: Tensor | float | None
) -> Tensor:
    """The user's loss, with mixup and label smoothing."""
    output = for_loss(output, loss)
    value = loss(output, target)
    if share is not None:
        before = tree_map_only(Tensor, lambda each: each.roll(1, 0), target)
        value = (1 - share) * value + share * loss(output, before)
    if smoothing is not None:
        logits = logits_of(output)
        value = (1 - smoothing) * value - smoothing * logits.log_softmax(1).mean()
    return value


@contextmanager
def sole_use(default_dtype: torch.dtype | None = None) -> Iterator[None]:
    """PyTorch's global state for one job at a time, and put back afterwards.

    One thread makes sums the same on any number of cores, which other processes use.
    """
    with _LOCK, random_state_kept(), torch.inference_mode(False), ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(default_dtype or torch.get_default_dtype())
        # Strong decay drives weights into denormal numbers, which x86 computes very slowly.
        was_flushing = not torch.tensor(1e-38, dtype=torch.float32).div(4).item()
        stack.callback(torch.set_flush_denormal, was_flushing)
        torch.set_flush_denormal(True)
        yield
