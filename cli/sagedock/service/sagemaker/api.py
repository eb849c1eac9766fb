"""Every operation of SageMaker's that the service answers, and every kind of work that it runs."""

from typing import Any

from sagedock.service.account import combined
from sagedock.service.sagemaker import kinds, processing, registry, search
from sagedock.service.sagemaker.experiments import components, jobs, lineage, trials
from sagedock.service.sagemaker.functions.invocation import FunctionInvocation
from sagedock.service.sagemaker.hosting import endpoints, models, transforms
from sagedock.service.sagemaker.pipelines import operations as pipelines
from sagedock.service.sagemaker.pipelines.execution import ExecutionWork
from sagedock.service.sagemaker.training import creation as training
from sagedock.service.sagemaker.training.job import Training
from sagedock.service.sagemaker.tuning import job as tuning
from sagedock.service.sagemaker.work import Work

_MODULES = (kinds, training, processing, models, endpoints, transforms, registry, tuning, pipelines)
_TRACKING = (trials, components, lineage, search)
OPERATIONS = combined(*(module.OPERATIONS for module in (*_MODULES, *_TRACKING)))
OPERATIONS |= {
    f"Create{kind.name}": jobs.tracking(kind, OPERATIONS[f"Create{kind.name}"])
    for kind in jobs.KINDS
}
WORK: tuple[type[Work[Any]], ...] = (
    Training,
    processing.ProcessingWork,
    transforms.Transform,
    endpoints.EndpointWork,
    tuning.TuningWork,
    FunctionInvocation,
    ExecutionWork,
)
