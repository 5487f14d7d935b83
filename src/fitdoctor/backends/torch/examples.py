"""A user's rows: held as tensors where that is safe, and else read from their dataset each time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fitdoctor.backends.torch.batches import are_equal, tensor_leaves
from fitdoctor.backends.torch.engine.order import SHUFFLED, Order, SamplerOrder
from fitdoctor.core.arrays import Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import spaced

_MOST_HELD_BYTES = 2_000_000_000
_CHUNK_ROWS = 256
_READ_TWICE = 128


@dataclass(frozen=True, eq=False)
class Examples:
    count: int
    tensors: Any = None  # a batch of all rows
    dataset: Any = None
    eval_dataset: Any = None  # the dataset without its random transforms
    collate: Callable[[list[Any]], Any] = data.default_collate
    source: str = "dataset"  # Python for a Dataset of these rows, given the user's `dataset`

    @property
    def collates(self) -> bool:
        """Whether the user's own function makes the batches."""
        return self.collate is not data.default_collate

    def read(self, rows: Ints, training: bool = False) -> Any:
        """A batch, as the user's own loader would give it."""
        if self.tensors is None:
            return self.collate(_items(self.dataset if training else self.eval_dataset, rows))
        index = torch.from_numpy(rows)
        return tree_map(lambda each: each.index_select(0, index.to(each.device)), self.tensors)

    def chunks(self) -> Iterator[tuple[int, Any]]:
        """All rows, as batches with their sizes."""
        for start in range(0, self.count, _CHUNK_ROWS):
            rows = np.arange(start, min(start + _CHUNK_ROWS, self.count))
            yield len(rows), self.read(rows)

    def near(self, device: torch.device) -> "Examples":
        """On the GPU, if there is ample room."""
        if device.type != "cuda" or self.tensors is None:
            return self
        if _bytes(self.tensors) > torch.cuda.mem_get_info(device)[0] / 4:
            return self
        return replace(self, tensors=tree_map(lambda each: each.to(device), self.tensors))


def as_examples(
    given: Any, what: str, dtype: torch.dtype, collate: Any = None, eval_dataset: Any = None
) -> Examples:
    """`what` is the argument's name. NumPy's floats take the model's `dtype`."""
    if isinstance(given, data.DataLoader):
        dataset = _dataset_of(given, what)
        source = "dataset.dataset"
        if dataset is not given.dataset:
            source = f"torch.utils.data.Subset({source}, dataset.sampler.indices)"
        examples = as_examples(dataset, what, dtype, collate or given.collate_fn, eval_dataset)
        return replace(examples, source=source)
    collate = collate or data.default_collate
    if (
        type(given) is data.TensorDataset
        and collate is data.default_collate
        and eval_dataset is None
    ):
        return replace(_from_columns(given.tensors, what, dtype), source="dataset")
    if _is_columns(given):
        return _from_columns(given, what, dtype)
    if isinstance(given, data.IterableDataset | Tensor | np.ndarray) or not all(
        hasattr(given, name) for name in ("__len__", "__getitem__")
    ):
        raise InputError(
            f"`{what}` must be (inputs, targets) tensors, a dict of tensors, or a Dataset with a "
            f"length and an index, since its rows are split and read often; got "
            f"{type(given).__name__}."
        )
    if not len(given):
        raise InputError(f"`{what}` has no rows.")
    if isinstance(eval_dataset, data.DataLoader):
        eval_dataset = _dataset_of(eval_dataset, "eval_dataset")
    if eval_dataset is not None and len(eval_dataset) != len(given):
        raise InputError(
            f"`eval_dataset` must hold the same rows as `dataset`, in the same order; it has "
            f"{len(eval_dataset):,} and not {len(given):,}."
        )
    examples = Examples(
        len(given), None, given, given if eval_dataset is None else eval_dataset, collate
    )
    _check_repeatable(examples, what if eval_dataset is None else "eval_dataset")
    return examples if eval_dataset is not None or examples.collates else _held(examples)


def _is_columns(given: Any) -> bool:
    def is_column(part: Any) -> bool:
        if isinstance(part, Mapping):  # such as a tokeniser's output
            return not isinstance(given, list) and _is_columns(part)
        if isinstance(part, list) and not isinstance(given, list):
            return bool(part) and isinstance(part[0], int | float)
        return isinstance(part, Tensor) or hasattr(part, "__array__")

    parts = list(given.values()) if isinstance(given, Mapping) else given
    return isinstance(parts, tuple | list) and bool(parts) and all(map(is_column, parts))


