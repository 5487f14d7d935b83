import io
import random
import warnings
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from observed import causes_in, classes, mlp, report_on, train
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, TensorDataset

from fitdoctor.torch import TrainingWarning, watch
from fitdoctor.torch.observing import fit, input_probes
from fitdoctor.torch.observing.observer import Observer
from fitdoctor.torch.readout import Readout


def state_after(script, context):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)  # noqa: NPY002
    with context:
        model = script()
    draws = torch.rand(1), random.random(), np.random.rand()  # noqa: NPY002
    return model.state_dict(), [w.grad for w in model.parameters()], draws


def assert_unchanged(script):
    bare = state_after(script, nullcontext())
    with warnings.catch_warnings(action="ignore", category=TrainingWarning):
        watched = state_after(script, watcher := watch())
    torch.testing.assert_close(watched, bare, rtol=0, atol=0)
    return watcher.report()


def noisy_model():
    return mlp(3, nn.BatchNorm1d(24), nn.Dropout(0.3))


def test_weights_gradients_and_random_state_are_the_same_bit_for_bit():
    def script():
        model = noisy_model()
        slow = torch.optim.SGD(model.parameters(), 1e-5)  # so that experiments run between fits
        return train(train(model, optimizer=slow, epochs=3), classes(seed=1), epochs=2)

    assert assert_unchanged(script).verdict in ("good", "improving")


def test_nothing_is_left_in_pytorch():
    def patched():
        return nn.Module.__call__, torch.autograd.backward, F.mse_loss, torch.optim.SGD.__init__

    before = patched()
    with pytest.raises(ZeroDivisionError), watch() as watcher:
        train(mlp(), epochs=2)
        mlp()(torch.zeros(1, 6)).sum().item() // 0
    assert patched() == before
    assert not torch.overrides._get_current_function_mode_stack()
    assert len(watcher.report().history.validation) == 2


def test_compiled_models_compile_once_and_are_observed():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    def script():
        torch.compiler.reset()
        train(torch.compile(model := mlp(), backend=backend, fullgraph=True), epochs=2, clear=None)
        graphs.append("end")
        return model

    assert causes_in(assert_unchanged(script)) == ["gradients-not-cleared"]
    assert len(graphs) == 2 * (graphs.index("end") + 1)


def test_a_compiled_step_with_its_loss():
    def script():
        torch.compiler.reset()
        model, (x, y) = mlp(), classes()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loss = torch.compile(lambda: F.cross_entropy(model(x), y), backend="eager", fullgraph=True)
        for _ in range(10):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        return model

    assert len(assert_unchanged(script).history.train) == 10


def test_mixed_precision_with_skipped_steps_and_loader_workers():
    def script():
        model, scaler = mlp(), torch.GradScaler("cpu", init_scale=2.0**20)
        optimizer, (x, y) = torch.optim.Adam(model.parameters(), 0.02), classes()
        for inputs, labels in DataLoader(TensorDataset(x, y), 12, shuffle=True, num_workers=1):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(inputs), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() < 2**20
        return model

    report = assert_unchanged(script)
    assert causes_in(report) == []
    assert max(report.history.train) < 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_can_be_saved_and_scripted_meanwhile():
    with watch():
        model = train(mlp(), epochs=1)
        torch.save([model, F.mse_loss], saved := io.BytesIO())
        scripted = torch.jit.script(nn.CrossEntropyLoss())
    assert b"fitdoctor" not in saved.getvalue()
    assert scripted(*classes()) == F.cross_entropy(*classes())


def test_a_failing_experiment_switches_only_its_check_off(monkeypatch):
    monkeypatch.setattr(input_probes, "row_mixing", None)
    report = assert_unchanged(lambda: train(mlp(), epochs=2, clear=None))
    assert causes_in(report) == ["gradients-not-cleared"]
    assert "rows of a batch (TypeError)" in report.evidence.run.notes[0]
    assert {c.code: c.outcome for c in report.evidence.checks}["rows-mixed"] == "not-checked"


def test_a_failing_observer_never_ends_the_training(monkeypatch):
    step = Observer.before_step

    def failing(observer, *args):
        assert observer.fits[0].steps < 20
        step(observer, *args)

    monkeypatch.setattr(Observer, "before_step", failing)
    report = assert_unchanged(lambda: train(noisy_model()))
    assert "stopped observing" in report.evidence.run.notes[0]


def test_a_fault_is_told_in_the_first_steps():
    with pytest.warns(TrainingWarning, match="At step 9: gradients-not-cleared"), watch():
        train(mlp(), clear=None, epochs=1)


class Launches(TorchDispatchMode):
    """On a GPU, each operation that computes is a launch, and each number that is read a wait."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            self.counts["waits"] += 1
        elif not operation.is_view:
            self.counts["launches"] += 1
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("finds_it", [True, False])
def test_an_ordinary_step_adds_few_launches_and_no_wait(finds_it, monkeypatch):
    monkeypatch.setattr(Readout, "is_on_cpu", staticmethod(lambda tensor: False))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(fit, "_MOST_STEPS", 20)

    def count(is_watched):
        model, (x, y) = mlp(), classes(32)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        launches = Launches()
        watcher = is_watched and (watch() if finds_it else watch(model, optimizer))
        with watcher or nullcontext():
            for number in range(60):
                with launches if number == 40 else nullcontext():
                    optimizer.zero_grad()
                    (loss := F.cross_entropy(model(x), y)).backward()
                    optimizer.step()
                    if is_watched and not finds_it:
                        watcher.log(train_loss=loss)
        return launches.counts

    bare, watched = count(False), count(True)
    assert 0 < watched["launches"] - bare["launches"] <= 2
    assert watched["waits"] == bare["waits"]


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(fit, "_MOST_BYTES", 20_000)
    monkeypatch.setattr(fit, "_SAMPLE_EVERY", 2)
    with watch() as watcher:
        train(mlp(), epochs=8)
        [recorded] = watcher._session.observer.fits
    assert len(recorded.samples) < 20
    assert len(recorded.late_samples) == 16


def test_a_backward_pass_after_training_is_no_step():
    def script():
        model, x = train(mlp(), epochs=2), torch.ones(1, 6, requires_grad=True)
        for _ in range(3):
            (100 * model(x).square().sum()).backward()

    assert len(report_on(script).history.train) == 24
