"""A verdict in words: what it rests on, and what to do next."""

from fitdoctor.core.evidence import MORE_DATA, Finding, Score, Verdict
from fitdoctor.core.phrases import number
from fitdoctor.diagnosis import thresholds as limit
from fitdoctor.diagnosis.verdict import BEST_RECIPE, Cure, Examination, judge

NO_START = "Time ran out before the start was trained, so it was not diagnosed."
OUT_OF_REACH = (
    "Even on its own training rows the model does far worse than a constant guess, and no remedy "
    "changed that. The usual cause is targets or inputs that were not scaled."
)
STANDARDISE = (
    "Standardise the targets and the inputs: subtract the mean and divide by the standard "
    "deviation. Then run this again."
)
_MORE_TIME = "Let it run for longer, with a larger budget or none."
_TROUBLES = {
    "diverged": "its training diverges",
    "vanishing-gradients": "its gradients vanish",
    "exploding-gradients": "its gradients explode",
}
_CURES = {BEST_RECIPE: "The best recipe found", MORE_DATA: "The last doubling of its rows"}


def summarise(
    verdict: Verdict, exam: Examination, cure: Cure | None, trouble: list[Finding]
) -> str:
    if verdict == "unstable":
        reasons = " and ".join(_TROUBLES[finding.code] for finding in trouble)
        return f"The start does not train properly: {reasons}."
    if verdict == "no-signal":
        return "Nothing that was tried predicts the target clearly better than a constant guess."
    errors = f"{number(exam.train)} on training rows and {number(exam.validation)} on unseen ones"
    if cure:
        change = _CURES.get(cure.remedy, f"Setting {cure.setting}")
        gain = _share(cure.difference.gain)
        if verdict == "underfit":
            lowers = f"lowers both, that on unseen rows by {gain}"
            return (
                f"The start misses some of the pattern: its error is {errors}. {change} {lowers}."
            )
        lowers = f"lowers the error on unseen rows by {gain}"
        if judge(cure) != "helped":
            lowers += ", though with these rows that is not certain"
        return f"The start learns its rows by heart: its error is {errors}. {change} {lowers}."
    if verdict == "good":
        return (
            f"The start suits this data: its error is {errors}, and the intervals rule out a gain "
            f"of {limit.WORTHWHILE_GAIN:.0%} from any one change that was tried."
        )
    if not exam.complete:
        return f"The start's error is {errors}. Time ran out before experiments could say why."
    return (
        f"The start's error is {errors}. The experiments show neither underfitting nor "
        "overfitting clearly, and cannot rule out a worthwhile gain."
    )


def next_step(verdict: Verdict, findings: list[Finding], score: Score, partial: bool) -> str:
    by_code = {finding.code: finding for finding in reversed(findings)}
    if leak := by_code.get("leak"):
        column = leak.evidence["column"]
        return f"Check whether column {column!r} leaks the target before you trust these scores."
    if "wild-targets" in by_code:
        return "Check the wild targets, which dominate these scores, and then fit again."
    if verdict == "no-signal" and "drift" in by_code:
        return "The past does not predict the future here. Look for columns that explain why."
    if verdict == "no-signal":
        return "Check the target column, then look for more informative columns or more rows."
    if verdict == "unstable" and score.treated is None and not partial:
        return (
            "Nothing that was tried trains. Lower the learning rate, and check the inputs' scale."
        )
    if score.start is None or score.treated is None:
        first = "Use the treated model." if verdict == "unstable" else _MORE_TIME
    elif (gain := 1 - score.treated / score.start if score.start else 0) < limit.NEGLIGIBLE_GAIN:
        first = "Keep the model as it is: nothing that was tried does clearly better."
        first = f"Nothing better was found in time. {_MORE_TIME}" if partial else first
    else:
        first = f"Use the treated model: its error is {_share(gain)} lower than the start's."
    for code in (
        "test-overlap",
        "noisy-labels",
        "trees-do-better",
        "drift",
        "needs-more-data",
        "noise-limited",
    ):
        if code in by_code:
            return f"{first} {by_code[code].advice}"
    return first


def _share(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{share:.0%}"
