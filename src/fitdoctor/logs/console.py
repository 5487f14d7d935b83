"""What a training loop printed: Keras's progress lines, or any names with numbers after them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fitdoctor.logs import names
from fitdoctor.logs.log import Sheet
from fitdoctor.logs.records import Record, from_records

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[0-9;]{1,12}m")  # a paste may lose the escape
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"
PRINTED_LOSS = re.compile(rf"loss\w{{0,30}}['\"]?(?: *[:=] *| +)'?{_NUMBER}", re.IGNORECASE)

_KERAS_EPOCH = re.compile(r"(?:^|\s)Epoch +(\d+)/\d+\s*$", re.IGNORECASE)
_KERAS_PAIR = re.compile(rf" - ([\w./@ ]{{1,80}}): +({_NUMBER})", re.IGNORECASE)
_KERAS_LINE = re.compile(r"\ds(?: [\w/]+)? - \w+: ", re.IGNORECASE)
_PROGRESS = re.compile(r"\s*(\d+)/(\w+) ")

_ITEM = re.compile(
    rf"""
    (?<![\w/.@-])(?:
      (?P<clock>epoch|global[_ ]step|step|iter(?:ation)?) (?:\((?P<during>\w+)\))?
        ['"]?[ :=\[#']* (?P<count>\d+(?:\.\d+)?)
    | (?P<name>[a-z][\w/.@-]{{0,60}}+) ['"]?
        (?:[ ]*[:=][ ]* | (?:(?<=loss)|(?<=acc)|(?<=accuracy))[ ]+)
        (?:tensor\(|')? (?P<value>{_NUMBER}) (?:[ ]\((?P<mean>{_NUMBER})\))?
    | (?P<word>{"|".join(names.SPLITS)}|best)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def sheet_in(text: str) -> Sheet:
    text = _ESCAPE.sub("", text)
    lines = re.split(r"[\r\n\x08]+", text)
    notes = []
    if len(lines) > 1 and _is_cut(lines):
        lines.pop()
        notes.append("The last line is cut off, and was left out.")
    if any(_KERAS_LINE.search(line) and " - loss: " in line.lower() for line in lines):
        return replace(from_records(_keras(lines)), format="Keras console", notes=notes)
    return replace(from_records(_any_loop(lines)), format="console text", notes=notes)


def _is_cut(lines: list[str]) -> bool:
    """Whether the last line stops short of an earlier one of the same pattern."""

    def pattern(line: str) -> str:
        return re.sub(r"(?<![\d.])\d+", "1", re.sub(r"\d", "0", line[-2000:])).strip()

    def tail(line: str) -> str:
        return pattern(line[max(0, line.lower().find("loss")) :])

    like = [tail(line) for line in lines[-30:-1] if PRINTED_LOSS.search(line)]
    last = tail(lines[-1])
    if not PRINTED_LOSS.search(lines[-1]) or last in like:
        return False
    return any(other.startswith(last) and len(other) > len(last) + 1 for other in like)


def _keras(lines: list[str]) -> Iterator[Record]:
    """An epoch's line is its first finished one, unless a later one adds validation."""
    epoch: int | None = None
    record: Record = {}
    for line in lines:
        if header := _KERAS_EPOCH.search(line):
            if record:
                # A paste may begin below its first header.
                yield record | {"epoch": int(header[1]) - 1 if epoch is None else epoch}
            epoch, record = int(header[1]), {}
            continue
        progress = _PROGRESS.match(line)
        if "ETA:" in line or (progress and progress[1] != progress[2]):
            continue
        found = {name.lower(): value for name, value in _KERAS_PAIR.findall(line)}
        if "loss" not in found or found == record:
            continue
        if "val_loss" in found and "val_loss" in record:  # the header between them is missing
            epoch = 1 if epoch is None else epoch
            yield record | {"epoch": epoch}
            epoch, record = epoch + 1, {}
        if "val_loss" in found or not record:
            record = found
    if record:
        yield record | {"epoch": 1 if epoch is None else epoch}


def _any_loop(lines: list[str]) -> Iterator[Record]:
    """A word such as "Val" holds for the rest of its line, and "best" for the next number."""
    for line in lines:
        record: Record = {}
        split, best = "", False
        for item in _ITEM.finditer(line):
            word = (item["word"] or item["during"] or "").lower()
            if word == "best":
                best = True
            elif word:
                split = word
            if item["clock"] and not best:
                record.setdefault(item["clock"].lower(), item["count"])
            elif name := item["name"]:
                if not best:
                    own = names.split_of(name)
                    key = name if own or not split else f"{split} {name}"
                    record.setdefault(key, item["mean"] or item["value"])
                best = False
        if record:
            yield record