def _from_columns(given: Any, what: str, dtype: torch.dtype) -> Examples:
    def converted(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: converted(value) for key, value in part.items()}
        if isinstance(part, Tensor):
            return part.detach()
        try:
            tensor = torch.tensor(np.ascontiguousarray(part))
        except TypeError as error:
            raise InputError(f"`{what}` must hold numbers. Encode its text first.") from error
        if tensor.ndim == 1 and tensor.dtype in (torch.int8, torch.int16, torch.int32):
            return tensor.long()  # as losses want their labels
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    tensors = converted(given) if isinstance(given, Mapping) else list(map(converted, given))
    counts = {len(leaf) if leaf.ndim else 0 for leaf in tree_leaves(tensors)}
    if len(counts) > 1 or not min(counts):
        raise InputError(
            f"The tensors in `{what}` must have the same number of rows, and some; they have "
            f"{' and '.join(map(str, sorted(counts)))}."
        )
    return Examples(min(counts), tensors, source=_source(given, tensors))


def _source(given: Any, tensors: Any, path: str = "dataset") -> str:
    if isinstance(given, Tensor):
        return path
    if isinstance(tensors, Tensor):
        values = f"{path}.values" if hasattr(given, "values") else path
        return f"torch.tensor({values}, dtype={tensors.dtype})"
    keys = list(given) if isinstance(given, Mapping) else range(len(given))
    parts = {key: _source(given[key], tensors[key], f"{path}[{key!r}]") for key in keys}
    is_plain = all(isinstance(given[key], Tensor) for key in keys)
    if isinstance(given, Mapping):
        entries = ", ".join(f"{key!r}: {part}" for key, part in parts.items())
        listed = path if is_plain else f"{{{entries}}}"
        return f"torch.utils.data.StackDataset(**{listed})"
    if is_plain:
        return f"torch.utils.data.TensorDataset(*{path})"
    return f"torch.utils.data.StackDataset({', '.join(parts.values())})"


def _dataset_of(loader: Any, what: str) -> Any:
    sampler, usual = getattr(loader.batch_sampler, "sampler", None), loader.dataset
    if isinstance(sampler, data.SubsetRandomSampler):
        return data.Subset(usual, list(map(int, sampler.indices)))
    is_followed = type(loader.batch_sampler) is data.BatchSampler
    if what != "dataset":
        is_followed = isinstance(sampler, data.RandomSampler | data.SequentialSampler)
    if not is_followed and not isinstance(usual, data.IterableDataset):
        raise InputError(
            f"The loader given as `{what}` picks its batches in a way of its own, which cannot be "
            "followed. Give its dataset, or a Subset of it."
        )
    return usual


def order_of(given: Any) -> Order:
    """That in which a loader gives its rows."""
    if not isinstance(given, data.DataLoader):
        return SHUFFLED
    batches: Any = given.batch_sampler
    sampler, rows = batches.sampler, len(given.dataset)  # type: ignore[arg-type]
    drawn = len(sampler) if hasattr(sampler, "__len__") else len([*islice(sampler, rows)])
    is_shuffle = type(sampler) is data.RandomSampler and not sampler.replacement and drawn == rows
    if (is_shuffle and not batches.drop_last) or isinstance(sampler, data.SubsetRandomSampler):
        return SHUFFLED
    return SamplerOrder(sampler, rows, drawn, batches.drop_last)


def _items(dataset: Any, rows: Ints) -> list[Any]:
    if callable(many := getattr(dataset, "__getitems__", None)):
        return many(rows.tolist())
    return [dataset[row] for row in rows.tolist()]


def _check_repeatable(examples: Examples, what: str) -> None:
    rows = spaced(np.arange(examples.count), _READ_TWICE)
    try:
        first = tree_map_only(Tensor, torch.clone, examples.read(rows))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The rows of `{what}` cannot be batched: {error}. If they differ in length, pass "
            "the collate_fn that your loader uses."
        ) from error
    if not all(map(are_equal, _tensors_in(first), _tensors_in(examples.read(rows)))):
        way_out = (
            "Pass the same rows without the random transform as eval_dataset=, to score on."
            if what == "dataset"
            else "Scores need rows without a random transform."
        )
        raise InputError(f"Reading the same rows of `{what}` twice gave other values. {way_out}")


def _held(examples: Examples) -> Examples:
    first = examples.read(np.arange(1))
    is_numeric = all(isinstance(leaf, Tensor) for leaf in tree_leaves(first))
    if is_numeric and _bytes(first) * examples.count <= _MOST_HELD_BYTES:
        with suppress(RuntimeError):  # Rows that differ in shape stay in the dataset.
            batches = [batch for _, batch in examples.chunks()]
            joined = tree_map(lambda *parts: torch.cat(parts).detach(), *batches)
            return Examples(examples.count, joined)
    return examples


def _tensors_in(batch: Any) -> list[Tensor]:
    return tensor_leaves(dict(batch) if isinstance(batch, Mapping) else batch)


def _bytes(batch: Any) -> int:
    return sum(leaf.nbytes for leaf in _tensors_in(batch))
