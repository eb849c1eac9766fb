"""Every operation of SageMaker's that the service answers, and every kind of work that it runs."""

from sagedock.service.sagemaker import kinds, processing, registry
from sagedock.service.sagemaker.hosting import endpoints, models, transforms
from sagedock.service.sagemaker.pipelines import operations as pipelines
from sagedock.service.sagemaker.pipelines.execution import Execution
from sagedock.service.sagemaker.training import creation as training
from sagedock.service.sagemaker.training.job import Training
from sagedock.service.sagemaker.tuning import job as tuning
from sagedock.service.sagemaker.work import Work

# A later module's operation takes the place of the general one in `kinds`.
_MODULES = (kinds, training, processing, models, endpoints, transforms, registry, tuning, pipelines)
OPERATIONS = {name: each for module in _MODULES for name, each in module.OPERATIONS.items()}
WORK: tuple[type[Work], ...] = (
    Training,
    processing.Processing,
    transforms.Transform,
    endpoints.Endpoint,
    tuning.Tuning,
    Execution,
)
