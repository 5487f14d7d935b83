"""Is the training wired as intended? The part of that question that a running script answers."""

from fitdoctor.checks.registry import Answers, Question, failed, not_checked, passed
from fitdoctor.checks.training import (
    BatchOrder,
    FinalLosses,
    Frozen,
    NonFiniteOperation,
    OutputRange,
    RowMixing,
    Trials,
    Updates,
    Variation,
)
from fitdoctor.core.phrases import listing, number, percent, plural

QUESTION = Question("Does the training loop do what it is meant to?")

_TOO_FEW = not_checked("The run had too few steps to tell.")


@QUESTION.check("not-in-optimizer", "weights that the optimiser never changes", "broken")
def not_in_optimizer(updates: Updates) -> Answers:
    """The optimiser never changes some or all of the weights.

    Layers get gradients but never change, and no optimiser that takes steps holds them. It counts
    if that is true of all layers, or of one that was never trained or loaded. Gradients that are
    cleared between `backward` and the step count too.

    Make the optimiser after the model is complete, keep lists of layers in `nn.ModuleList`, and
    call `step()` between `backward()` and `zero_grad()`.
    """
    if updates.passes < 4 or not (updates.optimizer_steps > 2 or updates.is_over):
        return _TOO_FEW
    layers, is_all, untrained = updates.left_out
    if updates.lost:
        return failed(
            f"The optimiser never gets the gradients of {_layers(updates.lost)}: they are cleared "
            "after the backward pass and before its step.",
            "Call zero_grad() before backward(), or after step().",
            layers=updates.lost,
        )
    if layers and is_all and not updates.optimizer_steps:
        return failed(
            "Gradients are computed, but no optimiser takes a step and no weight ever changes.",
            "Call optimizer.step() after backward().",
            layers=layers,
        )
    if layers and is_all:
        return failed(
            "The optimiser holds none of this model's weights, so they never change.",
            "Make the optimiser from this model's parameters, after the model is complete.",
            layers=layers,
        )
    if untrained:
        return failed(
            f"The optimiser does not hold the weights of {_layers(untrained)}. They get "
            "gradients, but keep the random values that they began with.",
            "Make the optimiser after the model is complete, and keep lists of layers in "
            "nn.ModuleList, where model.parameters() finds them.",
            layers=untrained,
        )
    if layers:
        return passed(f"The optimiser leaves out {_layers(layers)}, whose weights look trained.")
    return None


@QUESTION.check("gradients-not-cleared", "gradients that are never cleared", "broken")
def gradients_not_cleared(updates: Updates) -> Answers:
    """PyTorch adds each gradient to the last one. Unless they are cleared, each update repeats all
    earlier ones.

    In most of the first updates, a weight's gradient still holds what an earlier update has used.
    Gradients that add up between two updates do not count.

    Call `optimizer.zero_grad()` once for each step, before `backward()`.
    """
    if not updates.stale:
        return _TOO_FEW if updates.passes < 5 else None
    return failed(
        f"The gradients of {_layers(updates.stale)} are not cleared between updates, so each "
        "update also repeats all earlier ones.",
        "Call optimizer.zero_grad() once for each step, before backward().",
        layers=updates.stale,
    )


@QUESTION.check("frozen-random", "frozen layers that were never trained", "broken")
def frozen_random(
    frozen: Frozen,
    outcome: FinalLosses | None,
    trials: Trials | None,
    *,
    unlearned: float = 0.5,
    gain: float = 0.25,
) -> Answers:
    """Frozen layers still hold random weights, as they do when pretrained weights were never
    loaded.

    The frozen layers' weights are as a usual initialisation draws them, and it does harm: the
    training loss stays above {unlearned:.0%} of a constant guess's, or the first steps lower it by
    {gain:.0%} more when those layers are trained too.

    Load the trained weights and check that no keys are missing, or let those layers train.
    """
    if not frozen.untrained:
        return None
    if not outcome:
        return not_checked(FinalLosses.missing)
    if outcome.unlearned < unlearned and not (
        outcome.unlearned > unlearned / 10
        and trials
        and trials.helps(Variation(unfreezes=True), 1 - gain)
    ):
        return passed("Some frozen layers look random, but the model learns all the same.")
    return failed(
        f"The weights of {_layers(frozen.untrained)} are frozen, and they are still the random "
        f"numbers of a new layer. The training loss ends at {percent(outcome.unlearned)} of that "
        "of a constant guess.",
        "Load trained weights into them, and check that load_state_dict reports no missing keys. "
        "Or train them, with requires_grad_(True).",
        layers=frozen.untrained,
    )


