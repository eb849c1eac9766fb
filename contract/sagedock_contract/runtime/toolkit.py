"""Builds sagemaker-training's `Environment` from config that we have read and validated."""

import os
from typing import Any

from sagedock_contract.config import JobConfig
from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import Hyperparameter
from sagedock_contract.paths import Layout
from sagedock_contract.runtime import gpus

# The toolkit takes these for text, though a client may write a job named 2026 without quotes.
_TEXT_NAMES = (
    "sagemaker_job_name",
    "sagemaker_program",
    "sagemaker_region",
    "sagemaker_submit_directory",
)
_SWITCH_WORDS = {"true": True, "1": True, "false": False, "0": False, "": False}


class _AlwaysTrueDict(dict[str, Any]):
    """A dict that is true even when empty, or the toolkit would read the file again."""

    def __bool__(self) -> bool:
        return True


def toolkit_environment(layout: Layout, config: JobConfig) -> Any:
    # The toolkit fixes its paths on import, and invents a tree under HOME if it finds none.
    if not layout.base.exists() or "SAGEMAKER_BASE_DIR" in os.environ:
        os.environ["SAGEMAKER_BASE_DIR"] = str(layout.base)
    from sagemaker_training.environment import Environment

    values = {name: _value(name, given) for name, given in config.hyperparameters.items()}
    environment = Environment(
        config.resources.content, _AlwaysTrueDict(config.channels), _AlwaysTrueDict(values)
    )
    # The toolkit asks nvidia-smi, which also lists GPUs that are hidden or that CUDA cannot start.
    # The count is set privately, until `Environment` takes one.
    if environment.num_gpus or gpus.cuda_version():
        environment._num_gpus = gpus.count()
    return environment


def _value(name: str, given: Hyperparameter) -> Any:
    if name in _TEXT_NAMES:
        return given.text
    if name == "sagemaker_container_log_level":
        if not given.text.isdecimal():
            raise UserError(f"{name} is {given.text!r}. Set it to a number, such as 20 for INFO.")
        return int(given.text)
    if name == "sagemaker_distribution_instance_groups":
        groups = Hyperparameter.decode(Hyperparameter.decode(given.text).text).value
        if not isinstance(groups, list):
            raise UserError(f'{name} is {given.text!r}. Set it to a list, such as ["workers"].')
        return groups
    if name == "sagemaker_use_mpi" or (name.startswith("sagemaker_") and name.endswith("_enabled")):
        if given.text.lower() not in _SWITCH_WORDS:
            raise UserError(f"{name} is {given.text!r}. Set it to true or false.")
        return _SWITCH_WORDS[given.text.lower()]
    return given.value
