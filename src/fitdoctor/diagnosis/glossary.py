"""What each finding's code means. `docs/reference.md` is generated from this."""

FINDINGS = {
    "The data and the score": {
        "leak": "One column alone all but determines the target. It is kept until you `--ignore` "
        "it. Dates, and a table's only input, are not checked.",
        "test-overlap": "The test table or the validation set repeats training rows.",
        "head-start": "A module beats a constant before training, so it may have seen the rows.",
        "wild-targets": "A target is [wild](recipes.md#data).",
        "wild-inputs": "An input is wild, and was clipped.",
        "noisy-labels": "Labels contradict the surest third of the predictions about as often as "
        "the middle third. Classes that overlap much can hide this.",
        "drift": "The start does clearly better on shuffled folds than on forward ones.",
        "numbers-as-classes": "A target of whole numbers was taken as classes, with no task given.",
        "many-levels": "A category has more levels than are told apart.",
        "id-column": "A column looks like an id, and was left out.",
        "repeated-rows": "Rows have copies, which were kept on the same side of every split.",
        "non-finite-data": "The loss is not finite, and the batch holds NaN or infinity.",
    },
    "What limits the treated model": {
        "trees-do-better": "Boosted trees clearly beat it: it lacks the capacity for the pattern.",
        "irrelevant-columns": "Selection steadily keeps few columns, and the best recipe loses "
        "nothing without the rest.",
        "needs-more-data": "The forecast for twice the rows is a gain worth having.",
        "noise-limited": "The last doubling of rows gained nothing worthwhile, and trees do no "
        "better.",
    },
    "The curves": {
        "diverged": "The loss or the gradients turn non-finite, or the loss blows up.",
        "large-gap": "Validation loss is far above training loss, without other signs of "
        "overfitting. In a log the two may not be comparable.",
        "overconfident": "Validation loss rises while accuracy, or a metric like it, holds.",
        "lost-accuracy": "Validation loss rises and the metric falls.",
        "slight-rise": "A steady rise in validation loss that is too small for a verdict.",
        "training-loss-rose": "Both losses rose, which points to the learning rate.",
        "at-chance": "The run does no better than guessing.",
        "train-above-validation": "Usual for a running loss with dropout or augmentation, and not "
        "a fault.",
        "noisy-validation": "The lowest point is partly luck.",
        "non-finite-validation": "Some readings were NaN or infinite, and were left out.",
    },
    "The layers": {
        "vanishing-gradients": "Gradients, or outputs, fall steeply over several layers in a row.",
        "exploding-gradients": "Gradients grow steeply toward the input, outputs grow until they "
        "spoil the loss, or one step's gradient is far above all before it.",
        "dead-units": "Nearly all of a layer's ReLU, GELU or similar units are off for every row.",
        "saturated-units": "Most of a hidden layer's sigmoid or tanh values lie where it is flat.",
        "detached": "A trainable layer affects the loss but gets no gradient.",
        "miswired-loss": "The output does not suit the loss. Nothing else is judged until it does.",
        "skipped-steps": "A `GradScaler` keeps skipping steps, so its scale is collapsing.",
    },
}