@QUESTION.check("rows-mixed", "rows of a batch that affect each other", "broken")
def rows_mixed(
    mixing: RowMixing, outcome: FinalLosses | None, *, unlearned: float = 0.15
) -> Answers:
    """The prediction for one row depends on the other rows of its batch, usually because two axes
    were confused.

    In evaluation mode, changing one row's input changes the predictions for other rows. Where the
    order of the rows makes no difference, as with batch statistics, it counts only if the loss
    stays above {unlearned:.0%} of a constant guess's.

    Give recurrent and attention layers `batch_first=True`, swap axes with `transpose` and not with
    `view`, and check each `dim`.
    """
    if not mixing.changed:
        return None
    if mixing.is_symmetric:
        if not outcome:
            return not_checked(FinalLosses.missing)
        if outcome.worse_share < unlearned:
            return passed("The rows of a batch affect each other, but the model learns well.")
    return failed(
        f"The model mixes the rows of a batch: changing the input of one row changed the "
        f"predictions for {mixing.changed:,} of the other {mixing.rows - 1:,}.",
        "Give recurrent and attention layers batch_first=True, swap axes with transpose and not "
        "with view or reshape, and check the dim of each softmax and mean.",
        changed=mixing.changed,
        rows=mixing.rows,
    )


@QUESTION.check("output-range", "an output that cannot reach its targets", "broken")
def output_range(output: OutputRange, *, outside: float = 0.05, floor: float = 0.02) -> Answers:
    """The model's last function keeps its output from reaching the values that it needs.

    The model ends in a function with a bounded range, such as ReLU or a sigmoid. Either the loss
    takes its output as logits, or {outside:.0%} of the targets lie outside that range, and with
    them {floor:.0%} of their variance.

    Remove that function from the end of the model.
    """
    name, bounds = output.function, f"between {output.low:g} and {output.high:g}"
    if output.high == float("inf"):
        bounds = f"at {output.low:g} or above"
    advice = f"Remove the {name} from the end of the model."
    if output.is_logits:
        return failed(
            f"The logits go through a {name}, which keeps them {bounds}. The model cannot rule a "
            "class out, and where the function is flat no gradient passes.",
            advice,
            function=name,
        )
    if output.outside < outside or output.floor < floor:
        return None
    return failed(
        f"The model ends in a {name}, which keeps its output {bounds}, but "
        f"{percent(output.outside)} of the targets lie outside that range.",
        advice,
        function=name,
        outside=output.outside,
    )


@QUESTION.check("unshuffled", "batches that are sorted by class", "broken")
def unshuffled(order: BatchOrder, *, sorted_share: float = 0.3) -> Answers:
    """The batches are sorted by class, so each one undoes what the last ones taught.

    Two rows of a training batch share their class far more often than chance gives:
    {sorted_share:.0%} of the way from chance to always.

    Shuffle the training rows in each epoch, as `DataLoader(..., shuffle=True)` does.
    """
    if order.alike - order.by_chance <= sorted_share * (1 - order.by_chance):
        return None
    return failed(
        f"The training batches are sorted by class: two rows of a batch have the same class "
        f"{percent(order.alike)} of the time, against {percent(order.by_chance)} in shuffled "
        "batches. Each batch undoes what the last ones taught.",
        "Shuffle the training rows in each epoch, as DataLoader(..., shuffle=True) does.",
        alike=order.alike,
        by_chance=order.by_chance,
    )


@QUESTION.check("non-finite-operation", "an operation that gives NaN or infinity", "broken")
def non_finite_operation(operation: NonFiniteOperation) -> Answers:
    """An operation such as a logarithm, a root or a division is used where it is undefined.

    In the first step that is not finite, one operation turns numbers of an ordinary size into NaN
    or infinity, or has no finite gradient for them.

    Clamp its input, or use a stable form such as `log_softmax` or `log1p`.
    """
    if not operation.name:
        return None
    fault = "has a gradient that is" if operation.is_in_gradient else "turns ordinary numbers into"
    return failed(
        f"At step {number(operation.step)}, the operation {operation.name} {fault} NaN or "
        "infinity, as a logarithm, a root or a division does at zero.",
        "Keep its input away from where it is undefined, with clamp(min=1e-6) or a small added "
        "number, or use a stable form such as log_softmax or log1p.",
        operation=operation.name,
        step=operation.step,
    )


def _layers(names: list[str]) -> str:
    return f"{plural('layer', len(names))} {listing(names, 3, repr)}"
