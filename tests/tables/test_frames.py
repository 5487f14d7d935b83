import numpy as np
import pandas as pd

from fitdoctor.tables.prepare import prepare


def test_a_dataframe_is_handed_on_as_given(homes):
    given = homes.rename(columns={"area": 7, "city": " city"}).set_axis(range(100, 130))
    given = given.astype({" city": object, 7: "int16"}).assign(id=[f"h{n}" for n in range(30)])
    given.loc[103, "price"] = np.nan
    prepared = prepare(given, "price", ignore=["garden"], keep_frame=True)
    expected = given.drop(index=103, columns=["price", "garden"]).reset_index(drop=True)
    pd.testing.assert_frame_equal(prepared.frame, expected)
    pd.testing.assert_frame_equal(prepared.labelled_frame(given.iloc[:, ::-1]), expected)


def test_a_file_is_handed_on_typed(homes, write):
    written = homes.assign(city=" " + homes.city.mask(homes.index == 2, "?"))
    written.loc[5, "price"] = np.nan
    path = write(written.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"))
    expected = homes.assign(city=homes.city.mask(homes.index == 2)).drop(index=5, columns="price")
    expected = expected.astype({"area": float, "garden": "str"}).reset_index(drop=True)
    prepared = prepare(path, "price", keep_frame=True)
    pd.testing.assert_frame_equal(prepared.frame, expected)
    pd.testing.assert_frame_equal(prepared.labelled_frame(path), expected)
    pd.testing.assert_frame_equal(prepared.labelled_frame(written), expected)
