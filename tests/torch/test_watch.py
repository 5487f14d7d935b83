import copy
import io
import json
import math
import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from networks import LABELS, PIXELS, TOKENS, Wired, X, Y, adapted, lstm, mlp, transformer
from torch import nn
from torch.utils.checkpoint import checkpoint

from fitdoctor import InputError, load
from fitdoctor.core.traces import MOST_POINTS, Trace
from fitdoctor.torch import TrainingWarning, gradient_hooks, watch
from fitdoctor.torch.readout import Readout
from fitdoctor.torch.recording import MOST_SAMPLES

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(autouse=True)
def said():
    """The texts of the warnings so far."""
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(w.message) for w in caught if w.category is TrainingWarning]


def train(model, optimizer, watcher, steps, x=X, y=Y, loss=F.cross_entropy, meddle=None):
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        if meddle:
            meddle(step)
        optimizer.step()
        if watcher:
            watcher.log(train_loss=value)


def watched(model, steps=70, optimizer=None, **how):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 3e-3)
    with watch(model, optimizer) as watcher:
        train(model, optimizer, watcher, steps, **how)
    return watcher.report()


def codes(report):
    json.loads(report.to_json(), parse_constant=pytest.fail)
    return {f.code: f.evidence["layer"] for f in report.findings if "layer" in f.evidence}


HEALTHY = {
    "plain": lambda: watched(mlp(), 200),
    "zero adapter": lambda: watched(adapted()),
    "bias before BatchNorm": lambda: watched(mlp(4, lambda: nn.BatchNorm1d(64))),
    "lazy": lambda: watched(nn.Sequential(nn.LazyLinear(32), nn.ReLU(), nn.LazyLinear(10))),
    "transformer": lambda: watched(transformer(), 17, x=TOKENS[:16], y=Y[:16]),
    "sparse embedding": lambda: watched(
        model := lstm(sparse=True), 17, torch.optim.SGD(model.parameters(), 0.1), x=TOKENS
    ),
    "large targets": lambda: watched(mlp(4, outputs=1), y=1e5 * X[:, 20:21], loss=F.mse_loss),
    "loss times 1000": lambda: watched(mlp(5), loss=lambda o, y: 1000 * F.cross_entropy(o, y)),
    "converged": lambda: (watched(model := mlp(), 300), watched(model))[1],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_raise_no_alarm(name, said):
    report = HEALTHY[name]()
    assert (codes(report), said(), report.verdict) == ({}, [], "unknown")
    assert all(report.evidence.flow.gradients[-1])


@pytest.mark.parametrize(
    "make, code",
    [
        (lambda: mlp(20, nn.Sigmoid), "vanishing-gradients"),
        (lambda: mlp(6, nn.Sigmoid), "vanishing-gradients"),
        (lambda: mlp(8, nn.Tanh, std=0.01, bias=False), "vanishing-gradients"),
        (lambda: mlp(10, std=1.0), "exploding-gradients"),
        (lambda: mlp(30, nn.Tanh, std=1.0), "exploding-gradients"),
    ],
)
def test_gradient_trouble_is_warned_of_once(make, code, said):
    model = make()
    optimizer = torch.optim.SGD(model.parameters(), 1e-2 if "vanishing" in code else 1e-12)
    report = watched(model, 70, optimizer)
    [warning] = said()
    assert report.verdict == "unstable"
    assert code in warning and repr(codes(report)[code]) in warning


def test_dead_and_detached_layers():
    model = mlp(3)
    nn.init.constant_(model[2].bias, -10)
    assert codes(watched(model)) == {"dead-units": "2"}
    model = Wired(lambda m, x: m.a(x) + m.b(x).detach(), a=mlp(), b=mlp(1))
    assert codes(watched(model)) == {"detached": "b.2"}


@pytest.fixture(params=["at once", "late, as from a GPU"])
def readout(request, monkeypatch):
    if request.param != "at once":
        norm = gradient_hooks.norm
        monkeypatch.setattr(gradient_hooks, "norm", lambda tensor: torch.as_tensor(norm(tensor)))
        monkeypatch.setattr(Readout, "is_on_cpu", staticmethod(lambda tensor: False))


def test_a_nan_between_samples_is_traced_to_its_layer(said):
    model = mlp(3)
    report = watched(model, 40, meddle=lambda n: n == 30 and model[4].bias.grad.fill_(math.nan))
    assert report.verdict == "unstable" and len(said()) == 1
    assert "At step 31" in said()[0] and "diverged" in codes(report)


def test_a_nan_loss_is_warned_of_once(said, readout):
    factors = iter([1] * 30 + [math.nan] * 200)
    report = watched(mlp(), 100, loss=lambda o, y: next(factors) * F.cross_entropy(o, y))
    assert report.verdict == "unstable" and "At step 31" in said()[0]
    assert len(set(said())) == len(said()) <= 2  # the loss, and then the layer


@pytest.mark.parametrize("clipped", [False, True])
def test_a_spike_between_samples_is_seen_through_clipping(clipped, said, readout):
    model, factors = mlp(), iter([1] * 29 + [1000] + [1] * 40)

    def loss(output, y):
        output.register_hook(lambda gradient: gradient * next(factors))
        return F.cross_entropy(output, y)

    clip = (lambda _: nn.utils.clip_grad_norm_(model.parameters(), 1)) if clipped else None
    report = watched(model, loss=loss, meddle=clip)
    [finding] = report.findings
    assert (finding.code, finding.evidence["step"]) == ("exploding-gradients", 30)
    assert len(said()) == 1 and report.verdict != "unstable"


def test_overfitting_is_warned_of_once_while_it_happens(said):
    model, labels = mlp(), LABELS[:200].where(torch.rand(200) > 0.3, torch.randint(10, (200,)))
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-2), []
    with watch(model, optimizer) as watcher:
        for epoch in range(30):
            train(model, optimizer, watcher, 5, PIXELS[:200], labels)
            losses.append(F.cross_entropy(model(PIXELS[200:]), LABELS[200:]).item())
            watcher.log(val_loss=losses[-1])
            assert epoch < 20 or len(said()) == 1
            assert not watcher.should_stop
    report = watcher.report()
    assert report.verdict == "overfit" and "overfit" in said()[0]
    assert report.history.best_value == min(losses)
    assert report.history.best_step == 5 * (1 + losses.index(min(losses)))
    assert "as the loop logged it" in report.evidence.run.notes[0]


