"""The built-in rules: what each reads, and its parameters with their defaults."""

from sagedock_contract.rules.kinds import (
    COUNT,
    FLAG,
    MODE,
    NAMES,
    NUMBER,
    PATTERNS,
    PERCENT,
    TWO_OR_MORE,
    WHOLE,
    ParameterKind,
)

_SELECTION = {"collection_names": (NAMES, ()), "tensor_regex": (PATTERNS, ())}
_ACTIVITY = {"threshold_inactivity": (PERCENT, 1.0), "threshold_layer": (PERCENT, 50.0)}
_LABELS, _PREDICTIONS = "labels$|Loss_input_1$", "predictions$|Loss_input_0$"

# Each rule's collections, which `collection_names` or `tensor_regex` replace, and its parameters.
RULES: dict[str, tuple[tuple[str, ...], dict[str, tuple[ParameterKind, object]]]] = {
    "vanishing_gradient": (("gradients",), {"threshold": (NUMBER, 1e-7)}),
    "exploding_tensor": (("gradients", "losses"), {**_SELECTION, "only_nan": (FLAG, False)}),
    "all_zero": (("weights", "gradients"), {**_SELECTION, "threshold": (PERCENT, 100.0)}),
    "tensor_variance": (
        ("weights",),
        {**_SELECTION, "min_threshold": (NUMBER, None), "max_threshold": (NUMBER, None)},
    ),
    "unchanged_tensor": (
        ("weights",),
        {
            **_SELECTION,
            "num_steps": (TWO_OR_MORE, 3),
            "rtol": (NUMBER, 1e-5),
            "atol": (NUMBER, 1e-8),
            "equal_nan": (FLAG, False),
        },
    ),
    "weight_update_ratio": (
        ("weights",),
        {
            "num_steps": (COUNT, 1),
            "large_threshold": (NUMBER, 10.0),
            "small_threshold": (NUMBER, 1e-8),
            "epsilon": (NUMBER, 1e-9),
        },
    ),
    "dead_relu": (("relu_output",), {**_SELECTION, **_ACTIVITY}),
    "saturated_activation": (
        ("tanh_input", "sigmoid_input"),
        {
            **_SELECTION,
            **_ACTIVITY,
            "threshold_tanh_min": (NUMBER, -9.4999),
            "threshold_tanh_max": (NUMBER, 9.4999),
            "threshold_sigmoid_min": (NUMBER, -23.0),
            "threshold_sigmoid_max": (NUMBER, 16.99999),
        },
    ),
    "poor_weight_initialization": (
        ("relu_input", "gradients", "losses"),
        {
            "activation_inputs_regex": (PATTERNS, ()),
            "threshold": (NUMBER, 10.0),
            "distribution_range": (NUMBER, 0.001),
            "patience": (COUNT, 5),
            "steps": (COUNT, 10),
        },
    ),
    "loss_not_decreasing": (
        ("losses",),
        {
            **_SELECTION,
            "use_losses_collection": (FLAG, True),
            "num_steps": (COUNT, 10),
            "diff_percent": (PERCENT, 0.1),
            "increase_threshold_percent": (NUMBER, None),
            "mode": (MODE, None),
        },
    ),
    "overfit": (
        ("losses",),
        {
            **_SELECTION,
            "start_step": (WHOLE, 0),
            "patience": (WHOLE, 1),
            "ratio_threshold": (NUMBER, 0.1),
        },
    ),
    "overtraining": (
        ("losses",),
        {
            **_SELECTION,
            "patience_train": (COUNT, 5),
            "patience_validation": (COUNT, 10),
            "delta": (NUMBER, 0.01),
        },
    ),
    "class_imbalance": (
        (),
        {
            "threshold_imbalance": (NUMBER, 10.0),
            "threshold_misprediction": (NUMBER, 0.7),
            "samples": (COUNT, 500),
            "argmax": (FLAG, None),
            "labels_regex": (PATTERNS, (_LABELS,)),
            "predictions_regex": (PATTERNS, (_PREDICTIONS,)),
        },
    ),
}
RULE_NAMES = tuple(RULES)
DEFAULT_RULES = tuple(name for name in RULES if name != "tensor_variance")
