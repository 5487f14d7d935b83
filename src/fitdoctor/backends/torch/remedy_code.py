"""Each remedy as lines of PyTorch, for the program that `treat` prints and for a script's edits."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fitdoctor.backends.torch import penalties, plain
from fitdoctor.backends.torch.engine.alone import optimised
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.core.settings import WARM_UP_SHARE

BALANCED_SAMPLER = (
    "torch.utils.data.WeightedRandomSampler(1 / labels.bincount()[labels], len(labels))"
)
_WIDTH = 100


class RemedyCode:
    """`model` and `optimizer` are the names in the printed code.

    `rename` gives the user's name for a layer or a weight. `owner`, such as "self.", goes before
    each variable that is set up once and used later.
    """

    def __init__(
        self,
        trainer: ModuleTrainer,
        settings: ModuleSettings,
        model: str = "model",
        optimizer: str = "optimizer",
        rename: Callable[[str], str] = str,
        owner: str = "",
    ) -> None:
        self.trainer, self.settings = trainer, settings
        self.model, self.optimizer, self._rename, self._owner = model, optimizer, rename, owner
        self.changes = settings.changes(trainer.baseline)  # that are still to be written
        self.built = trainer.user.model(settings, 0)
        self.rate = f'{optimizer}.param_groups[0]["lr"]'  # the one that the study calls the rate
        self._helpers: dict[Callable[..., Any], None] = {}

    def call(self, function: Callable[..., Any], *arguments: object) -> str:
        """Of one of our functions, whose source is then among the definitions."""
        self._helpers[function] = None
        return f"{function.__name__}({', '.join(map(str, arguments))})"

    @property
    def has_helpers(self) -> bool:
        return bool(self._helpers)

    def definitions(self) -> list[str]:
        """The imports, and the source of each function that the lines so far have called."""
        imports = ["import math"] if self.changes.get("schedule") == "cosine" else []
        imports += ["import torch", "from torch import nn", ""]
        return [*imports, *map(inspect.getsource, self._helpers)]

    def layer_changes(self) -> Iterator[str]:
        user, settings = self.trainer.user, self.settings
        for change, arguments in user.layer_changes(settings):
            yield self._on_model(change, *arguments)
        if settings.dropout and not (structure := user.structure(settings)).dropouts:
            yield self._on_model(plain.add_dropout, structure.entries, settings.dropout)

    def setup(self) -> Iterator[str]:
        """The variables that the lines in the training loop use."""
        optimizer = self.trainer.user.optimizer(self.built, self.settings)
        trained = optimised(self.built, optimizer)
        decayed = [name for name in penalties.decayed_parameters(self.built) if name in trained]
        if "weight_decay" in self.changes:
            yield f"{self._owner}decayed = {self._parameters(decayed)}"
        if "anchor_decay" in self.changes:
            loaded = self.trainer.user.factory.loaded
            pretrained = [name for name in decayed if name.rpartition(".")[0] in loaded]
            yield f"pretrained = {self._parameters(pretrained)}"
            yield f"{self._owner}anchors = {{w: w.detach().clone() for w in pretrained}}"
        if self.settings.average:
            average = f"torch.optim.swa_utils.AveragedModel({self.model}, use_buffers=True)"
            yield f"{self._owner}average = {average}"

    def cosine_schedule(self, steps: int | str, factor: float = 1) -> Iterator[str]:
        """Its peak is `factor` times the optimiser's rate."""
        peak = "" if factor == 1 else f"{factor:.3g} * "
        shape = f"min(t / {WARM_UP_SHARE}, 1) * (1 + math.cos(math.pi * t)) / 2"
        yield f"rate = lambda t: {peak}{shape}"
        scheduler = "torch.optim.lr_scheduler.LambdaLR"
        yield f"schedule = {scheduler}({self.optimizer}, lambda step: rate((step + 0.5) / {steps}))"

    @property
    def rate_factor(self) -> float:
        """On the rates of the user's own schedule. It holds only inside the optimiser's step."""
        if "learning_rate" not in self.changes or not self.settings.follows_users_schedule:
            return 1
        return float(f"{self.settings.learning_rate / self.trainer.baseline.learning_rate:.3g}")

    def scaled_rates(self) -> str:
        return self.call(plain.scale_rates, self.optimizer, self.rate_factor)

    def augmentation(self, inputs: str) -> Iterator[str]:
        """`inputs` is the expression for the model's real-valued input."""
        user, settings, features = self.trainer.user, self.settings, self.trainer.features
        if features and features.image and (settings.shift or settings.flip or settings.erase):
            is_flat = user.read(self.built, user.probe_rows).input_tensors[features.place].ndim != 4
            images = f"{inputs}.reshape{(-1, *features.image)}" if is_flat else inputs
            if settings.shift:
                images = self.call(plain.shift, images, settings.shift)
            if settings.flip:
                images = self.call(plain.flip, images)
            if settings.erase:
                images = self.call(plain.erase, images, settings.erase)
            yield f"{inputs} = {images}" + (f".reshape({inputs}.shape)" if is_flat else "")
        if settings.noise:
            yield f"{inputs} = {inputs} + {settings.noise} * torch.randn_like({inputs})"
        if alpha := settings.mixup:
            yield f"share = torch.distributions.Beta({alpha}, {alpha}).sample().item()  # mixup"
            yield f"{inputs} = (1 - share) * {inputs} + share * {inputs}.roll(1, 0)"

    def loss_changes(self, value: str, function: str, logits: str = "output") -> Iterator[str]:
        """To follow `value = function(output, target)`."""
        if "mixup" in self.changes:
            yield f"{value} = (1 - share) * {value} + share * {function}(output, target.roll(1, 0))"
        if share := self.changes.get("smoothing"):
            uniform = f"{logits}.log_softmax(1).mean()"
            yield f"{value} = {1 - share:g} * {value} - {share} * {uniform}  # label smoothing"

    def before_update(self) -> Iterator[str]:
        if "clip" in self.changes:
            yield f"torch.nn.utils.clip_grad_norm_({self.model}.parameters(), {self.settings.clip})"
        if decay := self._strength("weight_decay"):
            yield f"for weight in {self._owner}decayed:  # decoupled decay, as in AdamW"
            yield f"    weight.data *= 1 - {self.rate} * {decay:g}"
        if decay := self._strength("anchor_decay"):
            yield f"for weight, anchor in {self._owner}anchors.items():"
            yield f"    weight.data.lerp_(anchor, {self.rate} * {decay:g})"

    def after_update(self) -> Iterator[str]:
        if l1 := self._strength("l1"):
            self._helpers[penalties.decayed_parameters] = None
            yield self.call(penalties.proximal_l1, self.model, self.optimizer, f"{l1:g}")
        if "clear_gradients" in self.changes:
            yield f"{self.model}.zero_grad()"

    def add_to_average(self) -> str:
        return f"{self._owner}average.update_parameters({self.model})"

    def load_average(self) -> str:
        return f"{self.model}.load_state_dict({self._owner}average.module.state_dict())"

    def calibration(self, inverse_temperature: float) -> str:
        head = self.trainer.user.structure(self.settings).head
        return self._on_model(plain.scale_logits, head, inverse_temperature)

    def _strength(self, name: str) -> float:
        """Of a penalty that is multiplied by the optimiser's rate, as that is between steps."""
        return self.changes.get(name, 0) * self.rate_factor

    def _on_model(self, function: Callable[..., Any], *arguments: object) -> str:
        return self.call(function, self.model, *(repr(self._renamed(each)) for each in arguments))

    def _renamed(self, value: object) -> object:
        if isinstance(value, list):
            return [self._renamed(each) for each in value]
        return self._rename(value) if isinstance(value, str) else value

    def _parameters(self, names: list[str]) -> str:
        if names == [name for name, weight in self.built.named_parameters() if weight.ndim > 1]:
            return f"[weight for weight in {self.model}.parameters() if weight.ndim > 1]"
        return f"[{self.model}.get_parameter(name) for name in {self._renamed(names)}]"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def wrapped(line: str) -> str:
    """A long list of layers or rows, broken after its commas."""
    if len(line) <= _WIDTH or not line.endswith(("])", "]", "}")):
        return line
    code = line.lstrip()
    indent = line.removesuffix(code)
    unbreakable = code.replace(" ", "\0").replace(",\0", ", ")
    return textwrap.fill(
        unbreakable,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}    ",
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")
