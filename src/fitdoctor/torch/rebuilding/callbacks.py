"""The changes to a training loop as a callback, where a framework's trainer owns that loop."""

from collections.abc import Iterator
from typing import NamedTuple

from fitdoctor.backends.torch.remedy_code import RemedyCode, indented


class _Framework(NamedTuple):
    imported: str  # gives the base class the name Callback
    start: str  # the signatures of its methods
    after_update: str
    epoch_end: str
    steps: str  # the updates so far, at the end of an epoch
    connect: tuple[str, ...] = ()  # where the trainer does not call `after_update` itself


_FRAMEWORKS = {
    "lightning": _Framework(
        "from lightning.pytorch import Callback  # or from pytorch_lightning",
        "on_train_start(self, trainer, _)",
        "after_update(self, optimizer, *_)",
        "on_train_epoch_end(self, trainer, _)",
        "trainer.global_step",
        ("trainer.optimizers[0].register_step_post_hook(self.after_update)",),
    ),
    "transformers": _Framework(
        "from transformers import TrainerCallback as Callback",
        "on_train_begin(self, *_, **__)",
        "on_optimizer_step(self, *_, optimizer, **__)",
        "on_epoch_end(self, args, state, control, **_)",
        "state.global_step",
    ),
}


def callback_lines(framework: str, code: RemedyCode, steps: int) -> Iterator[str]:
    """For a run of so many updates. There are none if the loop is to stay as it is."""
    names = _FRAMEWORKS[framework]
    update = [*code.before_update(), *code.after_update()]
    methods = {
        names.start: [*code.setup(), *(names.connect if update else ())],
        names.after_update: update,
    }
    if share := code.settings.average:
        is_late = f"if {names.steps} > {round((1 - share) * steps)}:"
        methods[names.epoch_end] = [is_late, f"    {code.add_to_average()}"]
        methods["on_train_end(self, *_, **__)"] = [code.load_average()]
    if any(methods.values()):
        yield names.imported
        yield "class Remedies(Callback):"
    for signature, body in methods.items():
        if body:
            yield from indented([f"def {signature}:", *indented(body)])