@pytest.mark.parametrize(
    "case, verdict", [("wide", "overfit"), ("two rows", "overfit"), ("straight line", "good")]
)
def test_the_textbooks_examples(case, verdict):
    t = torch.randn(200, 1)
    x, y = torch.cat([t, t**2, t**3], 1), 5 + 1.2 * t - 3.4 * t**2 + 5.6 * t**3
    x, rows = (t, 100) if case == "straight line" else (x, 2)
    if case == "wide":
        x, rows = torch.randn(200, 200), 20
        y = 0.05 + 0.01 * x.sum(1, keepdim=True)
    model = nn.Linear(x.shape[1], 1)
    nn.init.normal_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with watch(model, optimizer) as watcher:
        for _ in range(100):
            train(model, optimizer, None, 5, x[:rows], y[:rows], F.mse_loss)
            losses = [
                F.mse_loss(model(x[part]), y[part]) for part in (slice(rows), slice(100, 200))
            ]
            watcher.log(train_loss=losses[0], val_loss=losses[1])
    assert watcher.report().verdict == verdict


@pytest.mark.parametrize("per_batch", [True, False])
def test_an_epochs_schedule_that_is_stepped_every_batch(per_batch, said, readout):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.1)
    with watch(model, optimizer) as watcher:
        for _ in range(12):
            for batch in range(10):
                train(model, optimizer, watcher, 1)
                if per_batch or batch == 9:
                    schedule.step()
            watcher.log(val_loss=F.cross_entropy(model(PIXELS[64:200]), LABELS[64:200]))
    report = watcher.report()
    assert ("rate-collapsed" in [finding.code for finding in report.findings]) == per_batch
    assert (report.verdict == "broken") == per_batch


def test_readings_match_plain_autograd_under_accumulation(readout, said):
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer, expected = torch.optim.SGD(model.parameters(), 0.1), []

    def flat(layer, part):
        return torch.cat([getattr(w, part).flatten() for w in layer.parameters()]).norm().item()

    with watch(model, optimizer) as watcher:
        for _ in range(4):
            optimizer.zero_grad()
            for x, y in zip(X.chunk(32), Y.chunk(32), strict=True):
                (loss := F.cross_entropy(model(x), y) / 32).backward()
                watcher.log(train_loss=loss)
            expected.append([(flat(x, "grad"), flat(x, "data")) for x in model[::2]])
            optimizer.step()
    flow = watcher.report().evidence.flow
    assert (flow.layers, flow.steps, said()) == (["0", "2"], [1, 4], [])
    assert flow.gradients[1] == pytest.approx([g for g, _ in expected[3]], rel=1e-4)
    assert flow.updates[1] == pytest.approx([0.1 * g / w for g, w in expected[3]], rel=0.05)


