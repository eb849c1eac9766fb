"""The parsers of a pipeline's definition."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock.platform.transforms.jsonpath import NoMatch
from sagedock.service.errors import ServiceError
from sagedock.service.sagemaker.pipelines import expressions
from sagedock.service.sagemaker.pipelines.definition import Definition
from sagedock_contract.errors import UserError
from support.fuzzing import damaged, pieces

GATE = {"Conditions": [{"Type": "Not", "Condition": {"Type": "In", "QueryValue": 1}}]}
FAIL = {"Name": "B", "Type": "Fail", "Arguments": {"ErrorMessage": {"Get": "Parameters.P"}}}
DEFINITION = {
    "Parameters": [{"Name": "P", "Type": "Integer", "DefaultValue": 1}],
    "Steps": [{"Name": "A", "Type": "Condition", "Arguments": GATE | {"IfSteps": [FAIL]}}],
}


@given(st.lists(st.integers(0, 3) | st.text("ab .[", min_size=1), max_size=5))
def test_a_path_leads_to_its_value(parts):
    value = "found"
    for part in reversed(parts):
        value = [*[None] * part, value] if isinstance(part, int) else {part: value}
    assert expressions.follow(value, "".join(f"[{part!r}]" for part in parts), "It") == "found"


@given(pieces("a", ".", "[", "]", "0", "'", '"', "9" * 20))
def test_any_path_is_followed_or_refused(path):
    with suppress(UserError):
        assert expressions.follow({"a": [1]}, path, "It") in ({"a": [1]}, [1], 1)


@given(damaged(st.just(json.dumps(DEFINITION).encode())))
def test_any_definition_is_read_or_refused(text):
    with suppress(ServiceError):
        assert Definition(text.decode(errors="replace")).steps


@pytest.mark.parametrize(
    ("kind", "outcomes"),
    [
        ("Equals", [False, True, False]),
        ("LessThan", [True, False, False]),
        ("LessThanOrEqualTo", [True, True, False]),
        ("GreaterThan", [False, False, True]),
        ("GreaterThanOrEqualTo", [False, True, True]),
    ],
)
def test_comparisons(kind, outcomes):
    tests = [{"Type": kind, "LeftValue": left, "RightValue": 2.0} for left in (1, 2, 3)]
    assert list(map(expressions.holds, tests)) == outcomes
    assert expressions.holds({"Type": "Or", "Conditions": tests[:2]}) == any(outcomes[:2])
    with pytest.raises(UserError, match="Cannot compare '2'"):
        expressions.holds(tests[0] | {"LeftValue": "2"})


@pytest.mark.parametrize("value", [{"value": 0.9}, [0.9], None])
@pytest.mark.parametrize("kind", ["Equals", "LessThan", "In"])
def test_a_path_that_stops_short_of_a_value_takes_neither_branch(kind, value):
    sides = {"LeftValue": value, "RightValue": 0.9, "QueryValue": value, "Values": [0.9]}
    with pytest.raises(UserError, match="ends at one number"):
        expressions.holds({"Type": kind, **sides})


REPORT = {"runs": [{"Name": "a", "auc": 0.5}, {"Name": "b", "auc": 0.75}], "val:auc": 1}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("runs[-1].auc", 0.75),
        ("$.runs[0]['auc']", 0.5),
        ("runs.length()", 2),
        ("runs[*].Name", ["a", "b"]),
        ("['val:auc']", 1),
        ("val:auc", 1),
    ],
)
def test_json_get_follows_json_path(path, value):
    assert expressions.compile_json_path(path)(REPORT) == value


@pytest.mark.parametrize("path", ["runs['a'].auc", "runs[2]", "val:auc.length()"])
def test_json_get_finds_no_more_than_json_path_does(path):
    with pytest.raises(NoMatch):
        expressions.compile_json_path(path)(REPORT)


@given(pieces("runs", ".", "[", "]", "-1", "'", "$", ":", "*", ".length()", "9" * 20))
def test_any_json_path_is_followed_or_refused(path):
    with suppress(UserError, NoMatch):
        assert json.dumps(expressions.compile_json_path(path)(REPORT))
