"""What each number in a printed line is called. Lines that differ only in digits share this."""

import re

from fitdoctor.logs import names

# Digits that belong to a name, as in acc1, valid_0, top-5 and mAP@0.5, are not a number.
NUMBER = re.compile(
    r"""(?=[-+.\dni]) (?: (?<![a-z_@^\d]) (?<![\d@]\.) (?<!top[- ]) (?<!rouge-) (?<!p50-)
    | (?<=epoch) | (?<=step) | (?<=iter) | (?<=loss)(?=\d\.) )
    ( [-+]? (?: (?:\d+(?:\.\d+)? | (?<!\.)\.\d+) (?:e[-+]?\d+)? | nan\b | inf\b ) )""",
    re.IGNORECASE | re.VERBOSE,
)

# In a line's pattern, \1 stands for a whole number, \2 for any other, and \3 for one to pass over:
# a date, a time, a bar's percentage, a place in the source or a standard deviation.
_IGNORED = re.compile(
    r"\x01[-/]\x01[-/]\x01|(?:^\W{0,3}\x01/\x01 )?\x01(?::\x01)+(?::\x02|,\x01)?|\x01% ?\|"
    r"|\b\w+\.py\b(?:\W{0,2}(?:line\W)?\x01)?|(?<=\x02) ?(?:±|\+/-|\+) ?[\x01\x02]"
)
_ITEM = re.compile(
    r"(?P<label>[^\x01-\x03]*)(?P<kind>[\x01-\x03])"
    r"(?:(?: ?/ *| of )(?P<of>[\x01\x02]|Unknown)|(?P<mean> ?\( *\x02\)))?"
    r"(?P<unit>[smhGM]\b(?:/\w+)?| ?(?:[mu]?s|secs?|seconds|it|[MG]i?B)\b(?:/\w+)?)?"
    r"(?=(?P<after>[^\x01-\x03]{0,80}))"
)
_BAR = re.compile(r"\x01% ?\||━|^\s*\x01/(?:\x01|Unknown) +(?:\[[=>.]|- [\x01\x02]s)")
_BETWEEN = re.compile(  # a name and its number
    r"(?:[\w.]*(?:[tT]ensor|float\d*|array)\(|[\s:='\"\[(#$>为是-]"
    r"|\b(?:is|was|at|after|for|of|in)\b)*$"
)
_SEPARATOR = re.compile(r"[,;|│\t:=\[\](){}*>%]|\s[-–—/]+\s|\s\s|\.\.|^\W+")
_REMARK = re.compile(r"\b(best|final|(sav|stop|restor|improv|decreas|reduc|load)(e|p?ed|p?ing))\b")
_CLOCKS = dict.fromkeys(["epoch", "ep", "round"], "epoch") | {"batch": "batch"}
_CLOCKS |= dict.fromkeys(["step", "iter", "iteration", "it", "update"], "step")
Shape = tuple[tuple[str, ...], tuple[bool, ...]]  # the texts, and whether each number is whole


