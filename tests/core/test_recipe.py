import numpy as np
import pytest

from fitdoctor import InputError, Recipe
from fitdoctor.core.recipe import as_recipe

RECIPE = Recipe(hidden=(8, 4), activation="tanh", early_stopping=True)


@pytest.mark.parametrize(
    "text",
    [
        repr(RECIPE),
        "hidden=(8,4), activation=tanh, early_stopping=true",
        '{"hidden": [8, 4], "activation": "tanh", "early_stopping": true}',
    ],
)
def test_a_recipe_is_read_from_text(text):
    assert as_recipe(text) == RECIPE


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("droput=0.1", "Did you mean dropout"),
        ("dropout=1", "below 1"),
        ("epochs=2.5", "whole number"),
        ("learning_rate=0", "above 0"),
        ("hidden=(0,)", "widths"),
        ("activation=swish", "one of relu"),
        ("optimizer=path", "linear models only"),
        ("epochs=print(1)", "Cannot read"),
        (object(), "Expected a Recipe"),
    ],
)
def test_a_bad_recipe_names_its_fault(given, message):
    with pytest.raises(InputError, match=message):
        as_recipe(given)


def test_equal_recipes_are_one_key():
    assert len({Recipe(hidden=[np.int64(8)], l1=0), Recipe(hidden=8, l1=0.0)}) == 1
