"""The built-in rules. Their names and parameters are in `sagedock_contract.rules`."""

from sagedock_debugger.rules import activations, changes, classes, initialization, losses, values
from sagedock_debugger.rules.base import Rule

BUILT_IN: dict[str, type[Rule]] = {
    "all_zero": values.AllZero,
    "class_imbalance": classes.ClassImbalance,
    "dead_relu": activations.DeadRelu,
    "exploding_tensor": values.ExplodingTensor,
    "loss_not_decreasing": losses.LossNotDecreasing,
    "overfit": losses.Overfit,
    "overtraining": losses.Overtraining,
    "poor_weight_initialization": initialization.PoorWeightInitialization,
    "saturated_activation": activations.SaturatedActivation,
    "tensor_variance": values.TensorVariance,
    "unchanged_tensor": changes.UnchangedTensor,
    "vanishing_gradient": values.VanishingGradient,
    "weight_update_ratio": changes.WeightUpdateRatio,
}
