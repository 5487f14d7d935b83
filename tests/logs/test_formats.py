import csv
import gzip
import json
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from logs.one_run import FILES, ROWS, check, lines, table, trainer_state, write

from fitdoctor import InputError, diagnose_logs

scratch = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=120)


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_write_a_run_gives_that_run(tmp_path, name):
    content, best_step = FILES[name]
    check(write(tmp_path, name, content), best_step)
    check(tmp_path, best_step)


@pytest.mark.parametrize(
    "score", ["Accuracy: 9000/10000 (90%)", "acc1: 90.0", "accs: 0.9", "accuracies: 0.9"]
)
def test_spellings_of_accuracy(tmp_path, score):
    log = lines("Epoch {e} Train loss: {t}\nVal set: Average loss: {v}, " + score)
    (report,) = diagnose_logs(write(tmp_path, "train.log", log))
    assert report.history.mistakes == pytest.approx([0.1] * 12)


def test_gzip_and_excel(tmp_path):
    import pandas as pd

    check(write(tmp_path, "log.csv.gz", gzip.compress(table().encode())))
    pd.read_csv(tmp_path / "log.csv.gz").to_excel(tmp_path / "log.xlsx", index=False)
    check(tmp_path / "log.xlsx")


@pytest.mark.parametrize(
    "name", ["plain.csv", "wandb.csv", "wandb-history.jsonl", "trainer_state.json", "keras2.log"]
)
def test_a_cut_off_end_is_no_error_and_no_false_best(tmp_path, name):
    content, best_step = FILES[name]
    for cut in range(1, 70):
        (report,) = diagnose_logs(write(tmp_path, name, content[:-cut]))
        assert report.history.best_step == best_step, content[:-cut][-40:]


def events(folder, scalars, tensors=False):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder))
    for tag, step, value in scalars:
        summary = (
            scalar_pb(tag, value) if tensors else {"value": [{"tag": tag, "simple_value": value}]}
        )
        writer.add_event(Event(wall_time=step, step=step, summary=summary))
    writer.close()
    return max(folder.iterdir())


def test_keras_event_folders_are_one_run_even_when_cut_off(tmp_path):
    events(tmp_path / "train", [("epoch_loss", e, t) for e, t, _ in ROWS], tensors=True)
    scalars = [("epoch_loss", e, v) for e, _, v in ROWS] + [("epoch_loss", 13, 0.1)]
    file = events(tmp_path / "validation", scalars, tensors=True)
    file.write_bytes(file.read_bytes()[:-7])
    assert "cut off" in check(tmp_path).notes[0]


def test_what_pytorch_writes(tmp_path):
    board = pytest.importorskip("torch.utils.tensorboard")
    with board.SummaryWriter(tmp_path) as writer:
        writer.add_text("note", "hello")
        for e, t, v in ROWS:
            writer.add_scalars("Training vs. Validation Loss", {"Training": t, "Validation": v}, e)
            writer.add_histogram("weights", np.arange(9), e)
    check(tmp_path)


def test_charts_downloaded_one_at_a_time_are_one_run(tmp_path):
    for split, value in ("train", "{t}"), ("validation", "{v}"):
        board = lines("1.7e9,{e}," + value, "Wall time,Step,Value")
        write(tmp_path, f"board/run-a_{split}-tag-epoch_loss.csv", board)
        write(tmp_path, f"wandb/{split}.csv", lines("{e}," + value, f"Step,a - {split}/loss"))
    check(tmp_path / "board")
    check(tmp_path / "wandb")


def test_mlflow_files(tmp_path, monkeypatch):
    write(tmp_path, "0/abc/metrics/train/loss", lines("17000{s} {t} {e} data 9f2"))
    write(tmp_path, "0/abc/metrics/val/loss", lines("17000{s} {v} {e}") + "17000130 0.")
    write(tmp_path, "0/abc/tags/mlflow.runName", "calm-owl")
    write(tmp_path, ".trash/def/metrics/loss", lines("17000{s} {t} {e}"))
    write(tmp_path, "0/abc/meta.yaml", "lifecycle_stage: active\n")
    write(tmp_path, "0/old/meta.yaml", "end_time: 1\nlifecycle_stage: deleted\n")
    write(tmp_path, "0/old/metrics/val_loss", lines("17000{s} 0.0{e} {e}"))
    write(tmp_path, "0/models/m-1f/metrics/val/loss", lines("17000{s} {v} {e} abc"))
    assert check(tmp_path).name == "0/abc: calm-owl"
    monkeypatch.chdir(tmp_path / "0/abc/metrics")
    check(".")


def test_mlflow_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database, database:
        database.execute("CREATE TABLE runs (run_uuid, name, lifecycle_stage)")
        database.execute("CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan)")
        database.execute("INSERT INTO runs VALUES ('a', 'owl', 'active'), ('b', 'ox', 'deleted')")
        rows = [
            (k, x, e, r, e)
            for e, t, v in ROWS
            for k, x in (("loss", t), ("val_loss", v))
            for r in "ab"
        ]
        database.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, 0)", rows)
    check(tmp_path)


