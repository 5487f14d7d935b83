import contextlib
import io
import subprocess
import sys
from math import inf, nan

import pytest
import torch
from torch import nn

from fitdoctor import InputError
from fitdoctor.torch import EarlyStopping

BEST_AT_7 = [9, 8, 7, 6, 5, 4, 3, 4, 5, 6, 7, 8, 9, 10]
X = torch.linspace(-1, 1, 24).view(8, 3)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))


def epoch(model):
    """Moves weights and buffers, and returns what the model then predicts."""
    optimizer = torch.optim.SGD(model.train().parameters(), 0.01)
    model(X.to(model[0].weight.device)).square().mean().backward()
    optimizer.step()
    return predictions(model)


def predictions(model):
    return model.eval()(X.to(model[0].weight.device)).tolist()


@pytest.mark.parametrize(
    ("end", "epochs"), [("patience", 12), ("cap", 10), (KeyboardInterrupt, 9), (TimeoutError, 9)]
)
def test_the_best_weights_and_buffers_come_back_on_every_way_out(end, epochs):
    model, seen = network(), []
    fails = not isinstance(end, str)
    with (
        pytest.raises(end) if fails else contextlib.nullcontext(),
        EarlyStopping(model, patience=5) as stopping,
    ):
        for loss in BEST_AT_7[: 10 if end == "cap" else None]:
            seen.append(epoch(model))
            if fails and len(seen) == 9:
                raise end
            if stopping.step(torch.tensor(float(loss), requires_grad=True)):
                break
    assert (len(seen), stopping.best_step, stopping.best_value) == (epochs, 7, 3)
    assert predictions(model) == seen[6] != seen[-1]


def test_ctrl_c_while_copying_keeps_score_and_weights_together():
    model = network()

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), EarlyStopping(model) as stopping:
        first = epoch(model)
        stopping.step(2)
        epoch(model)
        model.register_state_dict_post_hook(interrupt)
        stopping.step(1)
    assert stopping.best_value == 2 and predictions(model) == first


@pytest.mark.parametrize("losses", [[nan, 0.9, 0.5], [0.9, nan, 0.5], [-inf, inf, 0.5]])
def test_nan_is_never_best_and_blocks_nothing(losses):
    stopping = EarlyStopping(network(), 3)
    assert not any(map(stopping.step, losses))
    assert (stopping.best_step, stopping.best_value) == (3, 0.5)


def test_a_run_with_no_finite_score_is_called_diverged():
    with pytest.warns(UserWarning, match="diverged"), EarlyStopping(network(), 3) as stopping:
        assert [stopping.step(nan) for _ in range(3)] == [False, False, True]
    assert stopping.best_step is None and stopping.best_value is None


@pytest.mark.parametrize(
    ("monitor", "mode", "best"),
    [
        ("eval_a_loss", None, 1),
        ("rmse", None, 1),
        ("dice_loss", None, 1),
        ("auc", None, 3),
        ("Accuracy/val", None, 3),
        ("my_score", "max", 3),
        ("auc", "min", 1),
    ],
)
def test_direction(monitor, mode, best):
    stopping = EarlyStopping(network(), monitor=monitor, mode=mode)
    for value in (2, 1, 3, 2):
        stopping.step(value)
    assert stopping.best_value == best


@pytest.mark.parametrize("monitor", ["my_score", "neg_log_loss", "1-accuracy", "glossiness"])
def test_a_direction_is_never_guessed(monitor):
    with pytest.raises(InputError, match='mode="min" or mode="max"'):
        EarlyStopping(network(), monitor=monitor)


@pytest.mark.parametrize("wrong", [{"patience": 0}, {"min_delta": -1}, {"mode": "auto"}])
def test_bad_settings_are_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        EarlyStopping(network(), **wrong)


def test_a_gain_must_exceed_min_delta():
    stopping = EarlyStopping(network(), 2, monitor="auc", min_delta=0.1)
    assert [stopping.step(auc) for auc in (0.5, 0.7, 0.75, 0.79)] == [False, False, False, True]


def test_a_resumed_run_stops_at_the_same_step_with_the_same_weights():
    model, file, seen = network(), io.BytesIO(), []
    stopping = EarlyStopping(model, 5)
    for loss in BEST_AT_7[:9]:
        seen.append(epoch(model))
        stopping.step(loss)
    torch.save(stopping.state_dict(), file)
    file.seek(0)
    state = torch.load(file, weights_only=True)
    with EarlyStopping(network(), 5) as resumed:
        resumed.load_state_dict(state)
        assert [resumed.step(loss) for loss in BEST_AT_7[9:12]] == [False, False, True]
    assert predictions(resumed.model) == seen[6]
    with pytest.raises(InputError, match="saved with mode"):
        EarlyStopping(model, monitor="auc").load_state_dict(state)


RANK = """
import sys, torch
from fitdoctor.torch import Dropout, EarlyStopping, decay_groups
assert not {"numba", "pandas"} & set(sys.modules)
rank, file = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
stopping = EarlyStopping(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), 2)
for loss in [[5, 6, 7, 8, 9, 9], [9, 4, float("nan"), 3, 2, 1]][rank]:
    if stopping.step(loss):
        break
print(stopping.steps, stopping.best_step, stopping.best_value)
torch.distributed.destroy_process_group()
"""


def test_ranks_stop_together_and_load_no_table_libraries(tmp_path):
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "meet"] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        said = [rank.communicate(timeout=120)[0].splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert said == ["4 2 5.0"] * 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_weights_are_kept_off_the_gpu_and_come_back():
    model = network().cuda()
    with EarlyStopping(model) as stopping:
        first = epoch(model)
        stopping.step(torch.tensor(1.0, device="cuda"))
        epoch(model)
    assert all(value.is_cpu for value in stopping.state_dict()["best_weights"].values())
    assert predictions(model) == first
