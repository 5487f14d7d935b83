"""Forward passes that no backward pass follows: the script's own validation."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from dis import opname
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.checks.places import Place
from fitdoctor.core.traces import Trace
from fitdoctor.logs.names import SPLITS
from fitdoctor.torch.observing.loss_calls import Criterion, LossCall, signature
from fitdoctor.torch.observing.operations import drops_out, operation_name
from fitdoctor.torch.observing.places import here, users_frames
from fitdoctor.torch.observing.replica import parts_of, predict
from fitdoctor.torch.observing.scoring import Scorer
from fitdoctor.torch.observing.tensors import bytes_of, inputs_in, same_values, tensors_in

_MOST_STREAMS, _MOST_ROWS, _MOST_BYTES = 8, 4096, 8 << 20
_ROOM_FOR_ALL = 32  # times those rows and bytes, where a treatment is to be scored on them
_MOST_WAITING = 256  # batches whose targets may come later, all at once
_MOST_COUNTED_CLASSES = 1000
_COMPARING, _MOST_COMPARED = {"eq", "ne", "sub", "rsub", "subtract"}, 8
_TRIES = 3  # passes in which to look for the targets


@dataclass(slots=True, eq=False)
class Forward:
    """From a batch's way into the model up to the next batch, or to the backward pass."""

    arguments: tuple[Any, Any]
    has_grad: bool
    stream: "Stream | None" = None  # known where no backward pass is expected
    modes: list[bool] = field(default_factory=list)  # of each module, at the start of a pass
    returned: Any = None
    calls: list[LossCall] = field(default_factory=list)
    compared: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # by `==` or `-`
    used_target: Tensor | None = None  # where a loss that the user wrote takes its target
    loaded_target: Callable[[], Tensor | None] | None = None  # from the loader's batch
    # The sum of the calls, before the script can change it in place; None unless each is a number.
    value: Tensor | float | None = None
    has_dropout: bool = False  # outside the modules

    def note(self, function: Any, args: Any, kwargs: Any, scorer: Scorer | None) -> None:
        """A tensor operation that follows the model's first module."""
        self.has_dropout |= drops_out(function, kwargs)
        name, pair = operation_name(function), tensors_in(args)
        if name in _COMPARING and len(pair) == 2 and len(self.compared) < _MOST_COMPARED:
            self.compared.append((pair[0].detach(), pair[1].detach()))
        if self.used_target is None and scorer:
            self.used_target = scorer.target_in(function, pair)


@dataclass(eq=False)
class HeldOut:
    arguments: tuple[Any, Any]
    target: Tensor | None = None
    other_targets: Sequence[Tensor] = ()  # of a loss that is a sum of several


