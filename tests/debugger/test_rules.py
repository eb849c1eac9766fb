"""Each rule on real training runs: programs/broken_runs.py says how each was broken."""

import json

import pytest

from sagedock_contract.rules import RULE_NAMES

pytestmark = pytest.mark.slow

LOSS, LABELS = "CrossEntropyLoss_output_0", "CrossEntropyLoss_input_1"
FAULTS = [
    ("vanishing_gradient", "deep_sigmoids", "gradient/Sequential_", "below"),
    ("vanishing_gradient", "reductions_only", "gradient/Sequential_", "below"),
    ("all_zero", "zeroed_layer", "Sequential_2.weight", "reaches"),
    ("tensor_variance", "huge_weights", "Sequential_4.weight", "above"),
    ("tensor_variance", "tiny_weights", "Sequential_2.weight", "below"),
    ("unchanged_tensor", "frozen_layer", "Sequential_2.weight", "reaches"),
    ("weight_update_ratio", "huge_rate", "Sequential_0.weight", "above"),
    ("weight_update_ratio", "zero_rate", "Sequential_0.weight", "below"),
    ("dead_relu", "negative_biases", "3_output_0", "above"),
    ("saturated_activation", "huge_weights", "5_input_0", "above"),
    ("poor_weight_initialization", "tiny_weights", "3_input_0", "above"),
    ("poor_weight_initialization", "tiny_everywhere", "gradient/Sequential_", "below"),
    ("poor_weight_initialization", "huge_rate", LOSS, "above"),
    ("loss_not_decreasing", "zero_rate", LOSS, "reaches"),
    ("overfit", "thirty_examples", LOSS, "above"),
    ("overtraining", "thirty_examples", LOSS, "reaches"),
    ("class_imbalance", "scarce_class", LABELS, "above"),
    ("class_imbalance", "ignored_class", LABELS, "above"),
]


def verdicts(runs, name):
    lines = (runs / f"{name}.jsonl").read_text().splitlines()
    return {verdict["rule"]: verdict for verdict in map(json.loads, lines)}


@pytest.mark.parametrize(("rule", "run", "tensor", "relation"), FAULTS)
def test_a_rule_names_the_tensor_step_value_and_threshold(runs, rule, run, tensor, relation):
    verdict = verdicts(runs, run)[rule]
    assert verdict["status"] == "fired"
    assert verdict["tensor"].startswith(tensor)
    value, threshold = verdict["value"], verdict["threshold"]
    holds = {"below": value < threshold, "above": value > threshold, "reaches": value >= threshold}
    assert holds[relation]
    for part in (verdict["tensor"], f"step {verdict['step']}", f"{value:.4g}", f"{threshold:g}"):
        assert part in verdict["message"]


def test_exploding_tensor_fires_when_training_diverges(runs):
    verdict = verdicts(runs, "diverging")["exploding_tensor"]
    assert (verdict["status"], verdict["tensor"]) == ("fired", LOSS)
    assert verdict["value"] in ("nan", "inf")
    assert verdict["step"] > 0


def test_every_rule_passes_a_healthy_run(runs):
    statuses = {rule: verdict["status"] for rule, verdict in verdicts(runs, "healthy").items()}
    assert statuses == dict.fromkeys(RULE_NAMES, "passed")


def test_batch_normalization_and_convolutions_raise_no_false_alarm(runs):
    found = verdicts(runs, "healthy_convolutions")
    assert {rule for rule in found if found[rule]["status"] != "passed"} == {"saturated_activation"}


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("vanishing_gradient", "collection gradients"),
        ("all_zero", "collection weights"),
        ("tensor_variance", "collection weights"),
        ("unchanged_tensor", "collection weights"),
        ("weight_update_ratio", "collection weights"),
        ("dead_relu", "collection relu_output"),
        ("saturated_activation", "collection tanh_input"),
        ("poor_weight_initialization", "gradients"),
        ("class_imbalance", "include_regex labels"),
        ("loss_not_decreasing", "Too little was saved"),
        ("overtraining", "several evaluations"),
    ],
)
def test_a_rule_without_its_tensors_says_what_to_add(runs, rule, fix):
    verdict = verdicts(runs, "losses_only")[rule]
    assert verdict["status"] == "not_evaluated"
    assert fix in verdict["message"]
