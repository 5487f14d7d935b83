"""Columns that the split may have to respect: those that name an entity, or tell the time.

These are only suspicions, from names and a few statistics. A study tests each with other folds.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.codes import (
    COMMON_VALUE,
    LevelEffects,
    behaves_like_a_code,
    level_effects,
    target_quantities,
    words_in,
)
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import spaced
from fitdoctor.tables.dates import DAY, are_moments
from fitdoctor.tables.prepare import Prepared
from fitdoctor.tables.schema import Field, Schema

FEWEST_ROWS = 50

_ENTITY = re.compile(
    "(patient|subject|subj|participant|respondent|volunteer|person|individual|user|customer|client"
    "|member|student|pupil|employee|player|athlete|driver|speaker|author|writer|donor|household"
    "|mouse|cow|specimen|session|recording|entity|kunde|proband|paciente|cliente|usuario"
    "|患者|用户|客户)(id)?"
)
# With a few values, these are kinds of thing, such as a phone or a tablet.
_MAY_BE_ENTITY = re.compile(
    "hospital|clinic|school|site|cent(re|er)|lab|farm|batch|study|company|firm|account|owner|family"
    "|child|animal|device|machine|engine|sensor|vehicle"
)
_ID = re.compile("id|pid|uid|uuid|guid|mrn|serial")
_SUFFIX = re.compile("no|nr|num|number|name|code|ref|key")
_POSTAL = re.compile("zip(code)?|postal|postcode|plz|postleitzahl|postnummer|cp|cap|cep|pincode")
# New rows mostly bring the same values of these again.
_KIND = re.compile(
    "town|city|village|region|country|county|state|province|district|borough|neighbou?rhood|area"
    "|territory|municipality|prefecture|canton|division"
    f"|zone|{_POSTAL.pattern}|type|kind|category|cat|class|genre|brand|make|maker"
    "|manufacturer|model|colou?r|status|occupation|job|education|department|industry|sector|product"
    "|language|currency|channel|segment|hour|hr|day|weekday|week|month|mnth|year|yr"
)
_CLOCK = re.compile(
    "(.* )?(timestamp|datetime|date|datum|fecha|日期)|(day|week|month|period)( no| number| index)?"
)
_MAY_BE_CLOCK = re.compile(
    "time|ts|t|step|hour|day|week|month|quarter|year|period|tag|woche|jahr|zeit|dia|时间"
)
_NO_EVENT = re.compile("birth.*|dob|born|geburt.*|nacimiento|built|founded|expir.*")

_SAMPLE_ROWS, _SAMPLE_ENTITIES, _MOST_UNNAMED, _MOST_TRAITS, _MOST_SUSPECTED = 3000, 60, 200, 50, 2
# The fewest values of a column: named as an entity, with other signs of one, or with few signs.
_IF_NAMED, _WITH_SIGNS, _IF_SERIAL, _WITHOUT_SIGNS = 5, 10, 15, 50
_ROWS_PER_ENTITY = 1.3
_ROWS_PER_CATEGORY = 10  # from which numbered values may as well be a category's codes
_CHANCE, _TRAIT_SHARE, _SMOOTH = 1e-3, 0.4, 0.3
_FEWEST_TIMES, _FEWEST_STEPS, _PAST_A_CYCLE = 5, 20, 53  # distinct dates, or numbers
_PRESENT, _IN_ORDER = 0.9, 0.9
_YEARS, _YEAR_BY_YEAR = (1900, 2100), 0.75
_SEASONS_FROM = 2 * 365 * DAY


@dataclass(frozen=True, eq=False)
class SplitColumn:
    name: str
    role: Literal["group", "time"]  # the option that would respect it
    values: Floats  # (rows,) NaN where missing
    trend_slots: tuple[int, ...] = ()  # of a time: the inputs that no later row repeats
    traits: tuple[str, ...] = ()  # of an entity: the inputs that never vary within it


def split_columns(prepared: Prepared) -> list[SplitColumn]:
    """The likeliest entities, and then the likeliest times, unless the user has named one."""
    data, schema = prepared.dataset, prepared.schema
    if len(data) < FEWEST_ROWS:
        return []
    whole, pairs = set(data.whole_slots), zip(schema.fields, schema.first_slots, strict=True)
    inputs = [(field, data.x[:, slot], slot in whole) for field, slot in pairs]
    ignored = [
        (field, values, bool(Schema((field,)).whole_slots(values[:, None])))
        for field, values in prepared.ignored
    ]
    columns = [column for column in (*inputs, *ignored) if column[0].name != data.time_column]
    entities = [] if data.groups is not None else _entities(prepared, columns)
    times = [] if data.times is not None else _times(prepared, [c[:2] for c in columns])
    return [*entities[:_MOST_SUSPECTED], *times[:_MOST_SUSPECTED]]


def of_some_entities(values: Floats, most: int = _SAMPLE_ROWS) -> Ints:
    """Rows that have a value. A plain sample of many rows would hold hardly two of one entity."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) <= most:
        return rows
    codes, distinct = pd.factorize(values[rows])
    kept = max(_SAMPLE_ENTITIES, len(distinct) * most // len(rows))
    return spaced(rows[np.random.default_rng(0).permutation(len(distinct))[codes] < kept], most)


def _entities(prepared: Prepared, columns: list[tuple[Field, Floats, bool]]) -> list[SplitColumn]:
    ranked, unnamed = [], 0
    for field, values, is_whole in columns:
        if field.type != "category" and not (field.type == "number" and is_whole):
            continue
        is_named = _names_an_entity(words := words_in(field.name))
        unnamed += not is_named
        if not is_named and (unnamed > _MOST_UNNAMED or any(map(_KIND.fullmatch, words))):
            continue
        if not is_named and _holds_moments(field, values):
            continue
        rows = of_some_entities(values)
        distinct, levels = np.unique(values[rows], return_inverse=True)
        fewest = _IF_NAMED if is_named else _WITH_SIGNS
        if not fewest <= len(distinct) <= len(rows) / _ROWS_PER_ENTITY or len(rows) < FEWEST_ROWS:
            continue
        effects = level_effects(levels, target_quantities(prepared.dataset, rows))
        is_even = np.bincount(levels).max() <= COMMON_VALUE * len(rows)
        if is_named and _is_an_amount(field, levels, effects):
            is_named = _has_traits(prepared, field, rows, levels)
        has_signs = not is_named and is_even and _has_signs(prepared, field, rows, levels, effects)
        is_trait = has_signs and not field.labels and _describes_a_kind(columns, rows, levels)
        if is_named or (has_signs and not is_trait):
            column = SplitColumn(
                field.name, "group", values, traits=_fixed_within(prepared, rows, levels)
            )
            ranked.append(((is_named, effects.share.max()), column))
    return [column for _, column in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _describes_a_kind(columns: list[tuple[Field, Floats, bool]], rows: Ints, levels: Ints) -> bool:
    """Whether a column such as "town" fixes its value, as it does that of "population"."""
    for field, values, is_whole in columns[:_MOST_UNNAMED]:
        words = words_in(field.name)
        # An amount such as "area" may as well be an entity's own trait.
        is_code = field.labels or (is_whole and any(map(_POSTAL.fullmatch, words)))
        if is_code and any(map(_KIND.fullmatch, words)):
            kinds, distinct = pd.factorize(values[rows], use_na_sentinel=False)
            if len(np.unique(kinds * (levels.max() + 1) + levels)) == len(distinct):
                return True
    return False


def _fixed_within(prepared: Prepared, rows: Ints, levels: Ints) -> tuple[str, ...]:
    data, first = prepared.dataset, rows[np.unique(levels, return_index=True)[1]]
    x, usual = (data.x[each, :_MOST_UNNAMED] for each in (rows, first[levels]))
    is_fixed = ((x == usual) | np.isnan(x) | np.isnan(usual)).all(axis=0)
    return tuple(data.columns[slot] for slot in np.flatnonzero(is_fixed))


def _names_an_entity(words: list[str]) -> bool:
    """As "patient" and "visit_id" do, and "patient_age" and "region_id" do not."""
    own = [word for word in words if not (_ID.fullmatch(word) or _SUFFIX.fullmatch(word))]
    if own and _ENTITY.fullmatch(own[-1]):
        return True
    return any(map(_ID.fullmatch, words)) and not any(map(_KIND.fullmatch, own))


def _is_in_runs(levels: Ints) -> bool:
    return bool(np.count_nonzero(np.diff(levels)) < 2 * (levels.max() + 1))


def _is_an_amount(field: Field, levels: Ints, effects: LevelEffects) -> bool:
    """As "visits_per_customer" is, if the target follows it smoothly."""
    if field.labels or any(map(_ID.fullmatch, words_in(field.name))) or _is_in_runs(levels):
        return False
    matters = effects.chance < _CHANCE
    return bool(matters.any() and (effects.jaggedness[matters] < _SMOOTH).all())


def _has_signs(
    prepared: Prepared, field: Field, rows: Ints, levels: Ints, effects: LevelEffects
) -> bool:
    """A town matters to the target too. An entity also has traits, runs of rows, or many values."""
    matters = (
        effects.chance.min() < _CHANCE if field.labels else behaves_like_a_code(levels, effects)
    )
    if not matters:
        return False
    count, words = int(levels.max()) + 1, words_in(field.name)
    own = [word for word in words if not _SUFFIX.fullmatch(word)]
    may_be_named = bool(own and _MAY_BE_ENTITY.fullmatch(own[-1]))
    if count >= _IF_SERIAL and (_is_in_runs(levels) or may_be_named):
        return True
    if "code" not in words:
        is_numbered, has_few_rows = _is_numbered(field), len(rows) < _ROWS_PER_CATEGORY * count
        if count >= _IF_SERIAL and is_numbered and has_few_rows:
            return True
        if count >= _WITHOUT_SIGNS and (is_numbered or field.labels):
            return True
    return _has_traits(prepared, field, rows, levels)


def _is_numbered(field: Field) -> bool:
    if field.labels:
        return all(re.search(r"\d", label) for label in field.labels[:_WITHOUT_SIGNS])
    return not 10_000 <= field.origins[0] < 100_000  # Five digits are likelier a postal code.


def _has_traits(prepared: Prepared, field: Field, rows: Ints, levels: Ints) -> bool:
    """Whether another input hardly varies within its levels, so that it gives the entity away."""
    schema = prepared.schema
    pairs = zip(schema.fields, schema.first_slots, strict=True)
    slots = [slot for other, slot in pairs if other is not field and other.type != "date"]
    if not slots:
        return False
    others = np.nan_to_num(prepared.dataset.x[rows[:, None], slots[:_MOST_TRAITS]].T)
    ranks = np.array([np.searchsorted(np.sort(each), each) for each in others], float)
    effects = level_effects(levels, ranks)
    has_trait = bool(((effects.share >= _TRAIT_SHARE) & (effects.chance < _CHANCE)).any())
    return has_trait and (bool(field.labels) or behaves_like_a_code(levels, effects))


def _holds_moments(field: Field, values: Floats) -> bool:
    """Whether its numbers are dates, whatever its name."""
    if field.type != "number" or field.origins[0] < 190_000:
        return False
    sample = values[spaced(np.flatnonzero(~np.isnan(values)), _SAMPLE_ROWS)]
    numbers = field.origins[0] + np.unique(sample).astype(float) * field.units[0]
    return are_moments(numbers) and not _names_an_entity(words_in(field.name))


def _times(prepared: Prepared, columns: list[tuple[Field, Floats]]) -> list[SplitColumn]:
    ranked = []
    for field, values in columns:
        words, is_date = words_in(field.name), field.type == "date" or _holds_moments(field, values)
        is_clock = bool(_CLOCK.fullmatch(" ".join(words)))
        may_be = field.type == "number" and (is_clock or any(map(_MAY_BE_CLOCK.fullmatch, words)))
        if not (is_date or may_be) or any(map(_NO_EVENT.fullmatch, words)):
            continue
        present = values[~np.isnan(values)]
        steps, count = np.diff(present), len(np.unique(present))
        if len(present) < max(FEWEST_ROWS, _PRESENT * len(values)) or count < _FEWEST_TIMES:
            continue
        rising = (steps > 0).sum() / np.count_nonzero(steps)
        order = max(rising, 1 - rising)
        if is_date:
            is_time = bool(field.origins[0] < 0 or field.origins[0] >= DAY)  # not a time of day
        elif count > _PAST_A_CYCLE:
            is_time = is_clock or order >= _IN_ORDER
        elif _YEARS[0] < field.origins[0] < _YEARS[1] and order < 1:
            # A panel runs through the years once for each of its members.
            is_next = np.abs(steps) * field.units[0] == 1
            is_time = min(is_next.mean(), order) >= _YEAR_BY_YEAR
        else:  # Hours and months come round again, and so run back now and then.
            is_time = order == 1 and count >= _FEWEST_STEPS
        if is_time:
            slots = _trend_slots(prepared.dataset, field, float(np.ptp(present)))
            ranked.append(((is_date, order), SplitColumn(field.name, "time", values, slots)))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return [column for _, column in ranked]


def _trend_slots(data: Dataset, field: Field, span: float) -> tuple[int, ...]:
    slots = [slot for slot, name in enumerate(data.columns) if name == field.name]
    if field.type != "date":
        return tuple(slots)
    has_seasons = span * field.units[0] >= _SEASONS_FROM
    cycles = ("hour", "weekday", "season") if has_seasons else ("hour", "weekday")
    return tuple(
        s for s, part in zip(slots, field.parts, strict=False) if not part.startswith(cycles)
    )
