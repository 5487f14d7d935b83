"""What is worth knowing about the table, and changes no verdict."""

import numpy as np

from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.checks.registry import Answers, Question, failed, not_checked
from fitdoctor.checks.studies import FewColumns, Repeats, Rows, TableReading
from fitdoctor.core.evidence import FREE_TEXT, LIKE_AN_ID
from fitdoctor.core.folds import spaced
from fitdoctor.core.outliers import fences
from fitdoctor.core.phrases import listing, plural

QUESTION = Question("What else is worth knowing about the table?")
COLUMNS_QUESTION = Question("Are all columns needed?", ("broken",))

_FENCE_ROWS = 50_000
_OWN_ENCODING = not_checked("Your model gets the columns as they are.")


@QUESTION.check("wild-inputs", "outliers in the inputs")
def outlier_inputs(rows: Rows) -> Answers:
    """A few inputs lie far beyond the rest of their column.

    Take the range of a column's distinct values, without the outermost 1% at each end. A value is
    an outlier if it lies beyond that range by ten times its width. Our networks get such inputs
    clipped, and leave them out when they learn the scaling.

    If they are errors, or stand for a missing value, blank them.
    """
    if not rows.is_encoded:
        return _OWN_ENCODING
    data = rows.data
    low, high = fences(np.sort(data.x[spaced(np.arange(len(data)), _FENCE_ROWS)].T, axis=1))
    cells = ((data.x < low.T) | (data.x > high.T)) & (data.levels == 0)
    lines = {slot: rows.lines[cells[:, slot]].tolist() for slot in np.flatnonzero(cells.any(0))[:3]}
    return [
        failed(
            f"Column {data.columns[slot]!r} lies far beyond its other values in "
            f"{plural('row', len(found))} {listing(found, 5)}.",
            "Such values were clipped. If they are errors or mean 'missing', blank them.",
            column=data.columns[slot],
            rows=found[:100],
        )
        for slot, found in lines.items()
    ]


@COLUMNS_QUESTION.check("irrelevant-columns", "columns that add nothing")
def irrelevant_columns(few: FewColumns, *, loss: float = NEGLIGIBLE_GAIN) -> Answers:
    """A few of the columns predict as well as all of them.

    Selection steadily keeps at most half of the columns, and the best recipe's error rises by less
    than {loss:.0%} without the rest.

    Consider whether the others are worth collecting.
    """
    if few.dropping.gain < -loss:
        return None
    return failed(
        f"Few of the {few.columns:,} columns matter: selection steadily keeps "
        f"{listing(few.kept, 8, repr)}, and the best recipe does as well without the rest.",
        "The others may not be worth collecting.",
        columns=few.kept,
        change=-few.dropping.gain,
    )


@QUESTION.check("numbers-as-classes", "amounts taken for classes")
def numbers_as_classes(table: TableReading) -> Answers:
    """The target might be amounts or ratings, but it was taken as classes.

    A target of whole numbers was taken as classes, with no task given.

    If it holds amounts or ratings, use `--task regression`.
    """
    if not table.guessed_classes:
        return None
    return failed(
        f"The target's {len(table.summary.classes)} whole numbers were taken as classes.",
        "If they are amounts or ratings, use --task regression.",
        classes=table.summary.classes,
    )


@QUESTION.check("many-levels", "a category with too many levels")
def many_levels(rows: Rows, table: TableReading) -> Answers:
    """The rarest levels of a category cannot be told apart.

    A category has more levels than our networks tell apart.

    Try a coarser version of the column.
    """
    if not rows.is_encoded:
        return _OWN_ENCODING
    names, levels = rows.data.columns, rows.data.levels
    return [
        failed(
            f"Column {names[slot]!r} has {levels[slot]:,} levels. Only the {table.most_levels:,} "
            "most common are told apart.",
            "A coarser version of it may serve better.",
            column=names[slot],
            levels=int(levels[slot]),
        )
        for slot in np.flatnonzero(levels > table.most_levels)[:10]
    ]


