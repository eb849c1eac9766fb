"""Build, run and test SageMaker images on one machine. The names here are the whole Python API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagedock.api import Endpoint as Endpoint
    from sagedock.api import Service as Service
    from sagedock.api import build_images as build_images
    from sagedock.api import optimize as optimize
    from sagedock.api import pack as pack
    from sagedock.api import push_images as push_images
    from sagedock.api import start_training as start_training
    from sagedock.api import train as train
    from sagedock.api import transform as transform
    from sagedock.checking.sample import Sample as Sample
    from sagedock.containers.client import Reply as Reply
    from sagedock.events import Notice as Notice
    from sagedock.events import Output as Output
    from sagedock.events import StatusChange as StatusChange
    from sagedock.images.pushing.run import Pushed as Pushed
    from sagedock.optimizing import OptimizeResult as OptimizeResult
    from sagedock.platform.jobs.handle import JobHandle as JobHandle
    from sagedock.platform.jobs.request import TrainingJob as TrainingJob
    from sagedock.platform.transforms.progress import TransformResult as TransformResult
    from sagedock.platform.transforms.settings import TransformJob as TransformJob
    from sagedock.storage.job_folder import JobResult as JobResult
    from sagedock_contract.errors import UserError as UserError

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "build_images": "sagedock.api",
    "JobResult": "sagedock.storage.job_folder",
    "TrainingJob": "sagedock.platform.jobs.request",
    "train": "sagedock.api",
    "start_training": "sagedock.api",
    "JobHandle": "sagedock.platform.jobs.handle",
    "Notice": "sagedock.events",
    "Output": "sagedock.events",
    "StatusChange": "sagedock.events",
    "Endpoint": "sagedock.api",
    "Reply": "sagedock.containers.client",
    "transform": "sagedock.api",
    "TransformJob": "sagedock.platform.transforms.settings",
    "TransformResult": "sagedock.platform.transforms.progress",
    "Service": "sagedock.api",
    "pack": "sagedock.api",
    "optimize": "sagedock.api",
    "Sample": "sagedock.checking.sample",
    "OptimizeResult": "sagedock.optimizing",
    "push_images": "sagedock.api",
    "Pushed": "sagedock.images.pushing.run",
    "UserError": "sagedock_contract.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sagedock' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
