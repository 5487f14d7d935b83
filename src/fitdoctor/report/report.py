"""The public `Report`: evidence plus model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from fitdoctor.core.evidence import FORMAT, Effect, Evidence, Finding, History, Score, Verdict
from fitdoctor.store import folder as store

# A report on a log needs no table and no model, and their imports take most of a second.
if TYPE_CHECKING:
    from fitdoctor.backends.mlp.model import Model
    from fitdoctor.tables.target import Label


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What a study found, and the treated model. Printing it gives the summary."""

    evidence: Evidence
    model: Any = None  # a `fitdoctor.Model`, or the user's own estimator or module, treated
    weights: bytes | None = None  # a module's state, in the safetensors format
    earlier: Path | None = None  # where the result went that `fit(out=...)` displaced

    @classmethod
    def of(cls, evidence: Evidence, model: "Model") -> "Report":
        """A report whose evidence names this model."""
        from fitdoctor.store.model_file import model_id, to_bytes

        return cls(replace(evidence, model_id=model_id(to_bytes(model))), model)

    def relabelled(self, labels: Sequence["Label"]) -> "Report":
        """For a study of the class codes 0, 1, 2, ...: the same report in terms of their labels."""
        model, data = self.model, self.evidence.data
        assert model and data
        classes = tuple(labels[int(code)] for code in model.target.classes)
        suspects = [
            replace(s, label=str(labels[int(s.label)]), predicted=str(labels[int(s.predicted)]))
            for s in self.evidence.suspects
        ]
        data = replace(data, classes=list(map(str, classes)))
        return Report.of(
            replace(self.evidence, data=data, suspects=suspects),
            replace(model, target=replace(model.target, classes=classes)),
        )

    @property
    def verdict(self) -> Verdict:
        """One word, such as "overfit" or "good"."""
        return self.evidence.verdict

    @property
    def findings(self) -> list[Finding]:
        """What the failed checks report, with the root cause first."""
        return self.evidence.findings

    @property
    def remedies(self) -> list[Effect]:
        """What each remedy is worth alone, with the best first."""
        return self.evidence.remedies

    @property
    def score(self) -> Score | None:
        """The errors before and after treatment. None without a study."""
        return self.evidence.score

    @property
    def history(self) -> History | None:
        """The curves of the baseline, or of the run that was diagnosed."""
        return self.evidence.history

    def to_json(self) -> str:
        """The text of `report.json`."""
        return store.to_json(self.evidence).decode()

    def to_dict(self) -> dict[str, Any]:
        """The content of `report.json`, as plain dictionaries and lists."""
        return msgspec.json.decode(self.to_json())

    def to_html(self) -> str:
        """The text of `report.html`."""
        from fitdoctor.report.html import page

        return page(self.evidence)

    def save(self, folder: str | os.PathLike[str]) -> Path | None:
        """Write the result folder. An earlier result in it is kept; this returns where."""
        evidence, model = replace(self.evidence, format=FORMAT), None
        if evidence.model_id:
            from fitdoctor.store.model_file import model_id, to_bytes

            model = to_bytes(self.model)  # One that was opened from an older format has changed.
            evidence = replace(evidence, model_id=model_id(model))
        extras = {store.PAGE: replace(self, evidence=evidence).to_html().encode()}
        if self.evidence.suspects:
            import pandas as pd

            from fitdoctor.report.spreadsheet import to_csv

            suspects = pd.DataFrame(map(vars, self.evidence.suspects))
            extras[store.SUSPECTS] = to_csv(suspects).encode()
        if self.weights:
            extras[store.WEIGHTS] = self.weights
        return store.write(Path(folder), evidence, model, extras)

    def __rich__(self) -> Any:
        from fitdoctor.report.terminal import summary

        return summary(self.evidence)

    def __repr__(self) -> str:
        from fitdoctor.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from fitdoctor.report.html import framed

        return framed(self.to_html(), repr(self))
