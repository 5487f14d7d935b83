"""What the names in a log mean, as far as their words say."""
# ruff: noqa: RUF001, SIM905

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Split = Literal["train", "validation", "test"]

SPLITS: dict[str, Split] = dict.fromkeys("train training trn tr".split(), "train")
SPLITS |= dict.fromkeys("val valid validation validate vali dev holdout".split(), "validation")
SPLITS |= {"eval": "validation", "evaluation": "validation", "test": "test", "testing": "test"}
LOSSES = {"loss", "losses", "cost"}
# Errors that stand in for the loss in a log that has none by that name, the likeliest first.
ERRORS = "logloss mlogloss nll nloglik ce bce xent crossentropy entropy mse rmse l2 mae l1".split()
ERRORS += "rmsle msle huber mape perplexity ppl error".split()
# Metrics, those that matter most first.
CLASSIFYING = "accuracy acc accuracies accs acc1 top1 bacc map miou iou dice mdice f1 auc".split()
CLASSIFYING += "auroc aucpr macc aacc ap precision recall kappa mcc".split()
HIGHER = CLASSIFYING + "r2 bleu sacrebleu rouge rouge1 rouge2 rougel psnr ssim pearson".split()
HIGHER += "spearman spearmanr correlation ndcg mrr likelihood".split()
METRICS = [*HIGHER, "wer", "cer", "fid", *ERRORS]

# Words that say how a loss was averaged, with the better choice first.
AVERAGING = {"epoch": 0, "total": 1, "avg": 1, "average": 1, "mean": 1, "metrics": 2, "history": 2}
AVERAGING |= {"per": 0, "running": 3, "step": 4, "batch": 4, "iter": 4, "iteration": 4}
# Words that make a series something other than a reading.
BOOKKEEPING = set("best min max std var scale scaler weight coef lambda lr time runtime".split())
BOOKKEEPING |= set("second seconds samples tokens flos norm memory rate iterations size".split())
BOOKKEEPING |= set("threshold momentum dur duration elapsed eta speed mem patience".split())
_FILLERS = set("vs and s set data on the of for de di la на 集".split())

# Columns, each list in order of preference.
EPOCHS = ["epoch", "epochs", "train epoch", "trainer epoch", "ep", "epoch num", "epoch number"]
STEPS = ["global step", "train global step", "trainer global step", "step", "steps", "iter"]
STEPS += ["iteration", "iterations", "train step", "update", "updates", "round", "batch"]
RUNS = ["run", "run name", "run id", "run uuid", "dir name", "curve id", "experiment", "model"]
RUNS += ["model name", "trial", "trial id", "fold", "seed", "optimizer"]
PHASES = ["phase", "split", "mode", "stage", "set", "dataset", "subset", "type", "data"]
KEYS = ["key", "metric", "metric name", "tag", "name", "variable"]
LABELS = {*RUNS, *PHASES, *KEYS}

# Other spellings and other languages. The quantities go first, to part "Validierungsverlust".
SPELLINGS = {
    "lr": r"学[习習]率|학습률|lernrate",
    "best": r"最[佳优好良]|лучш\w+|\b(mejor|melhor|meilleure?|beste[rs]?)\b",
    "loss": r"[损損]失|손실|потер\w+|лосс|verlust|p[ée]rd(id|it)?a|\bperte|\bstrata|kay[ıi]?[pb]ı?",
    "error": r"[误誤]差|错误率|오차|ошибк\w|fehler|\b(m?err|merror|erreur|errore|erro)\b",
    "accuracy": r"[准正]确率|準確率|精度|正解率|정확도|точност\w|genauigkeit|exactitud|acurácia",
    "train": r"训练|訓練|学習|훈련|학습|\b(обуч|трен|entren|trein|entra[iî]n|addestr|eğit)\w+"
    r"|\b(in sample|trainings|trening\w*|apprentissage|latih|learn|dtrain)\b",
    "val": r"验证|驗證|検証|검증|\b(валид|проверо?|doğrula|[vw]alid(?!ation\b)[aio])\w+"
    r"|\b(h[eo]ld out|heldout|dval(id)?|va|vl|oos|out of sample)\b|\bv ?(?=loss|acc)",
    "eval": r"评估|評価|평가|\bevaluat(e|ing)\b|(?<=\w )cv$|\bcv(?= \w)",
    "test": r"测试|測試|テスト|테스트|тест\w*|\b(prueba|uji|teste|dtest|te)\b",
    "r2": r"\br [2²]|\br²",
    "epoch": r"轮次?|エポック|에폭|에포크|эпох\w|\b([ée]poca|époque|epoche|epoka)\b",
}
_JOINED = re.compile(rf"\b({'|'.join(SPLITS)})(?=loss|acc)|\b(map|test)(?=\d)|[가-힯ぁ-鿿]+")


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """`valLoss`, `Val Loss`, `val/loss` and `验证损失` are all ("val", "loss")."""
    text = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).casefold())
    text = _JOINED.sub(r" \g<0> ", text)
    for word, spellings in SPELLINGS.items():
        text = re.sub(spellings, f" {word} ", text)
    return tuple(text.split())


