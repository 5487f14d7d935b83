"""Asks the questions in order. An earlier failure outranks a later one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fitdoctor.checks import (
    curve_remarks,
    decisions,  # noqa: F401 (It adds a rule to an entry of another module.)
    fairness,
    fit,
    generalisation,
    gradients,
    limits,
    loop,
    measurement,
    new_rows,
    optimisation,
    outcomes,  # noqa: F401 (It adds rules to the entries of other modules.)
    rates,
    repairs,  # noqa: F401 (It adds rules to the entries of other modules.)
    scales,
    signal,
    table_remarks,
    wiring,
)
from fitdoctor.checks.registry import Answer, Check, Observation, Question, not_checked
from fitdoctor.core.evidence import CheckResult, Evidence, Finding, Verdict

QUESTIONS = [
    module.QUESTION
    for module in (
        fairness,
        measurement,
        new_rows,
        wiring,
        loop,
        scales,
        gradients,
        optimisation,
        rates,
        signal,
        fit,
        generalisation,
        limits,
        table_remarks,
        curve_remarks,
    )
] + [table_remarks.COLUMNS_QUESTION]
WIRING_QUESTIONS = QUESTIONS[: QUESTIONS.index(scales.QUESTION)]  # the first steps answer these
CHECKS = {check.code: check for question in QUESTIONS for check in question.checks}
MOOT = not_checked("It was left out, since an earlier question already explains the result.")
_FIX_FIRST = "Fix the fault above. Only if training still diverges, lower the learning rate."


def judge(*observations: Observation | None, questions: Sequence[Question] = QUESTIONS) -> Evidence:
    """The verdict with its summary and next step, the findings, and the outcome of every check."""
    answers = list(_answers(observations, questions))
    ranked = sorted(answers, key=lambda each: each[0].code == "diverged")  # it follows its cause
    failures = [(check, answer) for check, answer in ranked if answer.outcome == "failed"]
    failures.sort(key=lambda failure: not _verdict_of(*failure))
    verdict, summary, next_step = _conclusion(ranked)
    findings = [
        Finding(check.code, answer.note, answer.evidence, answer.advice)
        for check, answer in failures
        if check.code != check.verdict  # The summary has said it.
    ]
    if failures and _verdict_of(*failures[0]) == "broken":
        findings = [replace(f, advice=_FIX_FIRST) if f.code == "diverged" else f for f in findings]
    results = {c.code: CheckResult(c.code, a.outcome, a.note) for c, a in reversed(answers)}
    return Evidence(verdict, summary, next_step, findings, checks=list(results.values())[::-1])


def _answers(
    observations: Sequence[Observation | None], questions: Sequence[Question]
) -> Iterator[tuple[Check, Answer]]:
    reached: set[Verdict | None] = set()
    for question in questions:
        is_moot = not reached.isdisjoint(question.moot_after)
        for check in question.checks:
            for answer in [MOOT] if is_moot else check.answers(observations):
                reached.add(_verdict_of(check, answer))
                yield check, answer


def _verdict_of(check: Check, answer: Answer) -> Verdict | None:
    return check.verdict if answer.outcome == "failed" and answer.decides else None


def _conclusion(answers: list[tuple[Check, Answer]]) -> tuple[Verdict, str, str]:
    by_code = {check.code: answer for check, answer in answers}
    for check, answer in answers:
        if verdict := _verdict_of(check, answer):
            has_diverged = "diverged" in by_code and by_code["diverged"].outcome == "failed"
            return "unstable" if has_diverged else verdict, answer.note, answer.advice
    for _, answer in answers:
        if answer.outcome == "not-checked" and answer.decides:
            return "unknown", answer.note, answer.advice
    if (carried := by_code.get("overfit", MOOT)).outcome != "passed":
        summary = "No fault was found, but nothing here shows how the model does on new data."
        return "unknown", summary, "Train it, and score it on rows that it has not seen."
    if by_code["underfit"].outcome != "passed":
        caveat = f"Underfitting was not checked. {by_code['underfit'].note}"
        return "good", f"{carried.note} {caveat}", carried.advice
    return "good", carried.note, carried.advice
