from functools import partial

import pytest

from sagedock_contract import settings
from sagedock_contract.errors import UserError

whole = partial(settings.read_int, "SETTING", 7, minimum=1, maximum=9)
number = partial(settings.read_float, "SETTING", 0.5)
switch = partial(settings.read_bool, "SETTING", True)
choice = partial(settings.read_choice, "SETTING", "plain", ("plain", "toolkit"))


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (whole, " 3\r", 3),
        (whole, " ", 7),
        (number, "1e-2", 0.01),
        (switch, "False", False),
        (switch, "", True),
        (choice, "TOOLKIT", "toolkit"),
    ],
)
def test_values_are_read_as_people_type_them(monkeypatch, read, text, value):
    monkeypatch.setenv("SETTING", text)
    assert read() == value


@pytest.mark.parametrize(
    ("read", "text", "fix"),
    [
        (whole, "2.5", "a whole number from 1 to 9"),
        (whole, "10", "a whole number from 1 to 9"),
        (number, "nan", "a number of at least 0"),
        (number, "inf", "a number of at least 0"),
        (switch, "maybe", "true or false"),
        (choice, "other", "one of plain, toolkit"),
    ],
)
def test_a_bad_value_names_the_setting_and_the_fix(monkeypatch, read, text, fix):
    monkeypatch.setenv("SETTING", text)
    with pytest.raises(UserError) as error:
        read()
    assert str(error.value) == f"SETTING is {text!r}. Set it to {fix}."
