"""What the handlers of AWS's scikit-learn and XGBoost images import."""

from sagemaker_inference import content_types

from sagemaker_containers.beta.framework import encoders, env, modules, transformer, worker

__all__ = ["content_types", "encoders", "env", "modules", "transformer", "worker"]
