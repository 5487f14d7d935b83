"""One overfitting run, and the ways in which programs and people write it down."""

import json

from fitdoctor import diagnose_logs

TRAIN = [round(1 / epoch + 0.0123, 4) for epoch in range(1, 13)]
VALIDATION = [0.9123, 0.7123, 0.6123, 0.5523, 0.5123, 0.5323]
VALIDATION += [0.5723, 0.6123, 0.6623, 0.7123, 0.7723, 0.8323]
ROWS = list(zip(range(1, 13), TRAIN, VALIDATION, strict=True))


def lines(template, header="", rows=ROWS):
    body = [template.format(e=e, t=t, v=v, s=10 * e) for e, t, v in rows]
    return "\n".join([header] * bool(header) + body) + "\n"


def table(rows=ROWS):
    return lines("{e},{t},{v}", "epoch,train_loss,val_loss", rows)


def trainer_state(rows=ROWS):
    history = []
    for e, t, v in rows:
        history += [
            {"epoch": e, "step": 10 * e, name: x} for name, x in (("loss", t), ("eval_loss", v))
        ]
    return json.dumps({"log_history": [*history, {"step": 10 * e, "train_loss": 0.3}]}, indent=1)


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def check(path, best_step=5, **options):
    (report,) = diagnose_logs(path, **options)
    history = report.history
    assert (report.verdict, history.best_step) == ("overfit", best_step)
    assert [round(value, 4) for value in history.validation] == VALIDATION
    assert [round(value, 4) for value in history.train] == TRAIN
    return report.evidence.run


KERAS_2 = (
    "Epoch {e}/12\n\r1/9 [>....] - ETA: 3s - loss: 9.0\b\b\b\r9/9 [=====] - ETA: 0s - loss: 9.0\n"
    "Epoch {e}: val_loss improved from 9.0 to 8.0, saving model\n"
    "9/9 [=====] - 3s 9ms/step - loss: {t} - val_loss: {v} - lr: 1.0000e-03"
)
KERAS_3 = (
    "Epoch {e}/12\n\x1b[1m1/9\x1b[0m \x1b[37m━━\x1b[0m \x1b[1m3s\x1b[0m 9ms/step - loss: 9.0\r"
    "\x1b[1m9/9\x1b[0m ━━ \x1b[1m0s\x1b[0m 9ms/step - loss: 9.0\r"
    "\x1b[1m9/9\x1b[0m ━━ \x1b[1m3s\x1b[0m 9ms/step - loss: {t} - val_loss: {v}"
)
EVALUATE = "3/3 [=====] - 0s 2ms/step - loss: 7.0\n"

