"""Numbers, names and phrases, spelled alike in the terminal and on the page."""

import re

from fitdoctor.core.evidence import (
    ON_REPAIRED,
    DataSummary,
    Dropped,
    Effect,
    Evidence,
    History,
    Outcome,
    Score,
)
from fitdoctor.core.phrases import counted as counted
from fitdoctor.core.phrases import listing as listing
from fitdoctor.core.phrases import number as number
from fitdoctor.core.phrases import percent as percent
from fitdoctor.core.runs import Run

UNTESTED: tuple[Outcome, ...] = ("not-applicable", "not-run")

_METRICS = {"rmse": "RMSE", "mse": "MSE", "mae": "MAE"}
_METRICS |= {"1-accuracy": "error rate", "1-auc": "1 - AUC"}
# Control characters, marks that reorder text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with each control character written out as its escape."""
    return _UNPRINTABLE.sub(
        lambda match: " " if match[0] in "\t\n\r" else ascii(match[0])[1:-1], text
    )


def shortened(text: str, length: int = 40) -> str:
    """The middle goes, since long names often differ only at one end."""
    tail = (length - 3) // 2
    return text if len(text) <= length else f"{text[: length - 3 - tail]}...{text[-tail:]}"


def layer_name(name: str, length: int = 40) -> str:
    """Its words are cut short, but never its numbers, which alone tell layers apart."""
    *path, last = name.split(".")
    for kept in range(max(map(len, path), default=0), 0, -1):
        parts = [re.sub(rf"(\D{{{kept}}})\D+", r"\1~", part) for part in path]
        if len(short := ".".join([*parts, last])) <= length:
            return short
    return shortened(name, length)


def code_lines(code: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in code.strip("\n").split("\n")]


def tick(value: float, largest: float) -> str:
    """Round numbers, short enough that an axis's labels do not collide on a phone."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if 1e4 <= largest < 1e9 and abs(value) >= size and value % (size / 10) == 0:
            return f"{value / size:g}{suffix}"
    return number(value)


def fact(value: object) -> str:
    """One item of a finding's evidence."""
    if isinstance(value, list | tuple):
        return listing(value, 8, fact)
    if value is None or isinstance(value, float):
        return number(value)
    return shortened(str(value), 200)


def change(amount: float | None, base: float | None) -> str:
    """A change in error as a percentage of `base`, or as it is where there is no base."""
    return percent(amount / base, "+") if amount is not None and base else number(amount, "+")


def interval(effect: Effect, base: float | None) -> str:
    if effect.low is None or effect.high is None:
        return ""
    return f"{change(effect.low, base)} to {change(effect.high, base)}"


def metric(name: str) -> str:
    return _METRICS.get(name, name.replace("_", " "))


def words(code: str) -> str:
    return re.sub("[-_]", " ", code)


def tested(evidence: Evidence) -> list[Effect]:
    alone = [effect for effect in evidence.remedies if effect.outcome not in UNTESTED]
    return [*alone, evidence.combined] if evidence.combined else alone


def base(score: Score | None) -> float | None:
    """The error that remedies' changes are a share of."""
    return (score.start_validation or score.start or score.constant) if score else None


def partial(evidence: Evidence) -> str:
    if evidence.failure:
        return f"{evidence.failure}, which ended the study early."
    return f"{'An interruption' if evidence.interrupted else 'The budget'} ended the study early."


def baseline(evidence: Evidence) -> str:
    """What the model before any remedy is called."""
    is_ours = evidence.subject == "table" and "start" not in evidence.settings
    return "the baseline" if is_ours else "your model"


def stages(evidence: Evidence, score: Score) -> dict[str, float | None]:
    """A user's own model is not blended, so it has no stage in between."""
    between = {"best single recipe": score.single} if evidence.subject == "table" else {}
    if score.longer is not None:
        between["trained as long"] = score.longer
    return {
        baseline(evidence).removeprefix("the "): score.start,
        **between,
        "treated": score.treated,
    }


def base_name(evidence: Evidence) -> str:
    """Whose error `base` gives."""
    has_start = evidence.score and (evidence.score.start_validation or evidence.score.start)
    return baseline(evidence) if has_start else "a constant guess"


def after_repair(evidence: Evidence) -> str:
    """Ends a sentence on `base`, where some remedies' percentages are of another error."""
    if any(ON_REPAIRED in effect.note for effect in evidence.remedies):
        return ", or of the repaired model's for a remedy that followed a repair"
    return ""


def accuracies(score: Score) -> str:
    if score.treated_accuracy is None:
        return ""
    before = "" if score.start_accuracy is None else f"your model {score.start_accuracy:.1%} -> "
    return f"{before}treated {score.treated_accuracy:.1%}"


def yardsticks(score: Score) -> dict[str, float]:
    errors = {"constant guess": score.constant, "reference model": score.reference}
    errors["boosted trees"] = score.trees
    return {name: error for name, error in errors.items() if error is not None}


def cautious_errors(evidence: Evidence) -> dict[str, float]:
    """On the folds that a finding calls for, by what they score."""
    rows = {"hidden-groups": "on a new {}", "time-order": "on a later {}"}
    return {
        rows[each.code].format(shortened(each.evidence["column"])): each.evidence["cautious_error"]
        for each in evidence.findings
        if each.code in rows
    }


def measured(score: Score) -> str:
    return f"{metric(score.metric)} on {score.rows or 'unseen rows'}, lower is better"


def treated_interval(score: Score) -> str:
    if score.low is None or score.high is None:
        return ""
    return f"95% interval {number(score.low)} to {number(score.high)}"


def data_line(data: DataSummary) -> str:
    rows = counted(data.rows, "row")
    if data.rows_used != data.rows:
        rows = f"{data.rows_used:,} of {rows}"
    if not data.types:
        classes = f"{len(data.classes):,} classes" if data.classes else words(data.task)
        return ", ".join(filter(None, [rows, classes]))
    return (
        f"{rows}, {counted(data.columns, 'column')}; target {shortened(data.target)} ({data.task})"
    )


def dropped_subject(dropped: Dropped) -> str:
    if dropped.column is None:
        return counted(dropped.rows, "row") if dropped.rows else "some content"
    return shortened(dropped.column)


def run_line(run: Run) -> str:
    source = f" ({run.format})" if run.format not in ("live", run.name) else ""
    return shortened(run.name, 60) + source


def moment(history: History, step: float) -> str:
    return f"{history.unit} {number(step)}"


def rise(history: History) -> str:
    """How the last validation loss compares with the lowest."""
    best, last = history.best_value, history.last_value
    if best is None or last is None or last <= best:
        return ""
    if 0 < 3 * best < last:
        return f"{number(round(last / best, 1))} times the lowest"
    return f"{change(last - best, best if best > 0 else None).lstrip('+')} above the lowest"
