"""What each remedy is, for any kind of model. Each backend's search space implements it."""

from typing import NamedTuple

from fitdoctor.core.evidence import MORE_DATA


class Remedy(NamedTuple):
    explanation: str
    is_essential: bool = False  # so it is tried even at quick effort
    # What it repairs, if it is for training that fails and not for underfitting or overfitting.
    repairs: str = ""


CATALOGUE = {
    "capacity": Remedy(
        "A larger or smaller model. A larger one fits finer patterns, and noise too.",
        is_essential=True,
    ),
    "longer-training": Remedy(
        "More epochs, or more and larger steps, for a model that had not finished learning.",
        is_essential=True,
    ),
    "higher-rate": Remedy("Larger steps, which go further in the same time.", is_essential=True),
    "lower-rate": Remedy("Smaller steps, which stay nearer to the pretrained weights."),
    "fewer-epochs": Remedy(
        "Ends training before the model has memorised its rows. A schedule is shortened to match.",
        is_essential=True,
    ),
    "freezing": Remedy("Leaves the earlier pretrained layers as they are.", is_essential=True),
    "decay-to-pretrained": Remedy(
        "Pulls the pretrained weights back toward the values that they began with."
    ),
    "class-balance": Remedy(
        "Draws each class equally often. That finds more of a rare class, and can raise the loss."
    ),
    "weight-decay": Remedy(
        "Shrinks all weights a little, so that only well-supported ones grow.",
        is_essential=True,
    ),
    "early-stopping": Remedy(
        "Watches a seventh of the training rows, and keeps the weights that did best on them.",
        is_essential=True,
    ),
    "subsampling": Remedy(
        "Grows each tree on a random share of the rows or columns, so that the trees do not all "
        "fit the same noise.",
        is_essential=True,
    ),
    "dropout": Remedy(
        "Switches off a share of the hidden units at each step, so that none can be relied on.",
    ),
    "l1": Remedy(
        "A constant pull toward zero, which sets weakly supported weights to exactly zero.",
    ),
    "augmentation": Remedy(
        "Trains on altered copies of the rows, so that no row can be memorised.",
    ),
    "mixup": Remedy("Trains on blends of two rows, with their targets blended alike."),
    "label-smoothing": Remedy(
        "Trains toward a little less than certainty, which curbs overconfidence.",
    ),
    "weight-averaging": Remedy(
        "Averages the weights of the later epochs, which evens out their noise.",
    ),
    "feature-selection": Remedy("Keeps the few columns that tell most about the target."),
    "pca": Remedy("Replaces the inputs by the few directions in which they vary most."),
    "cleaning": Remedy(
        "Trains without the rows whose targets other rows contradict. Scored rows keep theirs, so "
        "under log loss the extra confidence can cost more than the cleaning gains.",
    ),
    "categories": Remedy(
        "Reads whole numbers that may be codes, such as postal codes, as categories too.",
        is_essential=True,
    ),
    "log-target": Remedy(
        "Learns the target's logarithm, so that a few large values do not dominate training. "
        "Predictions and errors stay in the target's own units.",
        is_essential=True,
    ),
    "decision-rule": Remedy(
        "Divides each class's probability by its share of the training rows before choosing the "
        "largest, so that a rare class is predicted too.",
        is_essential=True,
    ),
    MORE_DATA: Remedy(
        "Estimated from the last doubling: the best recipe on all its training rows against half "
        "of them. The next doubling usually gains somewhat less.",
    ),
    "initialisation": Remedy(
        "First weights scaled to the activation, so that signals keep their size through layers.",
        repairs="gradients",
    ),
    "activation": Remedy(
        "ReLU in place of sigmoid or tanh, whose flat ends let little gradient through.",
        repairs="gradients",
    ),
    "normalisation": Remedy(
        "Rescales each hidden layer's values to a standard deviation of one.",
        repairs="gradients",
    ),
    "clipping": Remedy(
        "Shortens any gradient that is longer than a limit, so that no step is a leap.",
        repairs="gradients",
    ),
    "learning-rate": Remedy(
        "Steps of another order of magnitude, for training that overshoots or crawls.",
        repairs="steps",
    ),
    "standardise-inputs": Remedy(
        "Gives each input a mean of zero and a standard deviation of one.", repairs="scale"
    ),
    "standardise-targets": Remedy(
        "Trains on standardised targets, and scales the predictions back.", repairs="scale"
    ),
    "clear-gradients": Remedy("Clears the gradients before each step.", repairs="wiring"),
    "shuffling": Remedy("Shuffles the training rows in each epoch.", repairs="wiring"),
    "missing-weights": Remedy("Gives the optimiser the weights that it lacks.", repairs="wiring"),
    "unfreezing": Remedy("Trains the frozen layers too.", repairs="wiring"),
    "schedule": Remedy(
        "Makes the schedule of the learning rate last for the whole run.", repairs="wiring"
    ),
}