def in_half(fused, steps=70, device="cpu", half=True, scale=2.0**16, spoil=lambda step: 1):
    torch.manual_seed(0)
    model, x, y = mlp().to(device), X.to(device), Y.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=fused)
    scaler = torch.amp.GradScaler(device, scale, enabled=half)
    with watch(model, optimizer) as watcher:
        for step in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16, enabled=half):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss * spoil(step)).backward()
            scaler.step(optimizer)
            scaler.update()
            watcher.log(train_loss=loss)
    return watcher.report()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("fused", [False, True])
class TestMixedPrecision:
    def test_gradients_carry_no_loss_scale(self, fused, device):
        full, half = (in_half(fused, 16, device, half).evidence.flow for half in (False, True))
        assert half.steps == full.steps == [1, 4, 16]
        assert half.gradients[2] == pytest.approx(full.gradients[2], rel=0.02)

    def test_routine_overflows_raise_no_alarm(self, fused, device, said):
        def now_and_then(step):
            return math.inf if step % 20 == 19 else 1

        report = in_half(fused, 70, device, scale=2.0**32, spoil=now_and_then)
        assert (codes(report), said()) == ({}, [])
        assert all(0 < size < 10 for sizes in report.evidence.flow.gradients for size in sizes)

    def test_a_collapsing_scale_does(self, fused, device, said):
        report = in_half(fused, 50, device, spoil=lambda step: math.inf if step > 10 else 1)
        assert (report.verdict, list(codes(report))) == ("unstable", ["skipped-steps"])
        assert len(said()) == 1


@needs_cuda
def test_cuda_steps_do_not_wait_for_the_gpu():
    model, x, y = mlp().cuda(), X.cuda(), Y.cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with watch(model, optimizer) as watcher:
        torch.cuda.set_sync_debug_mode("error")
        try:
            train(model, optimizer, watcher, 40, x, y)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert watcher.report().evidence.flow.steps == [1, 4, 16]


def test_two_networks_that_throw_gradients_away(said):
    maker, judge = mlp(1, outputs=64), mlp(1)
    optimizers = [torch.optim.Adam(network.parameters()) for network in (maker, judge)]
    with watch(judge, optimizers[1]) as watcher:
        for _ in range(70):
            for optimizer in optimizers:
                judge.zero_grad()
                train(nn.Sequential(maker, judge), optimizer, watcher, 1)
    assert (codes(watcher.report()), said()) == ({}, [])


def test_gradients_made_inside_the_step():
    model = mlp()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5)

    def closure():
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(X), Y)).backward()
        return loss

    with watch(model, optimizer) as watcher:
        for _ in range(4):
            watcher.log(train_loss=optimizer.step(closure))
    report = watcher.report()
    assert report.evidence.flow.steps == [1, 4] and not codes(report)


def test_unreadable_gradients_are_not_measured():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with watch(model, optimizer) as watcher:
        train(model, optimizer, watcher, 70, meddle=lambda _: model.zero_grad())
    evidence = watcher.report().evidence
    assert evidence.flow is None and not codes(watcher.report())
    assert any("not measured" in note for note in evidence.run.notes)


def test_watching_changes_nothing():
    def run(watching):
        torch.manual_seed(1)
        parts = nn.BatchNorm1d(64), nn.Dropout(), nn.BatchNorm1d(64).eval(), nn.ReLU(inplace=True)
        model = nn.Sequential(nn.Linear(64, 64), *parts, mlp())
        optimizer = torch.optim.AdamW(model.parameters())
        watcher = watch(model, optimizer) if watching else None
        for _ in range(20):
            rows = torch.randperm(64)[:32]
            train(model, optimizer, watcher, 1, X[rows], Y[rows])
        if watcher:
            watcher.close()
            assert not optimizer._optimizer_step_pre_hooks | optimizer._optimizer_step_post_hooks
            assert not any(w._post_accumulate_grad_hooks for w in model.parameters())
        return model.state_dict(), torch.get_rng_state(), [m.training for m in model.modules()]

    torch.testing.assert_close(run(True), run(False), rtol=0, atol=0)


def test_a_watched_model_saves_and_copies_without_a_trace():
    model, file = mlp(), io.BytesIO()
    optimizer = torch.optim.Adam(model.parameters())
    with watch(model, optimizer) as watcher:
        train(model, optimizer, watcher, 1)
        torch.save((model, optimizer), file)
        train(*copy.deepcopy((model, optimizer)), None, 5)
    assert b"fitdoctor" not in file.getvalue()
    assert watcher.report().evidence.flow.steps == [1]


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_gives_one_record_a_step(reentrant):
    def flow(run):
        torch.manual_seed(0)
        return watched(Wired(run, a=nn.Linear(64, 64), b=mlp()), 16).evidence.flow

    plain = flow(lambda m, x: m.b(m.a(x)))
    assert flow(lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=reentrant)) == plain


