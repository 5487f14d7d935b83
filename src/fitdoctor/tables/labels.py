"""Which spellings count as the same label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fitdoctor.tables.table import fold

YES, NO = ("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0")
_SEXES = {"m", "f"}
_SLIP = 0.05  # the share of rows below which another spelling is a slip
MOST_VERSIONS = 50


def label_key(text: str) -> str:
    """The same key for all spellings of a label: " Red" and "red"; "01", 1 and 1.0."""
    key = fold(text)
    key = key.rstrip(".") or key
    if number := re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0*)?", key):
        return number[1] + number[2]
    return key


def exact_key(text: str) -> str:
    """The key of a label that only its case or its zeros tell from another."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def told_apart(keys: Iterable[str]) -> set[str]:
    """The `label_key`s that several of these labels share. Such labels match exactly."""
    shared = Counter(label_key(key) for key in keys if key == exact_key(key))
    return {key for key, count in shared.items() if count > 1}


def class_keys(classes: Iterable[object]) -> list[str]:
    written = [exact_key(str(label)) for label in classes]
    apart = told_apart(written)
    return [text if label_key(text) in apart else label_key(text) for text in written]


def distinct_labels(groups: Mapping[str, Counter[str]], keys: set[str]) -> set[str]:
    """Those `groups` of spellings, with their rows, that are not plainly one label.

    `keys` are all the column's `label_key`s.
    """
    numbers = {key: group for key, group in groups.items() if re.fullmatch(r"-?\d+", key)}
    words = {key: group for key, group in groups.items() if key not in numbers}
    apart = {key for key, group in numbers.items() if _zeros_matter(group, len(numbers))}
    if is_boolean(list(keys)) or keys == _SEXES:
        # Yy and Tt are genotypes, but Y, y, N and n are answers.
        return apart
    apart |= {key for key, group in words.items() if _case_matters(key, group, len(keys) == 1)}
    longest = max((len(key) for key in apart if key in words), default=0)
    # Where case tells some labels apart, it does so for all that are as short.
    return apart | {key for key in words if len(key) <= longest and key not in NO + YES}


def _is_slip(spellings: Counter[str]) -> bool:
    return max(spellings.values()) > (1 - _SLIP) * spellings.total()


def _zeros_matter(spellings: Counter[str], groups: int) -> bool:
    codes: Counter[str] = Counter()
    for text, rows in spellings.items():
        codes[re.sub(r"^\+|[.,]0?$", "", text)] += rows  # 1.0 is how a program wrote 1
    is_padded_count = groups >= 5 and max(map(len, codes)) == 2  # such as months
    return len(codes) > 1 and not is_padded_count and not _is_slip(codes)


def _case_matters(key: str, spellings: Counter[str], is_alone: bool) -> bool:
    written = {text.rstrip(".") for text in spellings}
    if len(written) == 1:
        return False
    if re.fullmatch(r"(?:([a-z])[/|]?\1+ ?)+", key):  # AA, Aa and aa; AaBb; the ratings AAA and Aaa
        return True
    usual = {t for t in written if t.islower() or t.isupper() or t in (t.title(), t.capitalize())}
    letters = len(re.findall(r"[^\W\d]", key))
    odd_allowed = 1 if letters > 3 else 0
    if len(written - usual) > odd_allowed and (" " not in key or letters <= 3):
        return True  # mW and MW, but not McDonald and MCDONALD
    if len(key) == 1:
        return is_alone or not _is_slip(spellings)
    # CO is not Co, but NY is ny.
    is_symbol = len(key) == letters == 2 and key.title() in written and key not in ("no", "ok")
    return is_symbol and key.upper() in written and not _is_slip(spellings)


def are_versions(texts: Sequence[str]) -> bool:
    """Whether 3.10 is not the number 3.1 here: it stands beside 3.1 or 3.9, and no 3.50 does."""
    if not all(re.fullmatch(r"\d+(\.\d+)?", t) for t in texts):
        return False
    padded = [text for text in texts if re.search(r"\.\d+0$", text)]

    def is_version(text: str) -> bool:
        neighbours = {text.rstrip("0"), text.partition(".")[0] + ".9"}
        return bool(re.search(r"\.[1-3]0+$", text) and neighbours.intersection(texts))

    return bool(padded) and all(map(is_version, padded))


def shortest(key: str) -> str:
    """A category that a dataframe held as 1.5 may be 1.50 in a file."""
    return re.sub(r"^(-?\d+)[.,](\d*?)0*$", r"\1.\2", key)


def is_boolean(keys: Sequence[str]) -> bool:
    return len(keys) == 2 and any(k in YES for k in keys) and any(k in NO for k in keys)


def codes_by_key(keys: Sequence[str]) -> dict[str, int]:
    """The place of each key. A boolean also takes the other words for yes and no."""
    codes = {key: code for code, key in enumerate(keys)}
    if is_boolean(keys):
        return {word: codes[key] for key in keys for word in (YES if key in YES else NO)}
    return codes
