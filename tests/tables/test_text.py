"""Text files with a code page or stray quotes."""

# ruff: noqa: RUF001

import io

import pandas as pd
import pytest
from typed_cells import ROWS, table

from fitdoctor.core.errors import InputError
from fitdoctor.tables.read import read_table

TOWNS = [
    ("cp1251", "Москва Казань Омск"),
    ("cp1251", "Київ Львів Одеса Харків"),
    ("koi8-r", "Москва Казань Омск"),
    ("cp1253", "Αθήνα Πάτρα Λάρισα"),
    ("cp1255", "ירושלים חיפה אילת"),
    ("cp1250", "Łódź Kraków Gdańsk Wrocław Poznań Białystok"),
    ("cp1250", "Plzeň Třebíč Děčín Přerov"),
    ("cp1254", "İstanbul İzmir Eskişehir Muğla Diyarbakır"),
    ("cp932", "東京 大阪 名古屋 さっぽろ"),
    ("cp949", "서울 부산 대구"),
    ("gb18030", "男 女"),
    ("big5", "台北 高雄 台中 新竹"),
]
COMMON = [
    ("cp1252", "Zürich Köln Gießen"),
    ("cp1252", "Genève Nîmes Besançon"),
    ("cp1252", "Malmö Umeå Tromsø"),
    ("cp1252", "España León"),
    ("cp1252", "£12.50 m³ µg °C ½"),
    ("gb18030", "北京 上海 广州"),
]


@pytest.mark.parametrize(("encoding", "towns"), TOWNS + COMMON)
def test_a_code_page_is_read_rightly_or_refused(encoding, towns, write):
    frame = table(towns.split())
    try:
        found = read_table(write(frame.to_csv(index=False).encode(encoding))).verbatim("c")
    except InputError as error:
        assert "--encoding" in str(error)
        assert (encoding, towns) not in [*COMMON, TOWNS[0]]
    else:
        assert found.tolist() == frame.c.tolist()


@pytest.mark.parametrize(("opens", "closes"), [(10, 50), (10, 11), (58, 59)])
@pytest.mark.parametrize("closing", ['red",{}', 'red,{}"'])
def test_two_stray_quotes_name_their_lines(opens, closes, closing, write):
    lines = [f"{row},red,{row}" for row in range(ROWS)]
    lines[opens], lines[closes] = f'{opens},"red,1', f"{closes},{closing.format(1)}"
    with pytest.raises(InputError, match=f"line {opens + 2} .* line {closes + 2}"):
        read_table(write("\n".join(["n,c,y", *lines, ""])))


def test_a_text_of_several_lines_is_one_cell(write):
    text = 'n,c\n1,"Dear Ann\nhello, again\nbye, now"\n2,"a\nb, c"\n'
    assert read_table(write(text)).verbatim("c").tolist() == [*pd.read_csv(io.StringIO(text)).c]