def test_a_detectors_losses_are_added_up(tmp_path):
    header = "epoch, train/box_loss, train/cls_loss, metrics/mAP50(B), val/box_loss, val/cls_loss"
    run = check(write(tmp_path, "results.csv", lines("{e}, {t}, 0, 0.5, 0, {v}", header)))
    assert run.series["validation"] == "val/box_loss + val/cls_loss"


def test_other_validation_sets_are_named_and_can_be_chosen(tmp_path):
    path = write(tmp_path, "a.csv", lines("{e},{t},{t},{v}", "epoch,loss,eval_a_loss,eval_b_loss"))
    (report,) = diagnose_logs(path)
    assert report.history.best_step == 12 and "eval_b_loss" in report.evidence.run.notes[0]
    check(path, val_loss="EVAL_B_LOSS")
    with pytest.raises(InputError, match="'eval_a_loss', 'eval_b_loss'"):
        diagnose_logs(path, val_loss="eval_c_loss")


def test_an_unknown_name_is_never_guessed_at(tmp_path):
    path = write(tmp_path, "a.csv", lines("{e},{t},{v},{v}", "epoch,loss,val_my_score,auc"))
    (report,) = diagnose_logs(path)
    assert report.verdict == "unknown" and "val_my_score" in report.evidence.run.notes[0]
    with pytest.raises(InputError, match=":max"):
        diagnose_logs(path, metric="val_my_score")
    with pytest.raises(InputError, match="higher is better"):
        diagnose_logs(path, val_loss="auc")
    assert "epoch 5" in diagnose_logs(path, metric="val_my_score:min")[0].evidence.next_step
    check(path, val_loss="val_my_score")


@pytest.mark.parametrize(
    "content",
    [
        table() + "13,nan,nan\n",
        table() + "13,,\n14,,\n",
        (table() + "13,inf,#NUM!\n").replace(",", ";").replace(".", ","),
        lines('{{"loss": {t}, "grad_norm": 1.0}}') + '{"loss": 0.0, "grad_norm": NaN}\n',
        lines("Epoch {e}/13\n1s - loss: {t}") + "Epoch 13/13\n1s - loss: nan\n",
    ],
)
def test_nan_however_it_is_written(tmp_path, content):
    assert diagnose_logs(write(tmp_path, "log.txt", content))[0].verdict == "unstable"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Found no training log"),
        pytest.param("step,loss\n" + "1,0.5\n2,0.4\n" * 2001, "log the epoch", id="countless"),
        ("a,b\n1,2\n", "'a', 'b'"),
        ('{"a": 1}', "no loss"),
        (b"\x80\x04", "pickle"),
    ],
)
def test_what_is_no_log_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        diagnose_logs(write(tmp_path, "log.csv", content))


def result_or_refusal(path):
    with suppress(InputError):
        assert all(report.to_dict()["verdict"] for report in diagnose_logs(path, on_skip=print))


PIECES = [*',;\t\n\r"[]{}:-0 ', "nan", "1e999", "-7", "epoch", "val_loss", "null", "\0", "é", "run"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(PIECES)), max_size=5
)


def edited(content, edits):
    content = content.encode() if isinstance(content, str) else content
    for where, length, piece in edits:
        start = int(where * len(content))
        content = content[:start] + piece.encode() + content[start + length :]
    return content


@scratch
@given(st.sampled_from(list(FILES)), EDITS)
def test_a_damaged_log_gives_a_result_or_a_refusal(tmp_path, name, edits):
    result_or_refusal(write(tmp_path, name, edited(FILES[name][0], edits)))


@scratch
@given(st.booleans(), EDITS)
def test_a_damaged_store_gives_a_result_or_a_refusal(tmp_path, board, edits):
    if not (whole := next((tmp_path / "whole").glob("*"), None)):
        whole = events(tmp_path / "whole", [("loss", e, t) for e, t, _ in ROWS])
    name, content = (
        ("a.tfevents", whole.read_bytes()) if board else ("metrics/loss", lines("{s} {t} {e}"))
    )
    write(tmp_path / str(board), name, edited(content, edits))
    result_or_refusal(tmp_path / str(board))


NAMES = ["epoch", "step", "loss", "val_loss", "train/a_loss", "train/b_loss", "val/a_loss"]
NAMES += ["val/b_loss", "val_acc", "phase", "run", "key", "value", "a - loss", "grad_norm"]
CELLS = st.integers(-1, 4) | st.floats() | st.sampled_from(["", "val", "loss", None, [1], {}])


@scratch
@given(st.lists(st.dictionaries(st.sampled_from(NAMES), CELLS), max_size=12), st.booleans())
def test_any_records_give_a_result_or_a_refusal(tmp_path, records, as_json):
    with (tmp_path / "log").open("w", newline="") as file:
        if as_json:
            json.dump(records, file)
        else:
            csv.DictWriter(file, NAMES).writerows([dict(zip(NAMES, NAMES, strict=True)), *records])
    result_or_refusal(tmp_path / "log")


@scratch
@given(
    st.binary(max_size=200) | st.text(max_size=200) | st.sampled_from(["[" * 9999, trainer_state()])
)
def test_any_bytes_give_a_result_or_a_refusal(tmp_path, content):
    result_or_refusal(write(tmp_path, "log", content))
