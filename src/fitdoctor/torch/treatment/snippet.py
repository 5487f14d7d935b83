"""The winning recipe as a plain PyTorch program."""

import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim import LBFGS

from fitdoctor.core.recipe import spell
from fitdoctor.core.regimen import Regimen
from fitdoctor.engines.rules import WARM_UP_SHARE
from fitdoctor.torch import penalties
from fitdoctor.torch.batches import TARGET_KEYS, as_batch, for_loss
from fitdoctor.torch.engine.alone import optimised
from fitdoctor.torch.treatment import plain
from fitdoctor.torch.treatment.augmenting import inputs_of
from fitdoctor.torch.treatment.learner import averaged_epochs
from fitdoctor.torch.treatment.trainer import ModuleTrainer

_WIDTH = 100


@dataclass
class Snippet:
    trainer: ModuleTrainer
    regimen: Regimen
    sharpness: float
    left_out: list[int]

    def __str__(self) -> str:
        self._used: dict[Any, None] = {}
        self._model = self.trainer.case.model(self.regimen, 0)
        lines = [*self._setup(), "", *self._loop(), *self._finish()]
        own = ["make_model", "dataset", "loss"]
        own += ["make_optimizer"] * self.trainer.case.factory.has_optimizer
        own += ["collate_fn"] * self.trainer.case.examples.collates
        imports = "import math\n" * (self.regimen.schedule == "cosine") + "import torch\n"
        header = (
            f"# Uses your {', '.join(own[:-1])} and {own[-1]}.\n{imports}from torch import nn\n"
        )
        program = "\n".join(map(_wrapped, lines))
        return "\n".join([header, *map(inspect.getsource, self._used), program]) + "\n"

    def _call(self, function: Any, subject: str, *arguments: Any) -> str:
        self._used[function] = None
        return f"{function.__name__}({', '.join([subject, *map(repr, arguments)])})"

    def _setup(self) -> Iterator[str]:
        case, regimen, start = self.trainer.case, self.regimen, self.trainer.start
        changed = {k: v for k, v in regimen.changes(start).items() if k in regimen.arguments}
        moved = f".to({str(case.device)!r})" * (case.device.type != "cpu")
        built = "make_model" if case.factory.is_built else f"make_model({spell(changed)})"
        yield f"model = {built}{moved}"
        if case.factory.is_lazy:
            batch = case.read(self._model, case.probe_rows[:2])
            given = [
                *map(_blank, batch.inputs),
                *(f"{k}={_blank(v)}" for k, v in batch.keywords.items()),
            ]
            yield f"model.eval()({', '.join(given)})  # gives the lazy layers their shapes"
        for change, arguments in case.surgery(regimen):
            yield self._call(change, "model", *arguments)
        if regimen.dropout and not (anatomy := case.anatomy(regimen)).dropouts:
            yield self._call(plain.add_dropout, "model", anatomy.entries, regimen.dropout)
        yield f"optimizer = {case.factory.optimizer_call}"
        if regimen.weight_decay:
            yield f"decayed = {self._decayed()}"
        if regimen.average:
            yield "average = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)"
        yield f"rows = {case.examples.source}"
        if self.left_out:
            yield f"doubtful = {set(self.left_out)}"
            yield "rows = torch.utils.data.Subset(rows, sorted(set(range(len(rows))) - doubtful))"
        # Batch normalisation cannot train on a last batch of one row.
        rows = case.examples.count - len(self.left_out)
        options = ", drop_last=True" * (rows % regimen.batch_size == 1)
        options += ", collate_fn=collate_fn" * case.examples.collates
        options = f"batch_size={regimen.batch_size}, shuffle=True{options}"
        yield f"loader = torch.utils.data.DataLoader(rows, {options})"
        factor = regimen.learning_rate / start.learning_rate
        if regimen.schedule == "cosine":
            yield f"steps = {regimen.epochs} * len(loader)"
            yield (
                f"rate = lambda t: {factor:.3g} * min(t / {WARM_UP_SHARE}, 1) * "
                "(1 + math.cos(math.pi * t)) / 2"
            )
            scheduler = "torch.optim.lr_scheduler.LambdaLR"
            yield f"schedule = {scheduler}(optimizer, lambda step: rate((step + 0.5) / steps))"
        elif factor != 1:
            yield "for group in optimizer.param_groups:"
            yield f'    group["lr"] *= {factor:.3g}'

    def _decayed(self) -> str:
        model = self._model
        trained = optimised(model, self.trainer.case.factory.optimizer(model))
        names = [name for name in penalties.decayed_parameters(model) if name in trained]
        if names == [name for name, weight in model.named_parameters() if weight.ndim > 1]:
            return "[weight for weight in model.parameters() if weight.ndim > 1]"
        return f"[model.get_parameter(name) for name in {names}]"

    def _loop(self) -> Iterator[str]:
        regimen = self.regimen
        yield "model.train()"
        yield f"for epoch in range({regimen.epochs}):"
        yield from (f"    {line}" for line in self._epoch())
        if regimen.average:
            yield f"    if epoch >= {regimen.epochs - averaged_epochs(regimen)}:"
            yield "        average.update_parameters(model)"

    def _epoch(self) -> Iterator[str]:
        case = self.trainer.case
        given = case.examples.read(case.probe_rows)
        batch = as_batch(given, self._model)
        inputs: Any
        if isinstance(given, Mapping):
            key = next(key for key in TARGET_KEYS if key in given)
            inputs = {name: value for name, value in given.items() if name != key}
            yield "for inputs in loader:"
            yield f"    target = inputs.pop({key!r})"
        else:
            inputs = given[0] if len(given) == 2 else given[:-1]
            yield f"for {'*' * (len(given) > 2)}inputs, target in loader:"
        if case.device.type != "cpu":
            move = f"torch.Tensor, lambda t: t.to({str(case.device)!r}), (inputs, target)"
            yield f"    inputs, target = torch.utils._pytree.tree_map_only({move})"
        spread = "inputs"
        if batch.keywords:
            spread = "**inputs"
        elif not any(isinstance(x, Tensor) == isinstance(inputs, Tensor) for x in batch.inputs):
            spread = "*inputs.values()" if isinstance(inputs, Mapping) else "*inputs"
        elif len(batch.inputs) > 1:
            spread = "*inputs"
        if features := self.trainer.features:
            values = inputs_of(batch)[features.place]
            yield from (f"    {line}" for line in self._augment(_path_to(values, inputs), values))
        output = case.read(self._model, case.probe_rows).through(self._model)
        is_unwrapped = for_loss(output, self.trainer.task.loss) is not output
        logits = "output.logits" if hasattr(output, "logits") and not is_unwrapped else "output"
        forward = f"output = model({spread}){'.logits' * is_unwrapped}"
        yield from (f"    {line}" for line in self._step([forward, *self._backward(logits)]))

    def _augment(self, values: str, like: Tensor) -> Iterator[str]:
        regimen, features = self.regimen, self.trainer.features
        assert features
        is_flat = features.image and like.ndim != 4
        images = before = (
            f"{values}.reshape{(-1, *features.image)}" if is_flat and features.image else values
        )
        if regimen.shift:
            images = self._call(plain.shift, images, regimen.shift)
        if regimen.flip:
            images = self._call(plain.flip, images)
        if regimen.erase:
            images = self._call(plain.erase, images, regimen.erase)
        if images != before:
            yield f"{values} = {images}" + f".reshape({values}.shape)" * bool(is_flat)
        if regimen.noise:
            yield f"{values} = {values} + {regimen.noise} * torch.randn_like({values})"
        if regimen.mixup:
            beta = f"torch.distributions.Beta({regimen.mixup}, {regimen.mixup})"
            yield f"share = {beta}.sample().item()  # mixup"
            yield f"{values} = (1 - share) * {values} + share * {values}.roll(1, 0)"

    def _backward(self, logits: str) -> Iterator[str]:
        regimen = self.regimen
        yield "value = loss(output, target)"
        if regimen.mixup:
            yield "value = (1 - share) * value + share * loss(output, target.roll(1, 0))"
        if smoothing := regimen.smoothing:
            uniform = f"{logits}.log_softmax(1).mean()"
            yield f"value = {1 - smoothing:g} * value - {smoothing} * {uniform}  # label smoothing"
        yield "optimizer.zero_grad()"
        yield "value.backward()"
        if regimen.clip:
            yield f"nn.utils.clip_grad_norm_(model.parameters(), {regimen.clip})"
        if regimen.weight_decay:
            yield "for weight in decayed:  # decoupled decay, as in AdamW"
            yield f'    weight.data *= 1 - optimizer.param_groups[0]["lr"] * {regimen.weight_decay}'

    def _step(self, evaluation: list[str]) -> Iterator[str]:
        regimen = self.regimen
        if isinstance(self.trainer.case.factory.optimizer(self._model), LBFGS):
            yield "def closure():"
            yield from (f"    {line}" for line in [*evaluation, "return value"])
            yield "optimizer.step(closure)"
        else:
            yield from [*evaluation, "optimizer.step()"]
        if regimen.l1:
            self._used[penalties.decayed_parameters] = None
            yield self._call(penalties.proximal_l1, "model, optimizer", regimen.l1)
        if regimen.schedule == "cosine":
            yield "schedule.step()"

    def _finish(self) -> Iterator[str]:
        if self.regimen.average:
            yield "model.load_state_dict(average.module.state_dict())"
        if self.sharpness != 1:
            head = self.trainer.case.anatomy(self.regimen).head
            yield self._call(plain.scale_logits, "model", head, self.sharpness)
        yield "model.eval()"


def _blank(like: Any) -> str:
    if not isinstance(like, Tensor):
        return repr(like)
    return f"torch.ones({list(like.shape)}, dtype={like.dtype}, device={str(like.device)!r})"


def _path_to(values: Tensor, inputs: Any, path: str = "inputs") -> str:
    """The expression for one tensor among the inputs; empty if it is not there."""
    if inputs is values or not isinstance(inputs, Mapping | list | tuple):
        return path * (inputs is values)
    parts = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    return max((_path_to(values, part, f"{path}[{key!r}]") for key, part in parts), default="")


def _wrapped(line: str) -> str:
    """Long lists of layers or rows, broken where a comma lies inside brackets."""
    if len(line) <= _WIDTH or line[0] == " " or not line.endswith(("])", "]", "}")):
        return line
    pieces = textwrap.wrap(
        line.replace(" ", "\0").replace(",\0", ", "),
        _WIDTH,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(pieces).replace("\0", " ")
