"""The winning recipe as a plain PyTorch program."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.optim import LBFGS

from fitdoctor.backends.torch import plain
from fitdoctor.backends.torch.batches import Batch, as_batch, for_loss, target_key
from fitdoctor.backends.torch.engine.order import SHUFFLED
from fitdoctor.backends.torch.own_loss import loss_in
from fitdoctor.backends.torch.remedy_code import BALANCED_SAMPLER, RemedyCode, indented, wrapped
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.backends.torch.training import averaged_epochs
from fitdoctor.backends.torch.user_model import SCALE_ROWS, real_input
from fitdoctor.core.settings import spell


class Snippet:
    def __init__(
        self,
        trainer: ModuleTrainer,
        settings: ModuleSettings,
        inverse_temperature: float,
        left_out: list[int],
    ) -> None:
        self.trainer, self.user, self.settings = trainer, trainer.user, settings
        self.inverse_temperature, self.left_out = inverse_temperature, left_out
        self.code = RemedyCode(trainer, settings)
        self._optimizer = self.user.factory.optimizer(self.code.built)
        schedule = self.user.schedule if settings.follows_users_schedule else None
        self._plateau = schedule and schedule.on_plateau(settings.epochs)
        self._collate = ", collate_fn=collate_fn" if self.user.examples.collates else ""
        self._to_device = "" if self.user.device.type == "cpu" else f".to('{self.user.device}')"

    def __str__(self) -> str:
        user = self.user
        lines = [*self._model(), *self._rows(), *self._scales(), *self._optimisation()]
        lines += ["", *self._loop(), *self._finish()]
        is_used = {
            "make_model": True,
            "dataset": True,
            "loss": not (user.owns_loss or user.found_loss),
            "make_optimizer": user.factory.has_optimizer,
            "make_scheduler": self.settings.follows_users_schedule,
            "collate_fn": user.examples.collates,
        }
        *names, last = [name for name in is_used if is_used[name]]
        header = f"# Uses your {', '.join(names)} and {last}."
        return "\n".join([header, *self.code.definitions(), *map(wrapped, lines)]) + "\n"

    def _model(self) -> Iterator[str]:
        user = self.user
        arguments = {k: v for k, v in self.code.changes.items() if k in self.settings.arguments}
        built = "make_model" if user.factory.is_built else f"make_model({spell(arguments)})"
        yield f"model = {built}{self._to_device}"
        if user.factory.is_lazy:
            batch = user.read(self.code.built, user.probe_rows[:2])
            given = [_blank(each) for each in batch.inputs]
            given += [f"{name}={_blank(each)}" for name, each in batch.keywords.items()]
            yield f"model.eval()({', '.join(given)})  # gives the lazy layers their shapes"
        yield from self.code.layer_changes()

    def _rows(self) -> Iterator[str]:
        yield f"rows = {self.user.examples.source}"
        if self.left_out:
            yield f"doubtful = {set(self.left_out)}"
            yield "rows = torch.utils.data.Subset(rows, sorted(set(range(len(rows))) - doubtful))"

    def _scales(self) -> Iterator[str]:
        user, settings, code = self.user, self.settings, self.code
        if settings.scale_inputs or settings.scale_targets:
            loader = f"torch.utils.data.DataLoader(rows, {SCALE_ROWS}, shuffle=True{self._collate})"
            yield f"sample = next(iter({loader}))"
        if settings.scale_inputs:
            place = real_input(user.read(code.built, user.probe_rows).inputs)
            sample = f"sample[{place}]{self._to_device}"
            yield code.call(plain.standardise_inputs, "model", sample, place)
        if settings.scale_targets:
            yield code.call(plain.standardise_targets, "model", f"sample[-1]{self._to_device}")

    def _optimisation(self) -> Iterator[str]:
        user, settings, code = self.user, self.settings, self.code
        if user.found_loss:
            yield f"loss = nn.{user.found_loss}()  # as the model computes it"
        yield f"optimizer = {user.factory.optimizer_call}"
        groups = self._optimizer.param_groups
        if len(user.optimizer(code.built, settings).param_groups) > len(groups):
            yield code.call(plain.add_missing_weights, "model", "optimizer")
        yield from code.setup()
        yield from self._loader()
        factor = settings.learning_rate / float(groups[0]["lr"])
        if settings.schedule == "cosine":
            yield f"steps = {settings.epochs} * len(loader)"
            yield from code.cosine_schedule("steps", factor)
        elif settings.follows_users_schedule:
            in_epochs = self._steps_by_epoch and settings.schedule == "yours"
            length = settings.epochs if in_epochs else f"{settings.epochs} * len(loader)"
            yield f"schedule = make_scheduler(optimizer, {length})"
            if code.rate_factor != 1:
                yield code.scaled_rates()
        elif factor != 1:
            yield "for group in optimizer.param_groups:"
            yield f'    group["lr"] *= {factor:.3g}'

    @property
    def _steps_by_epoch(self) -> bool:
        if self.settings.schedule == "yours":
            return getattr(self.user.schedule, "interval", "") == "epoch" or bool(self._plateau)
        return self.settings.follows_users_schedule

    def _loader(self) -> Iterator[str]:
        user, settings, order = self.user, self.settings, "shuffle=True"
        rows = user.examples.count - len(self.left_out)
        if settings.balance:
            given = user.examples.read(user.probe_rows[:2])
            key = target_key(given) if isinstance(given, Mapping) else -1
            batches = f"torch.utils.data.DataLoader(rows, 256{self._collate})"
            yield f"labels = torch.cat([batch[{key!r}].flatten().long() for batch in {batches}])"
            yield f"sampler = {BALANCED_SAMPLER}"
            order = "sampler=sampler"
        elif user.order is not SHUFFLED and "shuffle" not in self.code.changes:
            order, rows = "sampler=dataset.sampler", getattr(user.order, "drawn", rows)
        options = f"batch_size={settings.batch_size}, {order}"
        # Batch normalisation cannot train on a last batch of one row.
        if rows % settings.batch_size == 1 or getattr(user.order, "drops_last", False):
            options += ", drop_last=True"
        yield f"loader = torch.utils.data.DataLoader(rows, {options}{self._collate})"

    def _loop(self) -> Iterator[str]:
        user, settings = self.user, self.settings
        given = user.examples.read(user.probe_rows)
        head, *body = self._own_loss_batches(given) if user.owns_loss else self._batches(given)
        yield "model.train()"
        yield f"for epoch in range({settings.epochs}):"
        yield from indented([head, *indented(body)])
        if self._plateau:
            watched = "loss" if self._plateau.mode == "min" else "accuracy"
            yield f"    # Here, call schedule.step() with the {watched} on valid, as you do now."
        elif self._steps_by_epoch:
            yield "    schedule.step()"
        if settings.average:
            yield f"    if epoch >= {settings.epochs - averaged_epochs(settings)}:"
            yield f"        {self.code.add_to_average()}"

    def _batches(self, given: Any) -> Iterator[str]:
        """The head of the loop over batches, and then its body."""
        user, model = self.user, self.code.built
        batch = as_batch(given, model)
        inputs: Any
        if isinstance(given, Mapping):
            key = target_key(given)
            inputs = {name: value for name, value in given.items() if name != key}
            yield "for inputs in loader:"
            yield f"target = inputs.pop({key!r})"
        elif len(given) == 2:
            inputs = given[0]
            yield "for inputs, target in loader:"
        else:
            inputs = given[:-1]
            yield "for *inputs, target in loader:"
        yield from self._moved("inputs, target")
        if features := self.trainer.features:
            yield from self.code.augmentation(_path_to(batch.input_tensors[features.place], inputs))
        forward, logits = f"output = model({_unpacked(inputs, batch)})", "output"
        output = user.read(model, user.probe_rows).through(model)
        if for_loss(output, self.trainer.objective.loss) is not output:
            forward += ".logits"
        elif hasattr(output, "logits"):
            logits += ".logits"
        lines = [forward]
        if self.settings.scale_targets:
            pair = [self.code.call(plain.standardised, "model", x) for x in ("output", "target")]
            lines.append(f"output, target = {', '.join(pair)}")
        lines += ["value = loss(output, target)", *self.code.loss_changes("value", "loss", logits)]
        yield from self._step(lines)

    def _own_loss_batches(self, given: Any) -> Iterator[str]:
        """Likewise, for a model that computes its own loss."""
        user, model = self.user, self.code.built
        given = dict(given) if isinstance(given, Mapping) else given
        batch = user.batch(given, model)

        def spelled(part: Any) -> str:
            return _path_to(part, given, "batch") or "batch"

        yield "for batch in loader:"
        yield from self._moved("batch")
        if features := self.trainer.features:
            yield from self.code.augmentation(spelled(batch.input_tensors[features.place]))
        arguments = [spelled(part) for part in batch.inputs]
        arguments += [f"{name}={spelled(part)}" for name, part in batch.keywords.items()]
        _, path = loss_in(Batch(*user.read(model, user.probe_rows)).through(model))
        yield from self._step([f"output = model({', '.join(arguments)})", f"value = output{path}"])

    def _moved(self, names: str) -> Iterator[str]:
        if self._to_device:
            move = f"torch.Tensor, lambda t: t{self._to_device}, ({names})"
            yield f"{names} = torch.utils._pytree.tree_map_only({move})"

    def _step(self, forward: list[str]) -> Iterator[str]:
        """`forward` computes the loss, as `value`."""
        lines = [*forward, "optimizer.zero_grad()", "value.backward()", *self.code.before_update()]
        if isinstance(self._optimizer, LBFGS):
            yield "def closure():"
            yield from indented([*lines, "return value"])
            yield "optimizer.step(closure)"
        else:
            yield from [*lines, "optimizer.step()"]
        yield from self.code.after_update()
        if self.settings.schedule != "constant" and not self._steps_by_epoch:
            yield "schedule.step()"

    def _finish(self) -> Iterator[str]:
        if self.settings.average:
            yield self.code.load_average()
        if self.inverse_temperature != 1:
            yield self.code.calibration(self.inverse_temperature)
        yield "model.eval()"


def _blank(like: Any) -> str:
    if not isinstance(like, Tensor):
        return repr(like)
    return f"torch.ones({list(like.shape)}, dtype={like.dtype}, device={str(like.device)!r})"


def _unpacked(inputs: Any, batch: Batch) -> str:
    """How the loader's `inputs` are written in the call of the model, so that it gets `batch`."""
    if batch.keywords:
        return "**inputs"
    if not any(isinstance(x, Tensor) == isinstance(inputs, Tensor) for x in batch.inputs):
        return "*inputs.values()" if isinstance(inputs, Mapping) else "*inputs"
    return "*inputs" if len(batch.inputs) > 1 else "inputs"


def _path_to(values: Tensor, inputs: Any, path: str = "inputs") -> str:
    """The expression for one tensor among the inputs; empty if it is not there."""
    if inputs is values:
        return path
    if not isinstance(inputs, Mapping | list | tuple):
        return ""
    parts = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    return max((_path_to(values, part, f"{path}[{key!r}]") for key, part in parts), default="")