def plain(name: str) -> str:
    return " ".join(words(name))


def first_of(known: list[str], names: list[str]) -> str | None:
    """The name that comes first in `known`. W&B's own `_step` comes after the user's."""
    found = [name for name in names if plain(name) in known]
    return min(found, key=lambda name: (known.index(plain(name)), name[0] == "_"), default=None)


def split_words(name: str) -> list[str]:
    return [word for word in words(name) if word in SPLITS]


def split_of(name: str) -> Split | None:
    """In eval_train_loss and train/val_loss, the first word only says who logged it."""
    found = split_words(name)
    if len(found) > 1 and (found[0] == "eval" or name.lower().startswith("train/")):
        return SPLITS[found[1]]
    return SPLITS[found[0]] if found else None


def set_of(name: str) -> tuple[Split, str]:
    """The split, and the number of a set such as validation_0 or dataloader_idx_1."""
    number = re.search(rf"\b(?:{'|'.join(SPLITS)}|idx) (\d+)\b", plain(name))
    return split_of(name) or "train", number[1] if number else ""


def is_counter(name: str) -> bool:
    return plain(name) in EPOCHS + STEPS


def is_reading(name: str) -> bool:
    spelled = set(words(re.sub(r"(?i)(err(or)?)[ _]rate", r"\1", name)))
    return not spelled & BOOKKEEPING and not is_counter(name) and plain(name) != ""


def is_loss(name: str) -> bool:
    return is_reading(name) and not LOSSES.isdisjoint(words(name))


def is_learning_rate(name: str) -> bool:
    """As in lr, lr-Adam/pg1, x/lr0 and train/learning_rate, but not lr-Adam-momentum."""
    others = {"momentum", "decay", "min", "max", "base", "initial", "init", "factor", "loss"}
    is_named = re.search(r"\b(lrs?\d*|learning ?rate)\b", plain(name))
    return bool(is_named) and others.isdisjoint(words(name))


def qualifier(name: str) -> tuple[str, ...]:
    """What tells one quantity from another of the same split, such as "box" in val/box_loss."""
    common = SPLITS.keys() | LOSSES | AVERAGING.keys() | _FILLERS | {set_of(name)[1]}
    return tuple(word for word in words(name) if word not in common)


def higher_is_better(name: str) -> bool | None:
    """None for a name that is not known."""
    if (spelled := set(words(name))) & {"neg", "negative", "inverse", "gap", "drop"}:
        return None
    if spelled & {*LOSSES, *METRICS} - {*HIGHER}:
        return False
    return True if spelled & {*HIGHER} else None


def classifies(name: str) -> bool:
    return not set(words(name)).isdisjoint(CLASSIFYING)


def preference(name: str) -> tuple[bool, int, int, float, int]:
    """Sorts losses: totals before parts, an epoch's mean before batches, train_loss before loss."""
    spelled = words(name)
    if is_loss(name):
        kind = -2
    elif not qualifier(name):
        kind = -1
    else:
        kind = _first_place(spelled, ERRORS)
    averaging = max((AVERAGING[word] for word in spelled if word in AVERAGING), default=2)
    splits = {0: 1, 1: 0}.get(len(split_words(name)), 2)
    return split_of(name) == "test", kind, len(qualifier(name)), averaging, splits


def is_held_out(name: str) -> bool:
    return split_of(name) in ("validation", "test")


def held_out(names: Iterable[str]) -> list[str]:
    """Those that are measured on unseen data, the best to judge a run by first."""
    found = sorted(filter(is_held_out, names), key=preference)
    return [name for name in found if split_of(name) == split_of(found[0])]


def numbered_sets(names: list[str]) -> list[str]:
    """The first series, on each of the sets that differ only by their numbers."""
    sets = {set_of(n): n for n in reversed(names) if qualifier(n) == qualifier(names[0])}
    return [sets[number] for number in sorted(sets)]


def of_the_same_set(loss: str, scores: list[str]) -> list[str]:
    own = [name for name in scores if set_of(name) == set_of(loss)]
    return [name for name in own if {*qualifier(loss)} - {*ERRORS} <= {*words(name)}] or own


def metric_rank(name: str) -> tuple[bool, int, bool, int]:
    spelled = words(name)
    lenient = bool(re.search(r"top ?(k|[2-9])|acc ?5", plain(name)))
    by_step = max((AVERAGING.get(word, 0) for word in spelled), default=0) > 2
    return lenient or by_step, _first_place(spelled, METRICS), "95" not in spelled, len(spelled)


def _first_place(spelled: tuple[str, ...], known: list[str]) -> int:
    return min((known.index(word) for word in spelled if word in known), default=len(known))
