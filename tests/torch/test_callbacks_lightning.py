import copy
import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from networks import X, Y, mlp
from torch.utils.data import DataLoader, TensorDataset

from fitdoctor import InputError, load
from fitdoctor.torch import TrainingWarning

lightning = pytest.importorskip("lightning.pytorch")
from fitdoctor.torch.lightning import WatchCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore", "error::fitdoctor.torch.TrainingWarning")


class Digits(lightning.LightningModule):
    def __init__(self, losses=(1.0,), factors=None, fused=False, name="val_loss"):
        super().__init__()
        torch.manual_seed(0)
        self.network, self.states = mlp(), {}
        self.losses, self.factors, self.fused, self.name = losses, factors or {}, fused, name

    def training_step(self, batch, _):
        if (factor := self.factors.get(self.global_step + 1, 1)) is KeyboardInterrupt:
            raise factor
        return factor * F.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, *_):
        self.states[self.current_epoch] = copy.deepcopy(self.state_dict())
        loss = self.losses[min(self.current_epoch, len(self.losses) - 1)]
        self.log(self.name, 0.0 if self.trainer.sanity_checking else loss)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), fused=self.fused)


def fit(module, callback, batch_size=32, resume=None, max_epochs=8, others=(), **options):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    options |= dict.fromkeys(quiet, False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=max_epochs, callbacks=[callback, *others], **options
    )
    data = TensorDataset(X, Y)
    trainer.fit(module, DataLoader(data, batch_size), DataLoader(data, 64), ckpt_path=resume)
    return trainer


def reported(module, **options):
    fit(module, callback := WatchCallback(), **options)
    return callback.report()


def test_accumulation_and_precision_change_no_reading():
    class Half(lightning.plugins.MixedPrecision):
        def __init__(self):
            super().__init__("16-mixed", "cpu", torch.amp.GradScaler("cpu"))

    plain = reported(Digits()).evidence
    assert plain.flow.steps == [1, 4, 16] and plain.history.steps == list(range(2, 17, 2))
    for report in (
        reported(Digits(), batch_size=8, accumulate_grad_batches=4),
        reported(Digits(), plugins=[Half()]),
        reported(Digits(fused=True), plugins=[Half()]),
    ):
        assert report.evidence.flow.gradients[2] == pytest.approx(plain.flow.gradients[2], rel=0.02)
        assert report.history.train == pytest.approx(plain.history.train, rel=0.02)
        assert report.verdict == plain.verdict


@pytest.mark.parametrize("factor, code", [(1000, "exploding-gradients"), (math.nan, "diverged")])
def test_trouble_is_seen_through_clipping(factor, code):
    with pytest.warns(TrainingWarning, match=f"step 10: {code}"):
        report = reported(Digits(factors={10: factor}), gradient_clip_val=0.5)
    assert report.findings[0].code == code


LOSSES = [0.9, 0.5, 0.51, 0.51, 0.51, 0.51]


@pytest.mark.parametrize("way_out, epochs", [("patience", 5), ("cap", 4), ("Ctrl-C", 3)])
def test_the_best_weights_come_back(way_out, epochs, tmp_path):
    module = Digits(LOSSES, {7: KeyboardInterrupt} if way_out == "Ctrl-C" else {})
    try:
        fit(module, WatchCallback(3, out=tmp_path), max_epochs=4 if way_out == "cap" else 20)
    except SystemExit:
        assert way_out == "Ctrl-C"
    assert len(module.states) == epochs and load(tmp_path).history.best_step == 4
    torch.testing.assert_close(module.state_dict(), module.states[1], rtol=0, atol=0)


@pytest.mark.parametrize("order", [1, -1])
def test_with_weight_averaging_the_scored_weights_come_back(order):
    if not hasattr(lightning.callbacks, "EMAWeightAveraging"):
        pytest.skip("needs a Lightning with EMAWeightAveraging")
    callbacks = [lightning.callbacks.EMAWeightAveraging(decay=0.9), WatchCallback(3)][::order]
    fit(module := Digits(LOSSES), callbacks[0], others=callbacks[1:])
    torch.testing.assert_close(module.state_dict(), module.states[1], rtol=0, atol=0)


def test_a_resumed_fit_keeps_its_patience(tmp_path):
    first, second, callback = Digits(LOSSES), Digits(LOSSES), WatchCallback(3)
    fit(first, WatchCallback(3), max_epochs=3).save_checkpoint(tmp_path / "last.ckpt")
    fit(second, callback, resume=tmp_path / "last.ckpt")
    assert callback.report().history.steps == [2, 4, 6, 8, 10]
    torch.testing.assert_close(second.state_dict(), first.states[1], rtol=0, atol=0)
    assert pickle.loads(pickle.dumps(callback)).patience == 3


def test_a_missing_loss_is_named():
    with pytest.raises(InputError, match="only: score"):
        fit(Digits(name="score"), WatchCallback(3))
    assert reported(Digits(name="val/loss")).evidence.run.series["validation"] == "val/loss"
    with pytest.raises(InputError, match="seen no training"):
        WatchCallback().report()
