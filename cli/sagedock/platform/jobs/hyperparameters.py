"""Writes hyperparameters as the SageMaker SDK would: every value a string."""

import json
from collections.abc import Mapping

from sagedock_contract.errors import UserError

DISTRIBUTIONS = {
    "mpi": "sagemaker_mpi_enabled",
    "smdistributed": "sagemaker_distributed_dataparallel_enabled",
    "pytorchddp": "sagemaker_pytorch_ddp_enabled",
    "torch_distributed": "sagemaker_torch_distributed_enabled",
    "parameter_server": "sagemaker_parameter_server_enabled",
    "multi_worker_mirrored_strategy": "sagemaker_multi_worker_mirrored_strategy_enabled",
}


class CommandLineValue(str):
    """Text from a command line, where `5` means a number and `adam` a string."""


def encode(values: Mapping[str, object], *, for_toolkit: bool) -> dict[str, str]:
    """A toolkit expects JSON inside each string; an image with its own program, plain text."""
    return {name: _encode(name, value, for_toolkit) for name, value in values.items()}


def distribution_settings(distribution: str | None, per_host: int | None) -> dict[str, object]:
    settings: dict[str, object] = {DISTRIBUTIONS[distribution]: True} if distribution else {}
    if per_host:
        settings["sagemaker_mpi_num_of_processes_per_host"] = per_host
    return settings


def _encode(name: str, value: object, for_toolkit: bool) -> str:
    if isinstance(value, str) and not for_toolkit:
        return value
    if isinstance(value, CommandLineValue):
        if value in ("True", "False"):
            return value.lower()
        if _is_json_but_no_string(value):
            return value
    try:
        return json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(
            f"The hyperparameter {name!r} cannot be written as JSON ({error}). Pass it as text."
        ) from None


def _is_json_but_no_string(text: str) -> bool:
    try:
        return text == text.strip() and not isinstance(json.loads(text), str)
    except (ValueError, RecursionError):
        return False
