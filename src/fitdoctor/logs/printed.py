"""What a training loop printed: counters and named numbers, in lines or in aligned columns."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from fitdoctor.logs import names
from fitdoctor.logs.lines import NUMBER, LineLayout
from fitdoctor.logs.log import CUT_OFF, LoggedSeries, Sheet
from fitdoctor.logs.records import Record, from_records

_TIE = r"(?: *(?:[-=]>|[:=])[ '\"]*| +|\d?\()"  # the last as in tensor(0.5) and float64(0.5)
NAMED_NUMBER = re.compile(rf"(?i)[^\W\d]\w?['\")]?{_TIE}[(\[]*-?(?:\d*[.,]\d|nan\b)")
# A paste may lose the escape that begins a colour.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[0-9;]{1,12}m(?<!\[\d\d\dm)|[\0-\7]")
_CLOCK = re.compile(rf"(?i)(?:epoch|step|iter\w*|{names.SPELLINGS['epoch']})[ :=\[']{{0,4}}\d")
_CELL = re.compile(r"(?i)no log|[^\s|│┃]+")
_TITLE = re.compile(r"[^\s|│┃]+(?: [^\s|│┃]+)*")


class _Bar(NamedTuple):
    """A progress bar that stands at "done/total"."""

    readings: Record
    done: str
    total: str

    def is_followed_by_scoring(self, readings: Record, total: str) -> bool:
        """Whether the next bar, with these, scores the model on other data."""
        if readings.keys() == self.readings.keys():
            return self.done == self.total != total
        return readings.keys() < self.readings.keys()


_NO_BAR = _Bar({}, "", "")


def sheets_in(text: str) -> Iterator[Sheet]:
    lines = re.split(r"[\r\n\x08]+", _with_plain_numbers(_CONTROL.sub("", normalize("NFKC", text))))
    notes = [CUT_OFF] if _is_cut(lines) else []
    is_counted = bool(_CLOCK.search(head := text[:500_000]))
    # Where every reading stands in a remark such as "Final: ...", there is nothing better.
    for strict in True, False:
        records = _records(lines[: len(lines) - len(notes)], is_counted, strict)
        sheet = from_records(records, labelled=False)
        if curves := {name: series for name, series in sheet.numbers.items() if _is_curve(name)}:
            break
    losses = list(filter(names.is_loss, curves))
    if len(losses) == 1 and names.held_out(losses) and losses[0] not in text:
        # In "test acc 0.8, loss 0.3" with no other loss, the word "test" does not reach so far.
        sheet.numbers[losses[0].partition(" ")[2]] = sheet.numbers.pop(losses[0])
    format = "Keras console" if re.search(r"\ds\S* - loss: ", head) else "console text"
    sheet = replace(sheet, notes=notes, format=format)
    if not (cuts := _model_changes(curves)):
        yield _counted(sheet)
        return
    for number, (start, end) in enumerate(pairwise([0, *cuts, sheet.length]), 1):
        yield _counted(replace(sheet.only(np.arange(start, end)), title=f"model {number}"))


def _model_changes(curves: dict[str, LoggedSeries]) -> list[int]:
    """One script may train several kinds of model, whose series have nothing in common."""
    cuts, end, last = [], 0, ""
    for name, series in curves.items():
        if not (series.finite % 1)[2:].any():
            continue
        continues = names.qualifier(name) == names.qualifier(last) and not names.is_held_out(last)
        if 0 < end <= series.rows[0] and not continues:
            cuts.append(end)
        end, last = max(end, series.rows[-1] + 1), name
    return cuts


def notebook_sheets(notebook: dict[str, Any]) -> Iterator[Sheet]:
    """Each cell's printed text, and the tables that the Trainer and fastai draw."""
    for number, cell in enumerate(notebook["cells"], 1):
        text = ""
        for output in cell.get("outputs", []):
            page = re.sub(r"\s+", " ", "".join(output.get("data", {}).get("text/html", "")))
            # A dataframe begins with an empty title, and may be cut short.
            if re.search(r"(?i)<tr[^>]*> ?<th[^>]*>(epoch|step)<", page):
                page = re.sub(r"</t[hd]>", "\t", re.sub(r"<tr\b[^>]*>|</table>", "\n", page))
                text += html.unescape(re.sub(r" ?<[^<>]*> ?", "", page)) + "\n"
            text += "".join(output.get("text", ""))
        if not text:
            continue
        for sheet in sheets_in(text + "\n"):
            yield replace(sheet, title=f"cell {number}, {sheet.title}".strip(", "))


def _is_curve(name: str) -> bool:
    return names.is_reading(name) and bool(names.split_of(name) or names.is_loss(name))


def _with_plain_numbers(text: str) -> str:
    commas = re.findall(r"[:= ](?:0,\d|\d+,(?:\d\d?|\d{4,})\b)", head := text[:100_000])
    if len(commas) > len(re.findall(r"\d\.\d", head)):
        return re.sub(r"(?<=\d),(?=\d)", ".", text)
    grouped = r"(?<=[:=/ ])[1-9]\d{0,2}(?:,\d{3})+\b"
    return re.sub(grouped, lambda m: m[0].replace(",", ""), text) if "," in text else text


