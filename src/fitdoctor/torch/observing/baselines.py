"""The constant guess and the reference model, scored with the script's own loss."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fitdoctor.backends.torch.guessing import best_guess
from fitdoctor.checks.training import ReferenceScore
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.torch.observing.loss_calls import BCE_WITH_LOGITS, OF_CLASSES, total
from fitdoctor.torch.observing.rows import Sample
from fitdoctor.torch.observing.scoring import Scorer
from fitdoctor.torch.observing.step import Step

_MOST_CELLS = 1 << 20  # of predictions that are scored at once
_MOST_ROWS, _MOST_COLUMNS, _MOST_CLASSES = 6000, 256, 200
_CONTEXT = 3  # tokens, from which the reference model predicts the next
_SMALLEST = 1e-6
_GUESSED_STEPS = 8


def joined(scorer: Scorer, targets: list[Tensor | None]) -> Tensor | None:
    """One row for each prediction, with each position of a sequence or an image as a row."""
    if not targets or any(target is None for target in targets):
        return None
    parts = [target.detach().cpu() for target in targets if target is not None]
    if scorer.classes:
        return torch.cat([scorer.labels(part) for part in parts])
    width = scorer.shape[1:].numel()
    parts = [part.reshape(-1, width).float() for part in parts if part.numel() % width == 0]
    return torch.cat(parts) if parts else None


def constant_loss(scorer: Scorer, train: Tensor, scored: Tensor) -> float | None:
    """Of the guess that suits the training targets, as `joined` gives them."""
    if scorer.classes:
        counts = train[train >= 0].bincount(minlength=scorer.classes) + 0.5
        # With weights for the classes, an even guess may be the better one.
        guesses = [counts / counts.sum(), torch.full_like(counts, 1 / len(counts))]
    else:
        guesses = [train.nan_to_num(math.nan, math.nan, math.nan).nanmean(0)]
    losses = [_loss(scorer, guess.expand(len(scored), -1), scored) for guess in guesses]
    return min(filter(None, losses), default=None)


def constant_of_other_losses(steps: list[Step]) -> float:
    """Of the further parts of a loss that is a sum, each with the constant that suits it best."""
    losses = []
    for calls in zip(*(step.other_calls for step in steps[:_GUESSED_STEPS]), strict=True):
        first, loss = calls[0], calls[0].criterion
        alike = [call for call in calls if call.target.shape == first.target.shape]
        output = first.prediction.expand(len(first.target), *first.prediction.shape[1:])
        guess = best_guess(loss.value, [output], [call.target for call in alike])
        losses.append(np.mean([total([loss(guess(output), call.target)]) for call in alike]))
    return float(sum(losses))


def _loss(scorer: Scorer, predictions: Tensor, targets: Tensor) -> float | None:
    """Predictions are values, or the probabilities of the classes."""
    like = scorer.step.target
    if like is None:
        return None
    rows = torch.nonzero(targets >= 0 if scorer.classes else targets.isfinite().all(1))[:, 0]
    rows = rows[:: len(rows) * predictions.shape[1] // _MOST_CELLS + 1]
    predictions, targets = predictions[rows].float().to(like.device), targets[rows].to(like.device)
    if scorer.task == "binary":
        predictions = predictions[:, 1]
    if scorer.task == "classes" and like.is_floating_point():
        targets = nn.functional.one_hot(targets, scorer.classes)
    if scorer.task != "classes":
        predictions, targets = (t.reshape(-1, *scorer.shape[1:]) for t in (predictions, targets))
    logs, logits = predictions.clamp(min=_SMALLEST).log(), predictions.logit(_SMALLEST)
    if scorer.step.signature and (criterion := scorer.criterion):
        forms = dict.fromkeys(OF_CLASSES, logs) | {BCE_WITH_LOGITS: logits}
        given = forms.get(criterion.name, predictions)
        given = given.to(like.dtype) if like.is_floating_point() else given
        losses = [total([criterion(given, targets.to(like.dtype))])]
    else:
        options = {"classes": [logs, predictions], "binary": [logits]}.get(scorer.task or "")
        losses = [scorer.loss(each, targets) or 0 for each in options or [predictions]]
    return min((loss for loss in losses if 0 < loss < math.inf), default=None)


def reference_score(
    scorer: Scorer, train: Sample, held_out: Sample | None
) -> ReferenceScore | None:
    """Without `held_out`, the last quarter of the training rows is scored."""
    from fitdoctor.study.held_out import predict_held_out

    if not scorer.task or scorer.classes > _MOST_CLASSES or scorer.step.other_calls:
        return None
    ours, theirs = (table_of(scorer, each) if each else None for each in (train, held_out))
    if ours and not held_out:
        (x, y), cut = ours, 3 * len(ours[0]) // 4
        ours, theirs = (x[:cut], y[:cut]), (x[cut:], y[cut:])
    if not ours or not theirs or ours[0].shape[1] != theirs[0].shape[1]:
        return None
    x, y = np.concatenate([ours[0], theirs[0]]), torch.cat([ours[1], theirs[1]])
    if y.ndim > 1 and y.shape[1] > 3:
        return None
    count, levels = len(ours[0]), np.full(x.shape[1], scorer.classes * _is_per_token(train))
    columns = tuple(map(str, range(x.shape[1])))
    sets = [
        Dataset(x, levels, columns, column.double().numpy(), scorer.classes)
        for column in y.reshape(len(y), -1).T
    ]
    predicted = torch.as_tensor(np.hstack([predict_held_out(data, count) for data in sets]))
    loss = _loss(scorer, predicted, theirs[1])
    constant = constant_loss(scorer, ours[1], theirs[1])
    if loss is None or constant is None:
        return None
    return ReferenceScore(loss, constant, count)


def table_of(scorer: Scorer, sample: Sample) -> tuple[Floats, Tensor] | None:
    """The different rows as columns of numbers, with their targets."""
    if not sample.inputs or (y := joined(scorer, sample.targets)) is None:
        return None
    if _is_per_token(sample):
        x = np.concatenate([_contexts(batch) for batch in sample.inputs])
        rows: Ints = np.arange(len(y))
        if len(x) != len(y) or x.max() >= scorer.classes:
            return None
    elif len(y) != len(sample.hashes):
        return None
    else:
        parts = [_token_counts(b) if sample.is_tokens else _shrunk(b) for b in sample.inputs]
        if len({part.shape[1] for part in parts}) > 1:
            return None
        x, rows = np.concatenate(parts), sample.first_seen
        if len(rows) < _MOST_COLUMNS // 8 < len(x) and scorer.classes:
            rows = np.arange(len(x))  # few different inputs, whose labels vary
    is_usable = (y >= 0 if scorer.classes else y.isfinite().all(1)).numpy()
    rows = rows[is_usable[rows] & np.isfinite(x[rows]).all(1)]
    rows = rows[:: (len(rows) - 1) // _MOST_ROWS + 1] if len(rows) else rows
    return (np.ascontiguousarray(x[rows], np.float32), y[rows]) if len(rows) > 1 else None


def _is_per_token(sample: Sample) -> bool:
    """Whether each token of a sequence has a class of its own."""
    inputs, target = sample.inputs[0], sample.targets[0]
    is_tokens = inputs.ndim == 2 and sample.is_tokens
    return is_tokens and target is not None and target.numel() == inputs.size > len(inputs)


def _contexts(tokens: Floats) -> Floats:
    padded = np.pad(tokens, ((0, 0), (_CONTEXT - 1, 0)), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT, 1).reshape(-1, _CONTEXT)


def _token_counts(batch: Floats) -> Floats:
    """Of single tokens and of neighbouring pairs, hashed to a fixed number of columns."""
    tokens: Ints = batch.reshape(len(batch), -1).astype(np.int64)
    counts, rows = np.zeros((len(tokens), 2 * _MOST_COLUMNS)), np.arange(len(tokens))[:, None]
    np.add.at(counts, (rows, tokens % _MOST_COLUMNS), 1)
    pairs = (17 * tokens[:, :-1] + tokens[:, 1:]) % _MOST_COLUMNS
    np.add.at(counts, (rows, _MOST_COLUMNS + pairs), 1)
    return counts


def _shrunk(batch: Floats) -> Floats:
    """Images and long rows are averaged down."""
    if batch[0].size <= 4 * _MOST_COLUMNS and (batch.ndim < 4 or batch[0].size <= _MOST_COLUMNS):
        return batch.reshape(len(batch), -1)
    values = torch.as_tensor(batch)
    if batch.ndim == 4 and batch.shape[1] <= 4:
        side = math.isqrt(_MOST_COLUMNS // batch.shape[1])
        return nn.functional.adaptive_avg_pool2d(values, side).flatten(1).numpy()
    return nn.functional.adaptive_avg_pool1d(values.flatten(1), _MOST_COLUMNS).numpy()
