"""What a check is, and what it may answer.

A check is one function under `@question.check`. Its positional parameters name, by their types, the
observations that it needs; one that may be None is optional. Its keyword parameters are its
thresholds, and its docstring is its entry in the reference, with those thresholds filled in: a
paragraph on what the finding means, one or more on how it is checked, and one on what to do.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType
from typing import ClassVar, NamedTuple, TypeVar, get_args

from fitdoctor.core.evidence import CheckOutcome, Verdict


class Observation:
    """Facts of one kind, whether a table, a batch, a live run or a log supplied them."""

    missing: ClassVar[str]  # why a check that needs them could not be made


class Answer(NamedTuple):
    outcome: CheckOutcome
    note: str
    advice: str
    evidence: dict[str, object]
    decides: bool  # whether it bears on the verdict


def failed(message: str, advice: str, decides: bool = True, **evidence: object) -> Answer:
    return Answer("failed", message, advice, evidence, decides)


def passed(note: str, advice: str = "") -> Answer:
    return Answer("passed", note, advice, {}, False)


def not_checked(reason: str) -> Answer:
    return Answer("not-checked", reason, "", {}, False)


def inconclusive(reason: str, advice: str) -> Answer:
    """The check was made and could not tell, so the verdict cannot be `good`."""
    return Answer("not-checked", reason, advice, {}, True)


# None, or an empty list, is a pass with nothing to add. A list holds several failures.
Answers = Answer | list[Answer] | None
CheckRule = TypeVar("CheckRule", bound=Callable[..., Answers])


@dataclass(frozen=True)
class Check:
    code: str
    title: str  # what it looks for, as a noun phrase
    verdict: Verdict | None  # that its failure leads to
    rule: Callable[..., Answers]
    # Rules for the same finding from more direct evidence. The first that can be made answers.
    closer: list["Check"] = field(default_factory=list)

    @cached_property
    def needs(self) -> list[tuple[type[Observation], bool]]:
        """Each kind of observation that the rule takes, and whether it can do without."""
        parameters = inspect.signature(self.rule).parameters.values()
        kinds = [
            get_args(p.annotation) or [p.annotation] for p in parameters if p.default is p.empty
        ]
        return [(union[0], NoneType in union) for union in kinds]

    @property
    def paragraphs(self) -> list[str]:
        """Of its entry. Those of added rules stand before the last, which says what to do."""
        text = (self.rule.__doc__ or "").format(**self.rule.__kwdefaults__ or {})
        *first, last = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
        return [*first, *(each for check in self.closer for each in check.paragraphs), last]

    def answers(self, observations: Sequence[Observation | None]) -> list[Answer]:
        for check in self.closer:
            answers = check.answers(observations)
            if answers[0].outcome != "not-checked" or answers[0].decides:
                return answers
        given = [next((o for o in observations if isinstance(o, k)), None) for k, _ in self.needs]
        for (kind, is_optional), observation in zip(self.needs, given, strict=True):
            if observation is None and not (is_optional and any(given)):
                return [not_checked(kind.missing)]
        answer = self.rule(*given) or passed(f"There is no sign of {self.title}.")
        return answer if isinstance(answer, list) else [answer]


@dataclass(frozen=True)
class Question:
    text: str
    # Its checks are left out once an earlier question has led to one of these verdicts.
    moot_after: tuple[Verdict, ...] = ()
    checks: list[Check] = field(default_factory=list)

    def check(
        self, code: str, title: str, verdict: Verdict | None = None
    ) -> Callable[[CheckRule], CheckRule]:
        def register(rule: CheckRule) -> CheckRule:
            self.checks.append(Check(code, title, verdict, rule))
            return rule

        return register

    def also(self, code: str) -> Callable[[CheckRule], CheckRule]:
        """Adds a rule to an entry, which goes before that entry's own."""
        [check] = [check for check in self.checks if check.code == code]

        def register(rule: CheckRule) -> CheckRule:
            check.closer.append(Check(code, check.title, check.verdict, rule))
            return rule

        return register