# File name: (content, best step).
FILES = {
    "plain.csv": (table(), 5),
    "resaved.csv": ("My run\n\n" + table().upper().replace(",", ";").replace(".", ",") + ";;\n", 5),
    "excel.txt": (table().replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), 5),
    "descending.csv": (table(ROWS[::-1]), 5),
    "no-line-break.csv": (table().strip(), 5),
    "with-means.csv": (table() + "mean,0.3,0.01\n", 5),
    "typed.csv": (lines("{e}/12,tensor({t}),{v}", "Epoch,Training Loss,Validation Loss"), 5),
    "camel.csv": (lines("{e},{t},{v},0.1", "epoch,trainLoss,valLoss,best_val_loss"), 5),
    "errors.csv": (lines("{t},{v}", "train_rmse,test_rmse"), 4),
    "batches.csv": (lines("{e},1,{t},\n{e},2,{t},{v}", "epoch,step,loss,val_loss"), 5),
    "phases.csv": (lines("{e},train,{t}\n{e},val,{v}", "epoch,phase,loss"), 5),
    "padded.csv": (lines("{s},{t},NaN\n{s},NaN,{v}", "step,loss,eval_loss") + "120,NaN,NaN\n", 50),
    "mlflow.csv": (lines("a,loss,{t},{e}\na,val_loss,{v},{e}", "run_id,key,value,step"), 5),
    "wandb.csv": (
        lines('"{e}","{t}","0","{v}"', "Step,a - b - loss,a - b - loss__MIN,a - b - val/loss"),
        5,
    ),
    "wandb-history.jsonl": (
        lines('{{"_step": {e}, "train": {{"loss": {t}}}, "val/loss": {v}}}'),
        5,
    ),
    "mmcv.log.json": (
        lines(
            '{{"mode": "train", "epoch": {e}, "iter": 50, "data_time": 1, "loss": {t}}}\n'
            '{{"mode": "val", "epoch": {e}, "iter": 9, "loss": {v}}}'
        ),
        5,
    ),
    "scalars.json": (
        lines(
            '{{"lr": 0.1, "data_time": 1, "loss": {t}, "epoch": {e}, "step": {s}}}\n'
            '{{"loss": {v}, "data_time": 1, "step": {e}}}'
        ),
        5,
    ),
    "history.json": (json.dumps({"loss": TRAIN, "val_loss": list(map(str, VALIDATION))}), 4),
    "pandas.json": (
        json.dumps({"loss": dict(enumerate(TRAIN)), "val_loss": dict(enumerate(VALIDATION))}),
        4,
    ),
    "nested.json": (
        json.dumps({"history": {"train": {"loss": TRAIN}, "val": {"loss": VALIDATION}}}),
        4,
    ),
    "fenced.txt": (f"```json\n{trainer_state()}\n```\n", 50),
    "printed.txt": (str({"loss": TRAIN, "val_loss": VALIDATION}), 4),
    "trainer_state.json": (trainer_state(), 50),
    "reloaded.csv": (table() + f"13,,{min(VALIDATION)}\n", 5),
    "trainer.log": (
        lines(
            "{{'loss': '{t}', 'epoch': {e}.0}}\n"
            " 9%|# | 1/9 [00:01]\r{{'eval_loss': {v}, 'epoch': {e}.0}}"
        ),
        5,
    ),
    "keras2.log": (lines(KERAS_2) + EVALUATE, 5),
    "keras3.log": (lines(KERAS_3).encode("utf-16"), 5),
    "loop.log": (
        lines("[12:00:01] Epoch [{e}/12], Train Loss: {t}, Val Loss: {v} (best val loss: 0.1)"),
        5,
    ),
    "tutorial.out": (
        lines("Epoch {e}/12\n---\ntrain Loss: {t} Acc: 0.5\nval Loss: {v} Acc: 0.5"),
        5,
    ),
    "gpt.log": (lines("step {s}: train loss {t}, val loss {v}\niter {s}: loss 9.0, time 3ms"), 50),
    "quickstart.log": (
        lines("Epoch {e}\n---\nloss: {t}  [64/600]\nTest Error: \n Accuracy: 8%, Avg loss: {v}\n"),
        5,
    ),
    "timm.log": (
        lines(
            "Train: {e} [ 99/99 (100%)]  Loss: 9.0 ({t})\n"
            "Test: [  0/9]  Loss:   7.0 ( 7.0)\nTest: [  9/9]  Loss:   8.0 ( {v})"
        ),
        5,
    ),
    "xgboost.log": (lines("[{e}]\ttrain-rmse:{t}\teval-rmse:{v}"), 5),
    "eval-sets.log": (lines("[{e}]\tvalidation_0-logloss:{t}\tvalidation_1-logloss:{v}"), 5),
    "lightgbm.log": (lines("[{s}]\ttraining's l2: {t}\tvalid_1's l2: {v}"), 50),
    "per-batch.json": (json.dumps({"loss": sorted(TRAIN * 3)[::-1], "val_loss": VALIDATION}), 4),
    "fastai.txt": (
        "Loading\n"
        + lines("{e}     {t}    {v}   00:12\nSaved.", "epoch     train_loss  valid_loss  time"),
        5,
    ),
}
