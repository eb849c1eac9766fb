"""Stands in for the part of sagemaker-containers that training scripts call.

The original cannot run on Python 3.10 or later, and would replace `train` and `serve`.
"""

from typing import Any

from sagedock_contract.config import read_config
from sagedock_contract.paths import Layout
from sagedock_contract.runtime.toolkit import toolkit_environment

__all__ = ["training_env"]


def training_env() -> Any:
    """The job's paths, hosts, channels and hyperparameters, as attributes and as a mapping."""
    layout = Layout.from_environment()
    return toolkit_environment(layout, read_config(layout))
