"""Every number that the verdict on a logged or watched run turns on.

A change in a loss is a share of that loss. `benchmarks/runs.py` scores these choices.
"""

FEWEST_READINGS = 5  # of the validation loss, for any verdict but a plain one
PLAIN_RISE = 0.15  # over two readings running, which shows overfitting in an even shorter run
SMOOTHING = 0.1  # the share of a curve that one average covers

OVERFIT_RISE = 0.07  # of the last validation loss above its minimum
SUSTAINED = 4  # standard errors by which the averaged validation loss must have risen too
LIKELY = 3  # standard errors that will do for a large rise
LARGE_RISE = 0.10  # of the averaged validation loss
SLIGHT_RISE = 0.03  # of the averaged validation loss, which is a finding but not yet a verdict
LONE_JUMP = 3  # times any recent move, beyond which the last reading is one bad epoch
APART = 1.1  # validation over training loss, for a gap that counts as widening
WIDENING = 0.02  # of that gap per doubling of the run
IN_STEP = 0.5  # the correlation of the two losses' moves, above which a swing is the model's own
LOST_SCORE = 0.05  # of a metric's best value, which shows overfitting where no loss was logged

IMPROVING_GAIN = 0.05  # forecast from training as long again
GAIN_MARGIN = 3  # standard errors of the averaged validation loss that the forecast must clear too
RECENT = 0.2  # the share of a curve whose slope the forecast starts from
SLOPE_ERROR = 0.008  # per doubling of the run, above which the whole second half counts for more
LEEWAY = 2  # standard errors by which a fitted slope may be off
MOST_PACE = 2  # the most that a steepening training loss multiplies the forecast by

RISEN = 0.002  # of the last training loss above the first, in a log of whole epochs
STILL_LEARNING = 0.2  # a fall in the validation loss that excuses a risen training loss
SURE = 3  # standard errors, for a change in a noisy training loss
LOST_PROGRESS = 0.5  # the share of the training loss's fall that a collapse gives back
COLLAPSE = 2  # the last training loss over its lowest, in a collapse
RELAPSE = 0.10  # of the training loss above its lowest, which is worth a finding

LEARNED = 0.005  # the least fall in either loss that counts as learning
CREEP = 0.05  # the most that a training loss falls in all, if it only creeps
STEADY = 0.5  # of its fall in the first half, which a creeping loss repeats in the second
BARELY_BETTER = 0.03  # below ln(classes), where a creeping loss has not yet left guessing behind
NEAR_CHANCE = 0.05  # the share of the way from chance to a perfect score
GUESSING = 0.006  # how near both losses must stay to ln(classes)
CLASS_COUNTS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 100, 1000)  # tried where no accuracy confirms one
SHORT_OF_TARGET = 0.05  # of the loss above the target that the user gave

NOISY = 0.05  # the validation loss's scatter from one reading to the next
ERRATIC = 0.5  # a scatter that hides any trend
TRAIN_ABOVE = 0.10  # of the training loss above the validation loss, which is worth explaining
