"""The units that can be converted into each other, in lower case and without spaces.

Only everyday ones are listed. A full registry such as Pint's would read "1st" as a stone, the flat
"5A" as amperes and "2h 50m" as hours and metres.
"""

Family = dict[str, float]


def _family(*rows: tuple[float, str]) -> Family:
    """A word of three letters or more also has its plural."""
    sizes = {word: float(size) for size, words in rows for word in words.split()}
    return {f"{word}s": size for word, size in sizes.items() if len(word) > 2} | sizes


_DAY = 86_400
_CLOCK = _family(
    (1e-9, "ns nanosecond"),
    (1e-6, "μs us microsecond"),
    (1e-3, "ms msec millisecond 毫秒"),
    (1, "s sec second sekunden seg segundo seconde с сек 秒"),  # noqa: RUF001
    (60, "m mn min minute minuten minuto м мин 分 分钟"),
    (3600, "h hr hrs hour std stunde stunden hora heure ч час 小时 時間"),
    (_DAY, "d day tag tage día dia jour д дн 天"),
)
_CALENDAR = _family(
    (_DAY, "d day"),
    (7 * _DAY, "w wk wks week woche wochen semana semaine 周"),
    (365.25 / 12 * _DAY, "m mo mos mth month monat monate mes meses mois мес 个月"),
    (365.25 * _DAY, "y yr yrs year jahr jahre año an ans 年"),
)

PLAIN: Family = {"": 1.0}
MULTIPLES = PLAIN | _family(
    (1e2, "hundred"),
    (1e3, "k thousand tausend tsd тыс 千"),
    (1e4, "万 萬"),
    (1e5, "l lac lakh hundredthousand"),
    (1e6, "m mm mn mln mio mil million millionen млн"),
    (1e7, "cr crore"),
    (1e8, "亿 億"),
    (1e9, "b g bn bln billion milliarde milliarden mrd млрд"),
    (1e12, "t tn trillion"),
)

# Saved models hold these names. Of two families that read a column equally well the first wins,
# so "m" is a minute beside hours, a month beside years and a metre beside centimetres.
FAMILIES: dict[str, Family] = {
    "plain": PLAIN,
    "multiples": MULTIPLES,
    "clock": _CLOCK,
    "calendar": _CALENDAR,
    "duration": _CALENDAR | _CLOCK,
    "length": _family(
        (1e-9, "nm"),
        (1e-6, "μm um micron"),
        (1e-3, "mm millimeter millimetre мм 毫米"),
        (1e-2, "cm cms centimeter centimetre см 厘米"),
        (1, "m meter metre м 米"),
        (1e3, "km kms kilometer kilometre км 公里 千米"),
        (0.0254, "in inch inches \" '' ” ′′"),  # noqa: RUF001
        (0.3048, "ft foot feet ' ’ ′"),  # noqa: RUF001
        (0.9144, "yd yds yard"),
        (1609.344, "mi mile"),
    ),
    "mass": _family(
        (1e-9, "μg ug mcg microgram"),
        (1e-6, "mg milligram мг 毫克"),
        (1e-3, "g gm gms gr gram gramm gramme г гр 克"),  # noqa: RUF001
        (1, "kg kgs kilo kilogram kilogramm кг 千克 公斤"),
        (1e3, "t tonne т 吨"),
        (0.028349523125, "oz ounce"),
        (0.45359237, "lb lbs pound"),
        (6.35029318, "st stone"),
    ),
    "volume": _family(
        (1e-6, "μl ul"),
        (1e-3, "ml cc cm3 milliliter millilitre мл 毫升"),
        (1e-2, "cl"),
        (1e-1, "dl"),
        (1, "l lt ltr liter litre л 升"),
        (1e3, "m3"),
    ),
    "area": _family(
        (1e-4, "cm2"),
        (1, "m2 sqm qm sqmeter sqmetre squaremeter squaremetre м2 平方米"),
        (1e4, "ha hectare"),
        (1e6, "km2 sqkm"),
        (0.09290304, "ft2 sqft sqfeet squarefoot squarefeet"),
        (0.83612736, "yd2 sqyd sqyard squareyard"),
        (4046.8564224, "ac acre"),
    ),
    "bytes": _family(
        (1, "b byte"),
        *((1e3**power, f"{prefix}b") for power, prefix in enumerate("kmgtp", 1)),
        *((1024**power, f"{prefix}ib") for power, prefix in enumerate("kmgtp", 1)),
    ),
    "bit rate": _family((1, "bps"), (1e3, "kbps"), (1e6, "mbps"), (1e9, "gbps")),
    "frequency": _family((1, "hz"), (1e3, "khz"), (1e6, "mhz"), (1e9, "ghz")),
    "speed": _family(
        (1, "km/h km/hr kmh kph kmph"), (3.6, "m/s"), (1.609344, "mph"), (1.852, "kn kt knot")
    ),
    "power": _family((1, "w watt"), (1e3, "kw"), (735.49875, "ps"), (745.699872, "hp bhp")),
    "energy": _family(
        (1, "j"), (1e3, "kj"), (4184, "kcal"), (3600, "wh"), (3.6e6, "kwh"), (3.6e9, "mwh")
    ),
    "pressure": _family(
        (1, "pa"), (100, "hpa mbar"), (1e3, "kpa"), (1e5, "bar"), (1e6, "mpa"), (6894.757, "psi")
    ),
    "ordinal": _family((1, "st nd rd th")),
}

# A lone "m", "t" or "B" may be a unit or part of a code, and "300 K" is a temperature.
SURE_MULTIPLE = (
    rf"[kKM]\b|(?: k| ?Cr)\b| ?(?i:bn|{'|'.join(w for w in MULTIPLES if len(w) > 2)}|[千万萬亿億])"
)
_ALONE = {"m": "length", "W": "power"} | dict.fromkeys(("d", "day", "days"), "duration")


def family_of(unit: str) -> str | None:
    """For a unit with no other beside it. Later rows in another family are refused."""
    families = (
        name for name, sizes in FAMILIES.items() if "" not in sizes and unit.casefold() in sizes
    )
    return _ALONE.get(unit) or _ALONE.get(unit.casefold()) or next(families, None)
