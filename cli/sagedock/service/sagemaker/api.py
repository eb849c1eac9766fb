"""Every operation of SageMaker's that the service answers, and every kind of work that it runs."""

from typing import Any

from sagedock.service.account import combined
from sagedock.service.sagemaker import kinds, processing, registry
from sagedock.service.sagemaker.hosting import endpoints, models, transforms
from sagedock.service.sagemaker.pipelines import operations as pipelines
from sagedock.service.sagemaker.pipelines.execution import ExecutionWork
from sagedock.service.sagemaker.training import creation as training
from sagedock.service.sagemaker.training.job import Training
from sagedock.service.sagemaker.tuning import job as tuning
from sagedock.service.sagemaker.work import Work

_MODULES = (kinds, training, processing, models, endpoints, transforms, registry, tuning, pipelines)
OPERATIONS = combined(*(module.OPERATIONS for module in _MODULES))
WORK: tuple[type[Work[Any]], ...] = (
    Training,
    processing.ProcessingWork,
    transforms.Transform,
    endpoints.EndpointWork,
    tuning.TuningWork,
    ExecutionWork,
)
