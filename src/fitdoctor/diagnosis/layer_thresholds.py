"""Every number that a finding about the layers of a user's own network turns on."""

FADING = 1e-4  # a layer's gradient or output over that of the layer where its decline began
FAINT_LAYERS = 3  # in a row, with no stronger layer beyond them
HOPELESS_FADING = 1e-8  # a decline that counts whatever lies beyond, and is warned of at once
STEEPEST_FALL = 0.03  # the most that one layer counts toward a decline: a lone cliff is a gate
SWELLING = 1e3  # a layer's gradient over that of the last layers
AMPLIFYING = 30  # the growth from layer to layer that is enough beside a second sign of trouble
OVERSHOOT = 5  # the loss over what it would be if the last layer's output were small
FITTED = 0.5  # the loss over that of shuffled predictions, below which learning has not suffered

DEAD_SHARE = 0.9  # of a layer's units, off for every row
SATURATED_SHARE = 0.6  # of a layer's values, where a sigmoid or tanh is flat
FLAT_TANH = 2.65  # the input beyond which tanh has 2% of its slope; a sigmoid's is twice this
FLAT_SMOOTH = -6  # the input below which GELU, SiLU and their like are off
FEWEST_ROWS = 16  # rows times positions, to call a unit dead
FEWEST_UNITS = 8  # in a layer, to judge its share of dead units
PROBABILITY_SLACK = 0.01  # how far from 1 probabilities may sum

# While a run is watched.
CONFIRMATIONS = 2  # further checks in a row that must agree before a loss is warned of
PROGRESS = 0.2  # the fall in training loss, as a share of its first value, that shows learning
GRACE_STEPS = 50  # before uneven gradients and no progress are worth a warning
HOPELESS_SWELLING = 1e5  # a layer's gradient over the last layers' that is warned of at once
WEIGHT_GAIN = 100  # by which the first weights of a plain network would scale its inputs, or shrink
FEWEST_LAYERS = 4  # in such a network
SPIKE = 30  # a step's gradient over the largest of late
SPIKE_OVER_PEAK = 5  # and over the largest so far, since a fitted model's gradients vary widely
USUAL_RISE = 1.5  # the most that "the largest of late" grows in a step
USUAL_DECAY = 0.99  # and what it fades by
USUAL_STEPS = 3  # that set it at first
SKIPPED_STEPS = 24  # that show a collapsing loss scale: each skip halves it
SKIP_WINDOW = 64  # the steps among which they are counted
