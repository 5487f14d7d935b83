"""What a training loop printed: Keras's progress lines, or any names with numbers after them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fitdoctor.logs import names
from fitdoctor.logs.log import Sheet
from fitdoctor.logs.records import Record, from_records

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[0-9;]{1,12}m")  # a paste may lose the escape
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"
PRINTED_LOSS = re.compile(
    rf"(?:loss\w{{0,30}}['\"]?(?: *[:=] *| +)'?|[- ](?:rmse|mae|l[12]): ?){_NUMBER}", re.IGNORECASE
)

_KERAS_EPOCH = re.compile(r"(?:^|\s)Epoch +(\d+)/\d+\s*$", re.IGNORECASE)
_KERAS_PAIR = re.compile(rf" - ([\w./@ ]{{1,80}}): +({_NUMBER})", re.IGNORECASE)
_KERAS_LINE = re.compile(r"\ds(?: [\w/]+)? - \w+: ", re.IGNORECASE)
_PROGRESS = re.compile(r"\s*(\d+)/(\w+) ")

_BATCH = re.compile(r"\[ *\d+/ *\d+\]")
# Boosting libraries begin a line with "[12]", and timm with "Train: 12 [".
_LEADING_COUNT = re.compile(r"^\[(?P<round>\d+)\]\t|\bTrain: (?P<epoch>\d+) \[")

_ITEM = re.compile(
    rf"""
    (?<![\w/.@-])(?:
      (?P<clock>epoch|global[_ ]step|step|iter(?:ation)?) (?:\((?P<during>\w+)\))?
        ['"]?[ :=\[#']* (?P<count>\d+(?:\.\d+)?)
    | (?P<name>[a-z][\w/.@-]{{0,60}}+) ['"]?
        (?:[ ]*[:=][ ]* | (?:(?<=loss)|(?<=acc)|(?<=accuracy))[ ]+)
        (?:tensor\(|')? (?P<value>{_NUMBER})
        (?:[ ]\([ ]*(?P<mean>{_NUMBER})\) | /(?P<of>[1-9]\d*))?
    | (?P<word>{"|".join(names.SPLITS)}|best)(?:_\d+)?\b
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
    """Of a validation's progress lines, only the last has the mean over all its batches."""
    held: Record = {}
    for record, is_progress in _records(lines):
        if held and not (is_progress and record.keys() == held.keys()):
            yield held
        held = record if is_progress else {}
        if not is_progress:
            yield record
    if held:
        yield held


def _records(lines: list[str]) -> Iterator[tuple[Record, bool]]:
    """A word such as "Val" holds for the rest of its line, and "best" for the next number.

    As a heading that ends in a colon, it holds for the next line.
    """
    heading = ""
    for line in lines:
        record: Record = {}
        split, best, running = heading, False, False
        if count := _LEADING_COUNT.search(line):
            record["step" if count["round"] else "epoch"] = count["round"] or count["epoch"]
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
                    key = name if names.split_of(name) or not split else f"{split} {name}"
                    record.setdefault(key, _value(item))
                    running |= bool(item["mean"]) and names.is_loss(name)
                best = False
        heading = split if not record and line.rstrip().endswith(":") else ""
        if record:
            validates = names.SPLITS.get(split, "train") != "train"
            yield record, running and validates and bool(_BATCH.search(line))


def _value(item: re.Match[str]) -> str | float:
    if item["of"] and names.classifies(item["name"]):  # as in "Accuracy: 9876/10000"
        return float(item["value"]) / float(item["of"])
    return item["mean"] or item["value"]
