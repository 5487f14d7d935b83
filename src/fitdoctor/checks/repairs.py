"""Faults in the wiring that a study shows by repairing them."""

from fitdoctor.checks import loop, wiring
from fitdoctor.checks.gains import WORTHWHILE_GAIN
from fitdoctor.checks.registry import Answer, Answers, failed, not_checked, passed
from fitdoctor.checks.studies import Experiments
from fitdoctor.checks.training import BatchSchedule, Frozen
from fitdoctor.core.phrases import listing, number, percent


@loop.QUESTION.also("frozen-random")
def frozen_random(frozen: Frozen, study: Experiments, *, gain: float = WORTHWHILE_GAIN) -> Answers:
    """In `treat`, the harm is that training those layers too lowers the validation error by
    {gain:.0%}."""
    if not frozen.untrained:
        return None
    layers = listing(frozen.untrained, 3, repr)
    fault = f"The weights of {layers} are frozen, and are still the random numbers of a new layer."
    advice = "Load trained weights into them. Or train them, with requires_grad_(True)."
    return _if_repair_gains(study, "unfreezing", gain, fault, advice, layers=frozen.untrained)


@wiring.QUESTION.also("rate-collapsed")
def rate_collapsed(
    schedule: BatchSchedule, study: Experiments, *, gain: float = WORTHWHILE_GAIN
) -> Answers:
    """In `treat`, a schedule that steps after every batch is near zero by half of the run, and a
    slower one lowers the validation error by {gain:.0%}."""
    rates = schedule.rates.values
    fault = (
        f"The schedule steps after every batch, and takes the learning rate from "
        f"{number(rates.max())} to {number(rates[len(rates) // 2])} by half of the run."
    )
    advice = 'Pass scheduler_interval="epoch", or give the schedule its lengths in batches.'
    return _if_repair_gains(study, "schedule", gain, fault, advice, last_rate=float(rates[-1]))


def _if_repair_gains(
    study: Experiments, remedy: str, gain: float, fault: str, advice: str, **evidence: object
) -> Answer:
    """A gain that may be luck is named, since the study goes on from it, but decides no verdict."""
    tried = [each for each in study.comparisons if each.remedy == remedy]
    if not tried:
        return not_checked("The study did not measure the repair.")
    best = max(tried, key=lambda each: each.difference.gain)
    if best.difference.gain < gain:
        return passed(f"{fault} Repairing that gains little or nothing.")
    result = f"{best.subject} lowers the validation error by {percent(best.difference.gain)}."
    return failed(f"{fault} {result}", advice, study.is_sure(best), **evidence)
