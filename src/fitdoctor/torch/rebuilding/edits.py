"""The winning recipe as changes to the lines of a user's script."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fitdoctor.backends.torch.allowance import steps_of
from fitdoctor.backends.torch.remedy_code import BALANCED_SAMPLER, RemedyCode, wrapped
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.backends.torch.user_model import real_input
from fitdoctor.checks.places import Place
from fitdoctor.core.settings import WARM_UP_SHARE
from fitdoctor.torch.rebuilding.callbacks import callback_lines

# Settings that a framework's trainer has an argument for.
_ARGUMENTS = {
    "transformers": {
        "learning_rate": "learning_rate",
        "epochs": "num_train_epochs",
        "clip": "max_grad_norm",
        "smoothing": "label_smoothing_factor",
    },
    "lightning": {"epochs": "max_epochs", "clip": "gradient_clip_val"},
}


class Script(NamedTuple):
    places: Mapping[str, Place | None]  # by role
    modules: list[str]  # their names in the script
    optimizers: list[str]
    framework: str  # that owns the loop, if any
    unlisted: list[str]  # layers in plain lists and dicts, such as "blocks[0]"


class _Edit(NamedTuple):
    role: str  # of the place
    instruction: str
    lines: Sequence[str] = ()


def users_name(name: str, parts: int) -> str:
    """Of a layer or a weight of the rebuilt model, once any plain list is a `ModuleList`."""
    if name.startswith("unlisted."):
        return re.sub(r"\['?(\w+)'?\]", r".\1", name.removeprefix("unlisted.")).replace("/", ".")
    return name.removeprefix("parts.0" if parts == 1 else "parts").lstrip(".")


class ScriptEdits:
    def __init__(
        self,
        script: Script,
        trainer: ModuleTrainer,
        settings: ModuleSettings,
        inverse_temperature: float,
    ) -> None:
        self.script, self.trainer, self.settings = script, trainer, settings
        self.inverse_temperature = inverse_temperature
        parts = len(script.modules)
        model = script.modules[0] if parts == 1 else "whole"
        optimizer = "optimizer" if script.framework else script.optimizers[0]
        owner = "self." if script.framework else ""
        rename = partial(users_name, parts=parts)
        self.code = RemedyCode(trainer, settings, model, optimizer, rename, owner)
        if len(trainer.user.optimizer(self.code.built, settings).param_groups) > 1:
            self.code.rate = f'max(group["lr"] for group in {optimizer}.param_groups)'
        self._steps = steps_of(trainer) * settings.epochs // trainer.baseline.epochs
        self._trainer_arguments = self._take_trainer_arguments()
        self._before_training = "backward" if script.framework else "optimizer"  # as a role

    def __str__(self) -> str:
        edits = [*self._arguments(), *self._layers(), *self._scales(), *self._rate()]
        edits += [*self._loop(), *self._schedule(), *self._rows(), *self._loss(), *self._ending()]
        if not edits:
            return ""
        code = "\n".join(line for edit in edits for line in edit.lines)
        if len(self.script.modules) > 1 and "whole" in code:
            whole = f"whole = torch.nn.ModuleList([{', '.join(self.script.modules)}])"
            instruction = "first of all, join the model's parts."
            edits.insert(0, _Edit(self._before_training, instruction, [whole]))
        blocks = [self._block(edit) for edit in edits]
        if self.code.has_helpers or re.search(r"\b(math|torch|nn)\.", code):
            definitions = "\n".join(self.code.definitions())
            blocks.append(f"# At the top of the script, add this.\n{definitions}")
        return "\n\n".join(blocks).strip() + "\n"

    def _block(self, edit: _Edit) -> str:
        place = self.script.places.get(edit.role) or self.script.places.get("backward")
        where = f"{Path(place.file).name}:{place.line}" if place else "In your script"
        where = "After the last epoch" if edit.role == "end" else where
        text = f"{where}: {edit.instruction}"
        if any(re.search(rf"\b{self.code.optimizer}[,)]", line) for line in edit.lines):
            if len(self.script.optimizers) > 1:
                text += " Do so for each optimiser."
            elif self.script.framework and edit.role == "optimizer":
                text += " `optimizer` is the one that this line makes."
        comment = textwrap.fill(text, 78, initial_indent="# ", subsequent_indent="# ")
        return "\n".join([comment, *map(wrapped, edit.lines)])

    def _take_trainer_arguments(self) -> list[str]:
        """Takes from the changes those that a trainer has an argument for."""
        changes, names = self.code.changes, _ARGUMENTS.get(self.script.framework, {})
        lines = [f"{names[name]}={changes.pop(name)!r}," for name in names if name in changes]
        if self.script.framework == "transformers":
            if changes.pop("schedule", None):
                lines += ['lr_scheduler_type="cosine",', f"warmup_steps={WARM_UP_SHARE},"]
            if decay := changes.pop("weight_decay", None):
                groups = self.trainer.user.optimizer(self.code.built, self.settings).param_groups
                own = max(group.get("weight_decay", 0) for group in groups)
                lines.append(f"weight_decay={decay + own:g},")
        return lines

    def _arguments(self) -> Iterator[_Edit]:
        if self._trainer_arguments:
            owner = "the Trainer" if self.script.framework == "lightning" else "TrainingArguments"
            yield _Edit("backward", f"give {owner} these values.", self._trainer_arguments)

    def _layers(self) -> Iterator[_Edit]:
        script, changes = self.script, self.code.changes
        if script.unlisted and (changes or self._trainer_arguments):
            instruction = (
                "the model keeps layers in a plain list or dict, which hides them from the "
                "optimiser. Add this to the `__init__` that makes it, and train those layers at "
                "the highest learning rate."
            )
            yield _Edit("optimizer", instruction, sorted(set(map(_registering, script.unlisted))))
        elif "all_weights" in changes and not (self.settings.unfreeze and script.framework):
            model = "self" if script.framework == "lightning" else self.code.model
            instruction = "make the optimiser once the model is complete, and from all its weights."
            yield _Edit("optimizer", instruction, [f"{model}.parameters()"])
        if lines := list(self.code.layer_changes()):
            instruction = "before this line, change the layers."
            if self.settings.dropout and not script.framework:
                instruction += " Train in train() mode, and validate in eval() mode."
            yield _Edit(self._before_training, instruction, lines)

    def _scales(self) -> Iterator[_Edit]:
        user = self.trainer.user
        *inputs, target = user.examples.read(user.probe_rows)
        if "scale_inputs" in self.code.changes:
            yield _standardising("forward", "input", inputs[real_input(inputs) or 0].shape)
        if "scale_targets" in self.code.changes:
            yield _standardising("loss", "target", target.shape, " Scale predictions back.")

    def _rate(self) -> Iterator[_Edit]:
        changes, rate = self.code.changes, self.settings.learning_rate
        loses_schedule = changes.get("schedule") == "cosine" and self.trainer.user.schedule
        if (factor := self.code.rate_factor) != 1:
            instruction = (
                f"multiply every learning rate by {factor:g}, so that the highest is {rate:.3g}. "
                "A schedule may set the rates itself, so do it by adding this after this line."
            )
            yield _Edit("optimizer", instruction, [self.code.scaled_rates()])
        elif "learning_rate" in changes or loses_schedule:
            instruction = "set the highest learning rate, and any lower one in proportion."
            instruction += f" It was {self.trainer.baseline.learning_rate:.3g}."
            yield _Edit("optimizer", instruction, [f"lr={rate:.3g}"])

    def _loop(self) -> Iterator[_Edit]:
        code, share = self.code, self.settings.average
        if self.script.framework:
            if lines := list(callback_lines(self.script.framework, code, self._steps)):
                instruction = (
                    "before the Trainer is made, add this. Give it callbacks=[Remedies()]."
                )
                yield _Edit("backward", instruction, lines)
            return
        if lines := list(code.setup()):
            yield _Edit("optimizer", "after this line, add this.", lines)
        if lines := list(code.before_update()):
            yield _Edit("step", "before each update, add this.", lines)
        if lines := list(code.after_update()):
            yield _Edit("step", "after each update, add this.", lines)
        if share:
            instruction = f"after each epoch in the last {share:.0%} of the run, add this."
            yield _Edit("backward", instruction, [code.add_to_average()])

    def _schedule(self) -> Iterator[_Edit]:
        changes, is_lightning = self.code.changes, self.script.framework == "lightning"
        if "epochs" in changes:
            instruction = (
                f"make the loop around this line {self._steps / steps_of(self.trainer):.2g} times "
                f"as long, which is about {self._steps:,} updates."
            )
            if self.settings.follows_users_schedule:
                instruction += " Fit the schedule to that."
            yield _Edit("backward", instruction)
        if changes.get("schedule") == "cosine":
            instruction = "after this line, use this schedule."
            if self.trainer.user.schedule:
                instruction += " Remove the one that you have."
            lines = list(self.code.cosine_schedule(self._steps))
            if is_lightning:
                lines.append('return [optimizer], [{"scheduler": schedule, "interval": "step"}]')
            yield _Edit("optimizer", instruction, lines)
            if not is_lightning:
                yield _Edit("step", "after each update, step the schedule.", ["schedule.step()"])
        elif "schedule" in changes and is_lightning:
            yield _Edit("optimizer", "step the schedule once an epoch.", ['"interval": "epoch"'])
        elif "schedule" in changes:
            instruction = "move this line out of the loop over batches, to the epoch's end."
            yield _Edit("schedule", instruction)

    def _rows(self) -> Iterator[_Edit]:
        if "balance" in self.code.changes:
            instruction = "draw the training rows by their `labels`, in place of shuffling."
            yield _Edit("loader", instruction, [f"sampler={BALANCED_SAMPLER}"])
        elif "shuffle" in self.code.changes:
            yield _Edit("loader", "shuffle the training rows in each epoch.", ["shuffle=True"])
        if lines := list(self.code.augmentation("inputs")):
            instruction = (
                "in training only, alter the batch's real-valued `inputs` before this line."
            )
            yield _Edit("forward", instruction, lines)

    def _loss(self) -> Iterator[_Edit]:
        if lines := list(self.code.loss_changes("loss", "criterion")):
            instruction = "in training, compute the loss so. `criterion` is your loss function."
            yield _Edit("loss", instruction, ["loss = criterion(output, target)", *lines])

    def _ending(self) -> Iterator[_Edit]:
        if self.settings.average and not self.script.framework:
            yield _Edit("end", "use the averaged weights.", [self.code.load_average()])
        if self.inverse_temperature != 1:
            line = self.code.calibration(self.inverse_temperature)
            yield _Edit("end", "calibrate the probabilities, once.", [line])


def _registering(layer: str) -> str:
    """The line that makes a module of the plain list or dict which holds this layer."""
    attribute, _, key = layer.rpartition("/")[2].partition("[")
    kind = "ModuleDict" if key.startswith("'") else "ModuleList"
    return f"self.{attribute} = nn.{kind}(self.{attribute})"


def _standardising(role: str, name: str, shape: Sequence[int], remark: str = "") -> _Edit:
    instruction = (
        f"standardise the {name}s, whose rows have the shape {list(shape[1:])}, for training and "
        f"validation alike.{remark} The saved weights hold these numbers as {name}_mean and "
        f"{name}_std."
    )
    lines = [
        f"mean, std = training_{name}s.mean(0), training_{name}s.std(0)",
        f"{name}s = ({name}s - mean) / std.where(std > 0, 1)",
    ]
    return _Edit(role, instruction, lines)
