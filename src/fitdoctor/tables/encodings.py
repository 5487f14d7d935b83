"""The encoding of a text table."""

import re

import chardet
import numpy as np

from fitdoctor.core.errors import InputError
from fitdoctor.tables.files import File

# A table has too little prose to tell all code pages apart, so only the common ones compete.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
# These win only by a clear margin, on the words that are not ASCII.
_RARER = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"]
_RARER += ["koi8-r", "cp932", "cp949", "big5"]
_FOREIGN_WORD = re.compile(rb"(?<![@-z])[@-z]*+[\x80-\xff][@-~\x80-\xff]*")
_SAMPLE_SIZE, _WORDS_SIZE = 1 << 25, 1 << 20  # in bytes


def detect_encoding(file: File) -> str:
    with file.open() as stream:
        sample = stream.read(_SAMPLE_SIZE + 1)  # one more, or a cut character would count as bad
    found = chardet.detect(
        sample, max_bytes=_SAMPLE_SIZE, include_encodings=ENCODINGS, no_match_encoding=None
    )
    if found["encoding"] is None:
        raise InputError(
            f"{file} is not a text table. Save it as UTF-8 CSV, Parquet or .xlsx, "
            "or name its --encoding."
        )
    encoding = found["encoding"].replace("ascii", "utf-8")  # the rest of the file may be more
    return encoding if encoding.lower().startswith("utf") else _code_page(file, sample, encoding)


def _code_page(file: File, sample: bytes, common: str) -> str:
    start = max(0, int((np.frombuffer(sample, np.uint8) > 127).argmax()) - 100)
    found = dict.fromkeys(_FOREIGN_WORD.findall(sample[start : start + _WORDS_SIZE]))
    words = [word for word in found if len(word) > (1 if min(word) > 127 else 2)]  # not signs
    if not words:
        return common
    ranked = chardet.detect_all(
        b" ".join(words),
        ignore_threshold=True,
        include_encodings=["cp1252", "gb18030", *_RARER],
        no_match_encoding=None,
    )
    best, confidence = ranked[0]["encoding"], ranked[0]["confidence"]
    usual = sum(guess["confidence"] for guess in ranked if guess["encoding"] == common)
    if best is None or confidence < 0.012 + 2 * usual:
        return common
    if confidence > max(0.07, 4 * usual):
        return best
    one, other = (max(words, key=len).decode(name, "replace") for name in (best, common))
    raise InputError(
        f"{file} could be {best} text, with words such as {one!r}, or {common} text, with "
        f"{other!r}. Name its --encoding, or save it as UTF-8."
    )
