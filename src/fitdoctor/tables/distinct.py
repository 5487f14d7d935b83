"""A column's distinct values, and which of them are one label."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.tables.labels import (
    codes_by_key,
    distinct_labels,
    exact_key,
    label_key,
    shortest,
    told_apart,
)
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.table import Table, is_compact, listing

NO_LABEL = r"(?i)^(|\?|n/a|nan|null|<na>|#n/a|#(div/0|value|ref|num|null)!|#name\?)$"
# Among labels these can be meant: Namibia, no garage, the negative class.
NO_VALUE = NO_LABEL + r"|^(na|n\.a\.?|nat|none|nil|missing|\\n|[-–—.]+|[-+]?(inf|infinity|∞))$"
_SIMPLE = ("string", "boolean", "categorical")


class DistinctValues:
    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        self.series = table.frame[name]  # with the rows that are not selected

    def per_row(self, values: Floats) -> Floats:
        """From one number per distinct value to one per row."""
        return np.append(np.where(np.isinf(values), np.nan, values), np.nan)[self.codes]

    def rows_with(self, chosen: Flags) -> Flags:
        """From one flag per distinct value to one per row."""
        return np.append(chosen, False)[self.codes]

    def error(self, faulty: Flags, problem: str) -> InputError:
        """An error about the first of the `faulty` rows."""
        row = int(faulty.argmax())
        value = self.texts[self.codes[row]].as_py()[:60]
        return InputError(f"Column {self.name!r}, {self.table.where(row)}: {value!r} {problem}")

    @cached_property
    def _factorized(self) -> tuple[Ints, pd.Index]:
        series = self.series
        if not len(series):  # pyarrow 18 cannot join no chunks
            return np.zeros(0, np.int64), pd.Index([], dtype=object)
        if is_compact(series):
            stored = pa.chunked_array(pa.array(series)).combine_chunks()
            codes = stored.indices.fill_null(-1).to_numpy()
            distinct = pd.Index(stored.dictionary.to_pandas())
        else:
            if series.dtype.kind == "O" and pd.api.types.infer_dtype(series) not in _SIMPLE:
                series = series.astype(object).map(str, na_action="ignore")  # lists, or True and 1
            codes, values = series.factorize()
            distinct = pd.Index(values)
        codes = self.table.selected(codes)
        used = pd.unique(codes)
        used = used[used >= 0]
        renumbered = np.full(len(distinct) + 1, -1)
        renumbered[used] = np.arange(len(used))
        return renumbered[codes], distinct[used]

    @property
    def codes(self) -> Ints:
        """For each row, the index of its distinct value; -1 for a null."""
        return self._factorized[0]

    @property
    def distinct(self) -> pd.Index:
        return self._factorized[1]

    @cached_property
    def holds_text(self) -> bool:
        return self.series.dtype.kind == "O" and self.distinct.inferred_type == "string"

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    @cached_property
    def texts(self) -> pa.Array:
        """The distinct values as trimmed text."""
        written = self.distinct if self.holds_text else self.distinct.astype("str")
        texts = pa.chunked_array(pa.array(written, pa.large_string())).combine_chunks()
        # Before version 26, Arrow's own NFKC takes accents off their letters.
        is_foreign = pc.invert(pc.string_is_ascii(texts))
        if len(foreign := texts.filter(is_foreign)):
            normal = [unicodedata.normalize("NFKC", text) for text in foreign.to_pylist()]
            texts = pc.replace_with_mask(texts, is_foreign, pa.array(normal, texts.type))
        return pc.utf8_trim_whitespace(texts)

    @cached_property
    def _loose_keys(self) -> list[str]:
        pairs = zip(self.texts.to_pylist(), matches(self.texts, NO_LABEL), strict=True)
        return ["" if missing else label_key(text) for text, missing in pairs]

    @cached_property
    def keys(self) -> list[str]:
        """The distinct values as labels to match; "" where missing."""
        return self._keys(self.keys_apart)

    @cached_property
    def keys_apart(self) -> set[str]:
        """The `label_key`s that stand for several labels here."""
        if len(set(self._loose_keys)) == len(self._loose_keys):
            return set()
        spellings = Counter(self._loose_keys)
        groups: dict[str, Counter[str]] = {}
        for place, key in enumerate(self._loose_keys):
            if key and spellings[key] > 1:
                text = exact_key(self.texts[place].as_py())
                groups.setdefault(key, Counter())[text] += int(self.counts[place])
        apart = distinct_labels(groups, set(spellings) - {""})
        return {key for key in apart if len(groups[key]) > 1}

    def _keys(self, apart: set[str]) -> list[str]:
        if not apart:
            return self._loose_keys
        pairs = zip(self._loose_keys, self.texts.to_pylist(), strict=True)
        return [exact_key(text) if key in apart else key for key, text in pairs]

    def label_codes(self, keys: Sequence[str], are_versions: bool = False) -> Floats:
        """For each row, the index of its label among `keys`; NaN if it is none of them."""
        index, apart = codes_by_key(keys), told_apart(keys)
        if (apart or are_versions) and self.series.dtype.kind in "iuf":
            return self._codes_of_numbers(keys)
        found = self._keys(apart)
        codes = [index[k] if k in index else index.get(shortest(k), np.nan) for k in found]
        return self.per_row(np.array(codes, dtype=np.float64))

    def _codes_of_numbers(self, keys: Sequence[str]) -> Floats:
        """For a column that has lost the zeros which its labels had."""
        places: dict[str, list[int]] = {}
        for place, key in enumerate(keys):
            places.setdefault(shortest(label_key(key)), []).append(place)
        found = [places.get(key, []) for key in self._loose_keys]
        if (doubtful := np.array([len(each) > 1 for each in found], dtype=bool)).any():
            labels = listing([keys[place] for place in found[doubtful.argmax()]])
            raise self.error(
                self.rows_with(doubtful),
                f"could be any of the labels {labels}. Give the column as text, or pass the "
                "file's path as the table.",
            )
        return self.per_row(np.array([each[0] if each else np.nan for each in found]))
