"""Every number that a study's verdict or findings turn on. `docs/reference.md` lists them."""

ONE_SIDED_TAIL = 0.05  # the chance of error allowed to one comparison, planned in advance
NEGLIGIBLE_GAIN = 0.01  # as a share of the start's error
WORTHWHILE_GAIN = 0.05  # likewise
PLAIN_SIGNAL = 0.10  # a gain over the constant that counts even if few rows leave it uncertain
PLAIN_SIGNAL_ROWS = 40  # the rows that this takes

GAP = 1.1  # validation error over training error
LARGE_GAP = 1.5  # likewise

BLOW_UP = 10  # training error over its first value
STALLED = 0.9  # training error over the constant's
OUT_OF_REACH = 1.5  # likewise, above which a user's model underfits whatever the signal
VANISHING = 1e-3  # a layer's first gradient over the last layer's, on a table
EXPLODING = 1e3  # the length of a layer's first gradient, with inputs and target standardised

OVERCONFIDENT_RISE = 0.10  # of validation log loss above its minimum
ACCURACY_KEPT = 0.01  # the rise in error rate that still counts as none
NEARLY_EXACT = 0.005  # error over the constant's, below which no limit is worth naming
DRIFT = 0.10  # the gain from shuffling time

LEAK_NUMBERS = 0.995  # the share of the target's variation that one column explains
LEAK_CLASSES = 0.97  # likewise
HEAD_START = 0.2  # an untrained module's gain over the constant that suggests it saw the rows
MEMORISED = 0.02  # its loss over the constant's that shows it
STEADY = 0.8  # the share of folds in which selection keeps a column
NOISY_LABELS = 0.04  # the share of the surest predictions that labels contradict