@pytest.mark.parametrize("compiled_first", [True, False])
def test_compiling_before_or_after(compiled_first):
    torch.compiler.reset()
    graphs, model = [], mlp()
    fast = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(fast, optimizer, None, int(compiled_first))
    with watch(fast, optimizer) as watcher:
        train(fast, optimizer, watcher, 16)
    flow = watcher.report().evidence.flow
    assert (len(graphs), flow.layers, flow.steps) == (1, ["0", "2", "4"], [1, 4, 16])


def test_a_compiled_optimiser_is_not_compiled_again_and_again():
    def graphs(watching):
        torch.compiler.reset()
        seen, model = [], mlp()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = torch.compile(lambda: optimizer.step(), backend=lambda g, _: seen.append(g) or g)
        watcher = watching and watch(model, optimizer)
        for _ in range(16):
            optimizer.zero_grad()
            F.cross_entropy(model(X), Y).backward()
            step()
        assert not watcher or watcher.report().evidence.flow.steps == [1, 4, 16]
        return len(seen)

    assert graphs(True) == graphs(False)


@pytest.mark.parametrize("way_out", ["patience", "the last epoch", KeyboardInterrupt])
def test_the_best_weights_come_back_on_every_way_out(way_out):
    model = nn.Sequential(nn.BatchNorm1d(64), mlp())
    optimizer, states = torch.optim.Adam(model.parameters()), []
    losses = [math.nan, 0.9, math.nan, 0.5, 0.6, 0.7] + [0.8] * 9 * (way_out == "patience")
    try:
        with watch(model, optimizer, patience=3) as watcher:
            for loss in losses:
                train(model, optimizer, watcher, 2)
                states.append(copy.deepcopy(model.state_dict()))
                watcher.log(val_loss=loss)
                if watcher.should_stop:
                    break
            if way_out is KeyboardInterrupt:
                raise way_out
    except KeyboardInterrupt:
        assert way_out is KeyboardInterrupt
    assert len(states) == (7 if way_out == "patience" else 6)
    torch.testing.assert_close(model.state_dict(), states[3], rtol=0, atol=0)
    assert watcher.report().history.best_step == 8


def test_a_resumed_run_stops_where_an_unbroken_one_would():
    model, file = mlp(), io.BytesIO()
    optimizer = torch.optim.Adam(model.parameters())
    for losses in [0.9, 0.5, 0.6], [0.7, 0.8]:
        with watch(model, optimizer, patience=3) as watcher:
            if file.tell():
                watcher.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
            for loss in losses:
                assert not watcher.should_stop
                train(model, optimizer, watcher, 1)
                watcher.log(val_loss=loss)
            torch.save(watcher.state_dict(), file)
    assert watcher.should_stop and watcher.report().history.steps == [1, 2, 3, 4, 5]


def test_losses_alone_count_as_epochs(tmp_path):
    with watch(mlp(), None, out=tmp_path / "report") as watcher:
        for epoch in range(1, 31):
            watcher.log(train_loss=1 / epoch, val_loss=1 + (epoch - 10) ** 2 / 400)
    report = load(tmp_path / "report")
    assert (report.verdict, report.history.best_step) == ("overfit", 10)


def test_a_long_curve_is_bounded_and_keeps_what_matters():
    trace = Trace()
    for step in range(1, 100_001):
        trace.add(step, 0.5 if step == 54_321 else math.nan if step == 777 else float(step))
    curve = trace.curve(exact_ends=True)
    assert MOST_POINTS // 2 < len(curve) <= MOST_POINTS + 2
    assert (curve.steps[1:] >= curve.steps[:-1]).all() and sum(trace.counts) == 100_000
    assert dict(zip(curve.steps, curve.values, strict=True))[54_321] == 0.5
    assert (curve.values[0], curve.values[-1]) == (1, 100_000)
    assert sum(map(math.isnan, curve.values)) == 1


def test_a_long_flow_is_bounded_and_keeps_its_ends(monkeypatch):
    monkeypatch.setattr(gradient_hooks, "SAMPLE_EVERY", 1)
    steps = watched(mlp(0), 602).evidence.flow.steps
    assert MOST_SAMPLES // 2 <= len(steps) <= MOST_SAMPLES and (steps[0], steps[-1]) == (1, 602)


def test_bad_input_names_its_cause():
    model = mlp()
    with pytest.raises(InputError, match="optimiser second"):
        watch(model, nn.MSELoss())
    with pytest.raises(InputError, match="patience"):
        watch(model, None, patience=0)
    with pytest.raises(InputError, match="train_loss must be one number"):
        watch(model, None).log(train_loss=torch.ones(3))


def test_the_import_is_light():
    code = "import sys, fitdoctor.torch.watching; print(*{'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