@QUESTION.check("id-column", "a column of ids")
def id_column(table: TableReading) -> Answers:
    """A column names its rows, so a model could only memorise it.

    A column looks like an id, and was left out.

    Nothing, unless rows that share a value belong together. Then pass the column as `--group`.
    """
    return [
        failed(
            f"Column {dropped.column!r} looks like an id, which a model could only memorise. It "
            "was left out.",
            "If rows that share it belong together, pass it as the group.",
            column=dropped.column,
        )
        for dropped in table.summary.dropped
        if dropped.reason.startswith(LIKE_AN_ID)
    ][:10]


def _cell_notes(table: TableReading, kind: str, advice: str) -> Answers:
    if not (notes := [note for note in table.summary.notes if note.kind == kind]):
        return None
    sentences = [f"In column {note.column!r}, {note.text}." for note in notes[:3]]
    if others := [note.column for note in notes[3:]]:
        sentences.append(f"This finding also concerns {listing(others, 5, repr)}.")
    return failed(" ".join(sentences), advice, columns=[note.column for note in notes])


@QUESTION.check("unread-quantity", "quantities that could not be read")
def unread_quantity(table: TableReading) -> Answers:
    """A column of amounts may have been read as labels, or in mixed units.

    A column looks like a quantity, but its cells could not be read as numbers in one unit.

    If they are amounts, write each as one number in one unit, and fit again.
    """
    advice = "If they are amounts, write each as one number in one unit, and fit again."
    return _cell_notes(table, "unread", advice)


@QUESTION.check("converted-units", "units that were converted")
def converted_units(table: TableReading) -> Answers:
    """A column had several units, which were converted into one.

    Cells with [units or multiples](tables.md#quantities) were read as numbers in one unit.

    Check the example in the finding. Predictions, and bare numbers in later rows, are in that unit.
    """
    advice = "Predictions, and bare numbers in later rows, are in the same units."
    return _cell_notes(table, "converted", advice)


@QUESTION.check("dates-as-numbers", "dates that lost their format")
def dates_as_numbers(table: TableReading) -> Answers:
    """A column that was read as numbers may be a spreadsheet's dates without their format.

    A column of a file lies wholly among a spreadsheet's serial numbers for 2000 to 2034.

    If they are dates, put `date` in the column's name.
    """
    advice = "They were read as numbers. If they are dates, put 'date' in the column's name."
    return _cell_notes(table, "serials", advice)


@QUESTION.check("similar-labels", "labels that are nearly alike")
def similar_labels(table: TableReading) -> Answers:
    """Two labels may be one thing in two spellings, or two things.

    [Labels](tables.md#labels) differ only in case, padding or zeros. The finding says whether they
    were merged.

    If the wrong choice was made, spell each label in one way, and different labels differently.
    """
    advice = "If that is wrong, spell each label in one way, and different labels differently."
    return _cell_notes(table, "spellings", advice)


@QUESTION.check("unused-text", "free text that no model was given")
def unused_text(table: TableReading) -> Answers:
    """The models did not get a column of free text, which may hold information.

    A column of free text was left out.

    Turn what it says into columns, or pass as `start` a scikit-learn pipeline that reads it.
    """
    columns = [each.column for each in table.summary.dropped if each.reason == FREE_TEXT]
    if not columns:
        return None
    return failed(
        f"No model was given the free text in {listing(columns, 3, repr)}, which may tell more "
        "about the target.",
        "To use the text, turn it into columns, or give a scikit-learn pipeline as start=.",
        columns=columns,
    )


@QUESTION.check("repeated-rows", "repeated rows")
def repeated_rows(repeats: Repeats) -> Answers:
    """Some rows have copies. If a split parts them, the score is too good.

    Rows have copies, which were kept on the same side of every split.

    Keep the copies together in your own splits too.
    """
    if not (copies := repeats.copies):
        return None
    return failed(
        f"{copies:,} {'row repeats' if copies == 1 else 'rows repeat'} another exactly. All were "
        "kept, each on the same side of every split as its twin.",
        "Do the same in your own splits.",
        copies=copies,
    )