class LineLayout:
    """From the texts around the numbers, read from the left. A word such as "Val" holds until the
    next of its kind. If `strict`, remarks such as "Best model: ..." are left out."""

    def __init__(self, shape: Shape, heading: str, strict: bool, spellings: dict[str, str]) -> None:
        texts, whole = shape
        marks = ["\1" if is_whole else "\2" for is_whole in whole]
        text = "".join(map(str.__add__, texts, [*marks, ""]))
        labels = " ".join(texts)[:2000]
        self.spellings = spellings  # the first spelling of each name
        self.strict, self.is_bar = strict, bool(_BAR.search(text))
        self.splits = names.split_words(labels)
        self.quantity = ""  # such as "accuracy", for a later number that is only called "val"
        self.pending = ""  # a name whose number is still to come
        self.split = self.heading = "" if self.splits else heading  # the latter for the next line
        self.counters: dict[str, int] = {}  # each with its place among the line's numbers
        self.readings: dict[str, int] = {}
        self.fractions: list[str] = []  # readings that the next number divides, as 9876/10000
        self.progress = self.bar = -1  # the place of i in "i/n"; and again if the line is redrawn
        text = _IGNORED.sub(lambda m: "\3" * len(re.findall("[\1\2]", m[0])) or "|", text)
        place = 0
        for item in _ITEM.finditer(text + "\3" if heading != "best" else ""):
            if not self._add(item, place):
                break
            place += 1 + (item["of"] in ("\1", "\2")) + bool(item["mean"])
        if strict and not whole and re.search(r"(?i)\bbest\b.*:\s*$", labels):
            self.heading = "best"  # The next line repeats a reading.
        elif not self.readings and (self.splits or self.counters or heading == "best"):
            is_title = set(names.qualifier(labels)) <= {"results", "phase"} and not self.is_bar
            is_title = is_title or labels.rstrip().endswith(":")
            self.heading = self.splits[0] if is_title and names.is_held_out(labels) else ""

    def _add(self, item: re.Match[str], place: int) -> bool:
        """Returns whether the rest of the line counts."""
        label = _BETWEEN.sub("", item["label"][-150:])
        label = re.sub(r"(?<=\w) ?[(\[](?:([\w ./]+)|%)[)\]]$", r" \1", label)  # Loss (train)
        *before, name = [part.strip(" '\".!-") for part in _SEPARATOR.split(label)]
        if self.strict and _REMARK.search(names.plain(re.sub(r"\w*_\w*", "", label))):
            return bool(self.readings)
        is_ignored = item["kind"] == "\3" or (item["unit"] and names.higher_is_better(name) is None)
        for part in [*before, name] if is_ignored else before:
            if names.split_of(part) and names.is_reading(part) and len(names.words(part)) < 5:
                self.split = names.split_words(part)[0]
            elif names.higher_is_better(part) is not None:
                self.quantity = self.pending = part
        if not is_ignored and not self._counts(name, item, place):
            trailing = _SEPARATOR.split(item["after"].lstrip("% "))[0].strip()  # "81% accuracy"
            if names.higher_is_better(trailing) is None:
                trailing = ""
            self._read(name or self.pending or trailing, item, place)
        return True

    def _counts(self, name: str, item: re.Match[str], place: int) -> bool:
        """Returns whether the number is a counter, and notes it if so."""
        spelled, is_whole = names.words(name), item["kind"] == "\1"
        rest = [word for word in spelled if word not in names.SPLITS]
        last = rest[-1] if rest else ""
        clock = _CLOCKS.get(last.removesuffix("s") if len(rest) == 1 else last)
        opening = re.sub(r"\s*\S+$", "", name)  # as in "Loss after epoch 3: 0.5"
        if clock and (len(rest) == 1 or is_whole) and (opening or not names.is_loss(name)):
            if names.BOOKKEEPING.intersection(rest) or "per" in rest:
                return True
            self.pending = (
                "" if names.higher_is_better(opening) is None else _BETWEEN.sub("", opening)
            )
        elif rest or not is_whole or self.readings or self.pending:
            return False
        elif name and not item["of"]:  # "Train: 3 [50/99]", but not "train 1250, val 1400"
            if not (self.is_bar or item["after"].startswith(" [")):
                return False
            clock = "epoch"
        elif re.match(r"\[?\x01[\]:]\t", item.string):  # as boosting libraries print a round
            clock = "step"
        else:
            clock = "batch" if self.counters else "count"
        if item["of"] and clock != "epoch":
            self.progress, self.bar = place, place if self.is_bar else -1
        self.split = next(iter(names.split_words(name)), self.split)
        if clock in ("epoch", "step"):
            self.split = "" if self.split == self.heading else self.split
            self.heading = ""
        self.counters.setdefault(clock, place)
        return True

    def _read(self, name: str, item: re.Match[str], place: int) -> None:
        own, self.pending = names.split_words(name), ""
        is_fraction = item["of"] == "\1" and (not name or names.classifies(name))
        quantity = " ".join(word for word in names.words(name) if word not in names.SPLITS)
        is_count = item["kind"] == "\1" and not is_fraction
        if not name and (self.is_bar or not self.counters or is_count):
            return
        if item["of"] == "\2" and len(pair := names.split_words(name + item["after"])) > 1:
            self.readings |= {f"{pair[i]} {quantity}".strip(): place + i for i in (0, 1)}
            return
        if not name:
            name = f"column {place + 1}"
        elif own:
            self.split = own[0] if names.is_reading(name) and "_" not in name else self.split
            name = name if quantity else f"{name} {self.quantity}".strip()
        elif self.split:
            is_running = self.is_bar or (self.progress >= 0 and names.SPLITS[self.split] != "train")
            name = f"{self.split} running {name}" if is_running else f"{self.split} {name}"
        # After "loss 0.4", a mere "val 0.8" may be an accuracy. Its curve will tell.
        if names.higher_is_better(quantity) is not None:
            self.quantity = quantity if own or not names.is_loss(quantity) else ""
        if item["mean"] and self.progress >= 0:  # "Loss 0.7 (0.6)": a batch, then the mean
            place += 1
            self.bar = self.progress if names.is_held_out(name) else self.bar
        name = self.spellings.setdefault(names.plain(name), name)
        if name in self.readings:
            name += f" ({place + 1})"
        self.readings[name] = place
        if is_fraction:
            self.fractions.append(name)