def _is_cut(lines: list[str]) -> bool:
    """Whether the last number is much shorter than all before it under the same name."""
    last = re.search(r"([^\W\d]+\W{1,3}?)(\d[\d.e-]*)$", lines[-1][-100:])
    earlier = "\n".join(lines[-30:-1])
    others = re.findall(re.escape(last[1]) + r"(\d+\.[\de-]+)", earlier) if last else []
    return bool(last and others and len(last[2]) < min(map(len, others)) - 1)


def _records(lines: list[str], is_counted: bool, strict: bool) -> Iterator[Record]:
    """A progress bar gives one reading for each epoch: the last that it shows."""
    layout_of = lru_cache(4096)(partial(LineLayout, strict=strict, spellings={}))
    heading, titles, previous, now = "", dict[str, int](), None, None
    pending, bar = Record(), _NO_BAR  # what this epoch's bars have shown, and the latest of them
    for text in lines:
        parts = NUMBER.split(text)
        numbers = parts[1::2]
        if titles and (row := _row(text, titles)):
            yield row
            continue
        titles = titles if numbers else _titles(text) or titles
        shape = tuple(parts[::2]), tuple(map(str.isdigit, numbers))
        line = layout_of(shape, heading)
        if heading and line is previous and line.bar < 0:  # a heading covers one of each
            line = layout_of(shape, "")
        heading, previous, is_bar = line.heading, line, line.bar >= 0
        record: Record = {name: float(numbers[at]) for name, at in line.readings.items()}
        for name in line.fractions:
            record[name] /= float(numbers[line.readings[name] + 1]) or np.nan
        counters = {name: float(numbers[at]) for name, at in line.counters.items()}
        done, total = [*numbers[line.bar :], ""][:2] if is_bar else ("", "")
        is_counted = is_counted or "epoch" in counters
        clock = counters.get("epoch", counters.get("step", now if is_counted else done))
        if pending and not is_bar:  # a summary of the epoch is better than its bar
            pending = {name: value for name, value in pending.items() if name not in record}
        # Where an epoch's title is missing, one finished bar follows another like it.
        is_next_epoch = (
            done
            and done == total == bar.done == bar.total
            and "epoch" not in counters
            and record.keys() == bar.readings.keys()
            and record != bar.readings
            and (names.held_out(record) or not is_counted)
        )
        if clock != now or is_next_epoch:
            if pending:
                yield pending
            pending, bar, now = {}, _NO_BAR, clock
        if not is_bar:
            yield counters | record
        elif record and not bar.is_followed_by_scoring(record, total):
            counters.pop("batch", None)
            pending, bar = pending | counters | record, _Bar(record, done, total)
    if bar.done == bar.total or not is_counted:
        yield pending


def _titles(text: str) -> dict[str, int]:
    """A table's titles, each with the place of its middle."""
    cells = list(_TITLE.finditer(text[:500]))
    if len(cells) < 2:
        cells = list(_CELL.finditer(text[:500]))
    titles = {cell[0]: sum(cell.span()) for cell in cells}
    has_clock = any(map(names.is_counter, [*titles][:2]))
    return titles if len(cells) > 1 and (has_clock or any(map(_is_curve, titles))) else {}


def _row(text: str, titles: dict[str, int]) -> Record:
    cells = list(_CELL.finditer(text))
    values = [cell[0].partition("/")[0] for cell in cells]
    if sum(bool(NUMBER.fullmatch(v)) for v in values) < 2 or not NUMBER.fullmatch(values[0]):
        return {}
    if re.search(r"(?i)\b(?!nan|inf|log\b|true|false|none)[^\W\d]{3}", text):  # no row, then
        return {}
    if len(cells) == len(titles) or "\t" in text:
        values = values if len(cells) == len(titles) else text.split("\t")
        return dict(zip(titles, values, strict=False))
    nearest = [min(titles, key=lambda title: abs(titles[title] - sum(c.span()))) for c in cells]
    return dict(zip(nearest, values, strict=True))


def _counted(sheet: Sheet) -> Sheet:
    """Where no counter has a known name, it is the first whole number that keeps rising."""
    numbers = sheet.numbers
    moving = [name for name, series in numbers.items() if np.ptp(series.finite)]
    if epochs := names.first_of(names.EPOCHS, moving):
        rows, values = numbers[epochs]
        if rows[0] and values[0] > 0:  # what came before the first title, as in a paste
            numbers[epochs] = LoggedSeries(np.append(0, rows), np.append(values[0] - 1, values))
        return sheet
    steps = names.first_of(names.STEPS, moving)
    for name in moving[: moving.index(steps)] if steps else moving:
        moves = np.diff(numbers[name].finite)
        is_counter = not (moves % 1).any() and (moves > 0).sum() > (moves < 0).sum()
        if is_counter and {*names.words(name)}.isdisjoint([*names.RUNS, *names.METRICS, "loss"]):
            unit = "epoch" if steps or np.median(moves[moves > 0]) == 1 else "step"
            note = [] if name == "count" else [f"{name!r} was taken to count {unit}s."]
            return replace(
                sheet, numbers=numbers | {unit: numbers[name]}, notes=[*sheet.notes, *note]
            )
    return sheet