class Stream:
    """One evaluated set: the batches that one place in the script scores again and again."""

    def __init__(self, place: Place | None, dataset: Any = None, keeps_all: bool = False) -> None:
        self.place, self.dataset = place, dataset
        self._room = _ROOM_FOR_ALL if keeps_all else 1
        self.loss, self.accuracy = Trace(), Trace()
        self.passes = 0
        self.criterion: Criterion | None = None
        self.sample: list[HeldOut] = []  # of the first pass
        self.modes: list[bool] = []  # of each module, in the latest pass
        self.outcomes: Counter[tuple[int, int]] = Counter()  # true and predicted, in that pass
        self.has_loss_call = self.has_dropout = self.is_open = False
        self._rows = self._bytes = 0
        self._total = self._weight = self._right = self._labelled = 0.0
        self._waiting: list[tuple[Tensor, HeldOut]] = []

    @property
    def needs_operations(self) -> bool:
        """Whether only the script's tensor operations can show the targets."""
        return not self.has_loss_call and (self.passes < _TRIES or self.loss.readings > 0)

    def add(self, forward: Forward, scorer: Scorer) -> None:
        held = self._keep(forward)
        self.has_dropout |= forward.has_dropout
        output, calls = scorer.output_in(forward.returned), forward.calls
        if output is not None:
            self._waiting = [*self._waiting[-_MOST_WAITING:], (output.detach(), held)]
        is_training_loss = scorer.step.signature and signature(calls) == scorer.step.signature
        if is_training_loss and self._is_own(calls, scorer):
            self.has_loss_call = True
            first = calls[0]
            self.criterion = first.criterion
            self._assign_target(first.prediction.numel(), first.target, held)
            if not self.passes:
                held.other_targets = [_copy(call.target) for call in calls[1:]]
            value = float(forward.value or 0)
            self._count(value, first.prediction, first.target, scorer, scorer.is_probability)
            return
        if output is None:
            return
        pairs = [(call.prediction, call.target) for call in calls] + forward.compared
        output, target = self._target_among(pairs, scorer) or (output, forward.used_target)
        if target is None and forward.loaded_target:
            target = forward.loaded_target()
        if (loss := scorer.loss(output, target)) is not None:
            self._assign_target(output.numel(), target, held)
            self._count(loss, output, target, scorer, scorer.outputs_probability)
        elif bytes_of([waiting for waiting, _ in self._waiting]) > _MOST_BYTES:
            self._waiting.clear()

    def open(self, modes: list[bool]) -> None:
        if not self.is_open:
            self.is_open, self.outcomes, self.modes = True, Counter(), modes

    def close(self, step: int) -> None:
        if self._weight:
            self.loss.add(step, self._total / self._weight)
        if self._labelled:
            self.accuracy.add(step, self._right / self._labelled)
        self._total = self._weight = self._right = self._labelled = 0
        self._waiting.clear()
        self.passes += 1
        self.is_open = False

    def _keep(self, forward: Forward) -> HeldOut:
        if self.passes or max(self._rows / _MOST_ROWS, self._bytes / _MOST_BYTES) >= self._room:
            return HeldOut(((), {}))
        size = bytes_of(tensors_in(forward.arguments))
        if size > 4 * self._room * _MOST_BYTES:
            return HeldOut(((), {}))
        self._bytes += size
        self._rows += sum(len(tensor) for tensor in inputs_in(*forward.arguments)[:1])
        self.sample.append(HeldOut(tree_map_only(Tensor, _copy, forward.arguments)))
        return self.sample[-1]

    def _latest(self, values: int) -> list[tuple[Tensor, HeldOut]]:
        """The last outputs that have so many values together."""
        for count, (output, _) in enumerate(reversed(self._waiting), 1):
            if (values := values - output.numel()) == 0:
                return self._waiting[-count:]
        return []

    def _is_own(self, calls: list[LossCall], scorer: Scorer) -> bool:
        """Not a loss in other units, such as on predictions that were scaled back to dollars."""
        if self.has_loss_call or not scorer.is_direct or scorer.task != "values":
            return True
        prediction = calls[0].prediction
        outputs = [output for output, _ in self._latest(prediction.numel())]
        return not self._waiting or bool(outputs and same_values(torch.cat(outputs), prediction))

    def _target_among(
        self, pairs: list[tuple[Tensor, Tensor]], scorer: Scorer
    ) -> tuple[Tensor, Tensor] | None:
        """What the script compares with the outputs, or with the classes that they predict."""
        for guess, target in [*pairs, *(pair[::-1] for pair in pairs)]:
            width = scorer.classes if scorer.task == "classes" else 1
            for size in dict.fromkeys([guess.numel(), guess.numel() * width]):
                if not (latest := self._latest(size)) or not latest[0][0].ndim:
                    continue
                output = torch.cat([output for output, _ in latest])
                if same_values(output, guess) and target.numel() >= len(output):
                    return output, target
                is_class = scorer.classes and target.numel() == guess.numel()
                is_probability = scorer.outputs_probability
                if is_class and same_values(scorer.predicted(output, is_probability), guess):
                    return output, target
        return None

    def _assign_target(self, values: int, target: Tensor | None, held: HeldOut) -> None:
        """To this batch, or in parts to the last ones if their outputs were scored together."""
        latest, self._waiting = self._latest(values), []
        if target is None or self.passes:
            return
        if len(latest) > 1:
            sizes = [len(target) * output.numel() // values for output, _ in latest]
            for (_, each), part in zip(latest, target.split(sizes), strict=True):
                each.target = _copy(part)
        else:
            held.target = _copy(target)

    def _count(
        self,
        loss: float,
        scores: Tensor,
        target: Tensor | None,
        scorer: Scorer,
        is_probability: bool,
    ) -> None:
        rows = len(scores) if scores.ndim else 1
        self._total, self._weight = self._total + loss * rows, self._weight + rows
        if not scorer.classes or target is None:
            return
        labels = scorer.labels(target)
        predicted = scorer.predicted(scores.detach(), is_probability).to(labels.device)
        if predicted.shape != labels.shape:
            return
        true, guessed = torch.stack([labels, predicted]).cpu().numpy()
        self._right += int((true == guessed).sum())
        self._labelled += int((true >= 0).sum())
        if scorer.classes <= _MOST_COUNTED_CLASSES and len(true) <= _MOST_ROWS * 16:
            self.outcomes.update(zip(true.tolist(), guessed.tolist(), strict=True))


class Evaluations:
    def __init__(self, modules: list[nn.Module], keeps_all: bool) -> None:
        self.modules, self._keeps_all = modules, keeps_all
        self.streams: dict[Hashable, Stream] = {}
        self.is_open = False

    def place(self, forward: Forward, dataset: Any) -> None:
        """Now, since the script may switch modes before we know that this was an evaluation."""
        forward.stream = stream = self._stream_here(dataset)
        if stream and not stream.is_open:
            forward.modes = [part.training for part in parts_of(self.modules)]

    def _stream_here(self, dataset: Any) -> Stream | None:
        """One line may score several sets: their loaders differ, or a name such as "val" does."""
        frames, loader_rows = list(users_frames()), row_count(dataset)
        words = [_split_words(frame) for frame in frames[:3]] if loader_rows is None else []
        key = (
            loader_rows,
            *words,
            *((id(frame.f_code), frame.f_lineno, _call_at(frame)) for frame in frames),
        )
        if key not in self.streams and len(self.streams) < _MOST_STREAMS:
            self.streams[key] = Stream(here(), dataset, self._keeps_all)
        return self.streams.get(key)

    def add(self, forward: Forward, scorer: Scorer) -> None:
        if not (stream := forward.stream):
            return
        with torch.no_grad():
            if not self.modules:
                forward.returned = predict(scorer.step, forward.arguments)
            if forward.returned is not None:
                self.is_open = True
                stream.open(forward.modes)
                stream.add(forward, scorer)

    def close(self, step: int) -> None:
        self.is_open = False
        for stream in self.streams.values():
            if stream.is_open:
                stream.close(step)


def row_count(dataset: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(dataset)
    return None


def _call_at(frame: Any) -> int:
    """Tells two calls on one line apart. Python 3.11 may make a call from the step before it."""
    code, at = frame.f_code.co_code, frame.f_lasti
    return at + 4 if opname[code[at]] == "PRECALL" else at


def _split_words(frame: Any) -> tuple[str, ...]:
    return tuple(v for v in list(frame.f_locals.values()) if type(v) is str and v in SPLITS)


def _copy(tensor: Tensor) -> Tensor:
    with torch.inference_mode(False):
        return tensor.detach().clone()
