"""Which jobs train in one stack."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import torch

from fitdoctor.core.errors import InputError
from fitdoctor.core.job import Job
from fitdoctor.core.settings import T

_CACHE_BYTES = 12_000_000  # on a CPU, a larger stack gains nothing and waits for memory
_FEWEST_ON_CPU = 2  # stacks that a round of jobs is spread over
_MOST_ON_CPU, _MOST_ON_GPU = 16, 512
_LONGEST_OVER_SHORTEST = 1.6


def checked_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, NotImplementedError, ImportError) as error:
        raise InputError(
            f"PyTorch cannot use the device {str(name)!r}: {str(error).splitlines()[0]}. "
            'Use "cpu", or "cuda" with a GPU and a CUDA build of PyTorch.'
        ) from error


def most_in_a_stack(device: torch.device, each_bytes: float) -> int:
    if device.type != "cuda":
        return int(max(1, min(_CACHE_BYTES / each_bytes, _MOST_ON_CPU)))
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return int(max(1, min(free / 4 / each_bytes, _MOST_ON_GPU)))


def stacks(
    jobs: Sequence[Job[T]],
    shape: Callable[[Job[T]], Hashable],
    most: Callable[[Job[T]], int],
    device: torch.device,
) -> list[list[Job[T]]]:
    """Jobs of one shape and a like length, in few stacks.

    A stack's size changes the last bit of its sums, so it must not depend on the number of cores.
    """

    def length(job: Job[T]) -> int:
        return job.settings.epochs * -(-len(job.split.train) // job.settings.batch_size)

    by_shape, alike = defaultdict(list), []
    for job in jobs:
        by_shape[shape(job)].append(job)
    for same in by_shape.values():
        same.sort(key=length)
        alike.append([same[0]])
        for job in same[1:]:
            if length(job) > _LONGEST_OVER_SHORTEST * length(alike[-1][0]):
                alike.append([])
            alike[-1].append(job)
    total, bundles = sum(map(length, jobs)), []
    for group in alike:
        share = round(
            (_FEWEST_ON_CPU if device.type == "cpu" else 1) * sum(map(length, group)) / total
        )
        count = min(len(group), max(share, math.ceil(len(group) / most(group[0]))))
        bundles += [group[start::count] for start in range(count)]
    return bundles
