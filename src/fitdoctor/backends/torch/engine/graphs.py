"""Replays a step as one CUDA graph, since launching its kernels takes longer than they run."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 2  # in which libraries make their workspaces


class CudaReplay:
    """`step`, whose arguments keep their shapes. One that waits for the GPU cannot be recorded."""

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device, self._calls, self._can_record = step, device, 0, True
        self._graph: torch.cuda.CUDAGraph | None = None
        self._arguments: list[Tensor] = []

    def __call__(self, *arguments: Tensor) -> None:
        self._calls += 1
        if self._calls == _WARM_UP_STEPS:
            self._can_record = self._runs_without_waiting(arguments)
        elif self._calls < _WARM_UP_STEPS or not self._can_record:
            self._step(*arguments)
        else:
            graph = self._graph or self._record(arguments)
            for buffer, argument in zip(self._arguments, arguments, strict=True):
                buffer.copy_(argument)
            graph.replay()

    def _runs_without_waiting(self, arguments: tuple[Tensor, ...]) -> bool:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return not any("called a synchronizing" in str(each.message) for each in caught)

    def _record(self, arguments: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._arguments = [argument.clone() for argument in arguments]
        self._graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also collect garbage and empty the cache, for every stack.
        stream, usual = torch.cuda.Stream(self._device), torch.cuda.current_stream(self._device)
        stream.wait_stream(usual)
        with torch.cuda.stream(stream):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._step(*self._arguments)
            finally:
                self._graph.capture_end()
        usual.wait_stream(stream)
        return self._graph
