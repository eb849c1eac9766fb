"""What the handlers of AWS's scikit-learn and XGBoost images import."""

from typing import NoReturn

from sagemaker_inference import content_types

from sagemaker_containers.beta.framework import encoders, worker

__all__ = ["content_types", "encoders", "env", "modules", "transformer", "worker"]


class _ServerInternals:
    """Handlers list these in one import with the rest, but only AWS's server used them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        raise AttributeError(
            f"sagedock has no {self._name}.{attribute} of sagemaker_containers. A handler needs "
            "only its hooks, and a training script can use sagemaker_containers.training_env()."
        )


env, modules, transformer = map(_ServerInternals, ("env", "modules", "transformer"))
