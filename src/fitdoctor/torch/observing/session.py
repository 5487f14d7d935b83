"""Observes all training from its start to its end: what `run` and `watch()` share."""

from collections import deque
from collections.abc import Callable, Sequence
from time import thread_time
from typing import ClassVar, NamedTuple

from fitdoctor.checks.verdict import WIRING_QUESTIONS
from fitdoctor.core.evidence import Evidence, Finding
from fitdoctor.core.runs import RunCurves
from fitdoctor.torch.observing.examination import Examination
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.observer import Events, Observer
from fitdoctor.torch.observing.patches import Patches

_MOST_FITS = 100
_SECONDS_AT_THE_END, _SECONDS_BEFORE = 2.5, 1.0  # for trials, over all fits
_FEWEST_STEPS = 4  # of a fit that is reported beside others


class _Examined(NamedTuple):
    number: int
    steps: int
    evidence: Evidence


class Session:
    """`warn` hears of each fault as soon as it shows, with the step."""

    running: ClassVar["Session | None"] = None

    def __init__(self, warn: Callable[[int, Finding], None], transcribes: bool = False) -> None:
        self.warn = warn
        self.observer = Observer(Events(self._on_progress, self._on_end), transcribes)
        self.failure = ""  # why the observing ended early
        self._patches = Patches(self.observer, self._on_error)
        self._ended: deque[_Examined] = deque(maxlen=_MOST_FITS)
        self._warned: set[str] = set()
        self._seconds = _SECONDS_BEFORE

    def start(self) -> None:
        self._patches.install()
        Session.running = self

    def stop(self) -> None:
        Session.running = None
        self._patches.remove()
        for fit in self.observer.fits:
            fit.close()

    def evidence(self, printed: Sequence[RunCurves] = ()) -> list[Evidence]:
        """Of each fit so far, in the order in which they began."""
        fits, end = list(self._ended), thread_time() + _SECONDS_AT_THE_END
        is_alone = len(printed) == len(self.observer.fits) == 1 and not fits
        with self._patches.paused():
            for fit in reversed(self.observer.fits):
                fit.settle()
                if self.failure and self.failure not in fit.notes:
                    fit.notes.append(self.failure)
                examination = Examination(
                    fit, printed[0] if is_alone else None, end - thread_time(), is_over=True
                )
                fits.append(_Examined(fit.number, fit.steps, examination.evidence()))
        fits.sort(key=lambda fit: fit.number)
        reported = [fit for fit in fits if fit.steps >= _FEWEST_STEPS] or fits[-1:]
        return [fit.evidence for fit in reported]

    @property
    def last_fit(self) -> FitRecord | None:
        """That of the last of the reports, if it had not ended before the script did."""
        fits = [fit for fit in self.observer.fits if fit.steps >= _FEWEST_STEPS]
        fit = max(fits, key=lambda fit: fit.number, default=None)
        later = (each.number for each in self._ended if each.steps >= _FEWEST_STEPS)
        return fit if fit and fit.number > max(later, default=-1) else None

    def _on_progress(self, fit: FitRecord) -> None:
        is_first = fit.number == 0
        if not is_first and self._seconds <= 0:
            return
        start = thread_time()
        evidence = Examination(fit, None, 0, is_over=False).evidence(WIRING_QUESTIONS)
        if not is_first:
            self._seconds -= thread_time() - start
        for finding in evidence.findings:
            # Without the end of the run, a script's scores on training rows look like overlap.
            if finding.code not in self._warned and finding.code != "test-overlap":
                self._warned.add(finding.code)
                self.warn(fit.steps, finding)

    def _on_end(self, fit: FitRecord) -> None:
        start = thread_time()
        evidence = Examination(fit, None, self._seconds, is_over=True).evidence()
        self._ended.append(_Examined(fit.number, fit.steps, evidence))
        self._seconds -= thread_time() - start

    def _on_error(self, error: Exception) -> None:
        self.failure = (
            f"fitdoctor stopped observing after an error of its own ({type(error).__name__}). The "
            "training went on, and the report covers the steps before that."
        )
