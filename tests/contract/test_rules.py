"""sagedock_contract.rules"""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract.errors import UserError
from sagedock_contract.rules import RULE_NAMES, RuleSpec, hook_config, parse_rule


def collections(*rules, base=()):
    config = hook_config([parse_rule(rule) for rule in rules], dict(base))
    return {
        entry["CollectionName"]: entry.get("CollectionParameters")
        for entry in config["CollectionConfigurations"]
    }


@pytest.mark.parametrize(
    "text",
    [
        "dead_relu:threshold_layer=30",
        "DeadRelu:threshold_layer=30.0",
        " dead-relu : Threshold-Layer = 30%, \r\n",
    ],
)
def test_spellings_of_one_rule(text):
    spec = parse_rule(text)
    assert (spec.name, spec.file) == ("dead_relu", None)
    assert (spec.parameters["threshold_layer"], spec.parameters["threshold_inactivity"]) == (30, 1)


def test_a_list_keeps_its_commas():
    parameters = parse_rule("all_zero:collection_names=weights, biases,threshold=90").parameters
    assert (parameters["collection_names"], parameters["threshold"]) == (("weights", "biases"), 90)


def test_a_users_rule_keeps_its_parameters_as_written():
    assert parse_rule("my rules/a.py:Mine:Limit=1.10,names=a,b") == RuleSpec(
        "Mine", {"Limit": "1.10", "names": "a,b"}, Path("my rules/a.py")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dead", "Choose from vanishing_gradient"),
        ("rules.py", "path.py:Class"),
        ("overfit:patients=1", "no parameter 'patients'.*patience"),
        ("overfit:patience", "Write key=value"),
        ("overfit:patience=1,patience=2", "twice"),
        ("overfit:ratio_threshold=0,5", "Give a number"),
        ("overfit:ratio_threshold=nan", "Give a number"),
        ("all_zero:threshold=101", "0 to 100"),
        ("all_zero:tensor_regex=(", "regular expressions"),
        ("all_zero:tensor_regex=a{1,2}", "no comma inside"),
        ("unchanged_tensor:num_steps=1", "from 2"),
        ("tensor_variance", "min_threshold or max_threshold"),
        pytest.param("overfit:" + "," * 5000, "longer than", id="long"),
    ],
)
def test_a_bad_rule_is_refused_with_its_fix(text, message):
    with pytest.raises(UserError, match=message):
        parse_rule(text)


@given(
    st.sampled_from([*RULE_NAMES, "a.py:B", ""]),
    st.lists(
        st.sampled_from([":", ",", "=", "threshold", "tensor_regex", "mode", "1"])
        | st.text(max_size=3)
    ),
)
def test_any_text_gives_a_rule_and_its_config_or_a_user_error(name, pieces):
    with suppress(UserError):
        assert collections(f"{name}:{''.join(pieces)}") is not None


def test_rules_add_their_collections_and_leave_the_users_alone():
    own = {"CollectionName": "gradients", "CollectionParameters": {"save_interval": "7"}}
    added = collections(
        "vanishing_gradient", "dead_relu", "overfit", base={"CollectionConfigurations": [own]}
    )
    assert list(added) == ["gradients", "relu_output", "losses"]
    assert added["gradients"] == {"save_interval": "7"}
    assert added["losses"] == {"save_interval": "1"}


def test_chosen_tensors_replace_a_rules_own_and_no_undefined_collection_is_added():
    added = collections("all_zero:tensor_regex=^fc,head,collection_names=biases,mine")
    assert list(added) == ["biases", "all_zero_0"]
    assert added["all_zero_0"]["include_regex"] == "^fc,head"
