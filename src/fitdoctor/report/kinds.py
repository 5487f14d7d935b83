"""The words that differ with what was examined: a table, a user's model, one batch or a run."""

from dataclasses import dataclass, field, replace

from fitdoctor.core.evidence import Evidence, Subject, Verdict

_HEADLINES: dict[Verdict, tuple[str, str]] = {
    "overfit": (
        "The model overfits",
        "It learns quirks of its training data that do not hold for new data.",
    ),
    "underfit": (
        "The model underfits",
        "It is too simple, or too briefly trained, to learn the pattern in the data.",
    ),
    "good": ("The model fits well", "Nothing that was measured points to a worthwhile gain."),
    "improving": (
        "The model is still improving",
        "It was still getting better when training ended.",
    ),
    "unstable": ("Training is unstable", "Training breaks down before the model can learn."),
    "no-signal": (
        "No signal was found",
        "Nothing tried predicts the target better than a guess that ignores the inputs.",
    ),
    "unknown": (
        "The evidence is not conclusive",
        "The measurements fit more than one explanation.",
    ),
}


@dataclass(frozen=True)
class Kind:
    examined: str  # a phrase for the top of the page
    error: str = "error"
    example: str = "row"
    start: str = "the start"
    best: str = "the best single recipe"
    headlines: dict[Verdict, tuple[str, str]] = field(default_factory=dict)


_ESTIMATOR = Kind("a study of your estimator", start="your model", best="the treated model")
_RUN = Kind(
    "a training log",
    error="loss",
    example="example",
    headlines={
        "good": ("Training looks healthy", "The curves show no overfitting and no breakdown."),
        "underfit": ("The model underfits", "It has not learned the pattern in the data."),
        "no-signal": ("No signal was found", "On new data the model does no better than guessing."),
        "unknown": ("The curves cannot tell", "What was recorded fits more than one explanation."),
    },
)
_FAULTY_BATCH = "This batch shows a fault", "Part of the network, or its loss, is not working."
_KINDS: dict[Subject, Kind] = {
    "table": Kind(""),
    "estimator": _ESTIMATOR,
    "module": replace(_ESTIMATOR, examined="a study of your network"),
    "batch": Kind(
        "a checkup on one batch",
        headlines={
            "unknown": (
                "No fault shows on this batch",
                "The checkup looked for the faults that keep a network from learning.",
            ),
            "unstable": (
                "The network will not train properly",
                "The signal that it learns from does not reach every layer intact.",
            ),
        },
    ),
    "live": replace(_RUN, examined="a run watched as it trained"),
    "log": _RUN,
}


def kind_of(evidence: Evidence) -> Kind:
    return _KINDS[evidence.subject]


def headline(evidence: Evidence) -> tuple[str, str]:
    """The verdict as a title, and its meaning for a newcomer."""
    if evidence.subject == "batch" and evidence.verdict == "unknown" and evidence.findings:
        return _FAULTY_BATCH
    return (_HEADLINES | kind_of(evidence).headlines)[evidence.verdict]
