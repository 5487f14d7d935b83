"""Numbers, names and phrases, spelled alike in the terminal and on the page."""

import re

from fitdoctor.core.evidence import DataSummary, Dropped, Effect, Evidence, Outcome, Score, Verdict
from fitdoctor.core.phrases import listing as listing
from fitdoctor.core.phrases import number as number

PARTIAL = "The budget ran out before the study finished."

VERDICTS: dict[Verdict, str] = {
    "overfit": "The model overfits",
    "underfit": "The model underfits",
    "good": "The model fits well",
    "improving": "The model is still improving",
    "unstable": "Training is unstable",
    "no-signal": "No signal was found",
    "unknown": "The evidence is not conclusive",
}
UNTESTED: tuple[Outcome, ...] = ("not-applicable", "not-run")

_METRICS = {"rmse": "RMSE", "mae": "MAE", "1-accuracy": "error rate", "1-auc": "1 - AUC"}
# Control characters, marks that reorder text, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with each control character written out as its escape."""
    return _UNPRINTABLE.sub(
        lambda match: " " if match[0] in "\t\n\r" else ascii(match[0])[1:-1], text
    )


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float, sign: str = "") -> str:
    if abs(share) >= 10:
        return ">+999%" if share > 0 else "<-999%"
    return f"{share:{sign}z.{1 if abs(share) < 0.0995 else 0}%}"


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
    return (score.start_validation or score.start) if score else None


def stages(score: Score) -> dict[str, float | None]:
    return {"start": score.start, "best single recipe": score.single, "treated": score.treated}


def yardsticks(score: Score) -> dict[str, float]:
    errors = {"constant guess": score.constant, "boosted trees": score.trees}
    return {name: error for name, error in errors.items() if error is not None}


def treated_interval(score: Score) -> str:
    if score.low is None or score.high is None:
        return ""
    return f"95% interval {number(score.low)} to {number(score.high)}"


def data_line(data: DataSummary) -> str:
    rows = counted(data.rows, "row")
    if data.rows_used != data.rows:
        rows = f"{data.rows_used:,} of {rows}"
    return (
        f"{rows}, {counted(data.columns, 'column')}; target {shortened(data.target)} ({data.task})"
    )


def dropped_subject(dropped: Dropped) -> str:
    if dropped.column is None:
        return counted(dropped.rows, "row") if dropped.rows else "some content"
    return shortened(dropped.column)
