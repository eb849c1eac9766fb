"""Describes a model's containers to the platform, for an endpoint or a transform job."""

from collections.abc import Callable, Mapping, Sequence

from sagedock.containers import runner_named
from sagedock.platform.artifacts import SUBMIT_DIRECTORY, Artifact, ModelOptions, StoreListing
from sagedock.platform.endpoints.model_container import ModelContainer
from sagedock.service.account import Account
from sagedock.service.sagemaker.hosting.models import is_multi_model, model_data
from sagedock.service.sagemaker.images import place
from sagedock.service.sagemaker.python_versions import check_built_model
from sagedock.service.sagemaker.states import ModelCopy
from sagedock.service.sagemaker.work import logging_to
from sagedock.service.state.records import Record
from sagedock.storage import s3

# The containers of one model share an instance on SageMaker, so each is told its ports.
_FIRST_PORT, _PORTS_EACH = 9000, 100


def describe_containers(
    account: Account,
    model: ModelCopy,
    writers: Sequence[Callable[[str], None]],
    instance_type: str,
    *,
    environment: Mapping[str, str] | None = None,
    memory: int | None = None,
    startup_seconds: int | None = None,
    is_isolated: bool = False,
) -> list[ModelContainer]:
    """Translate each container, and get its image ready. `writers` holds the log stream of each."""
    described, is_isolated = [], is_isolated or model.description["EnableNetworkIsolation"]
    memory = memory if runner_named(account.options.runner).can_limit else None
    for number, container in enumerate(model.containers):
        placement = place(account, container["Image"], "inference", instance_type)
        variables = container.get("Environment", {}) | dict(environment or {})
        address, is_archive = model_data(container)
        check_built_model(account.storage, variables, address, is_archive, placement)
        placement.provide(account, logging_to(writers[number]))
        if len(model.containers) > 1:
            port = _FIRST_PORT + number * _PORTS_EACH
            variables["SAGEMAKER_BIND_TO_PORT"] = str(port)
            variables["SAGEMAKER_SAFE_PORT_RANGE"] = f"{port + 1}-{port + _PORTS_EACH - 1}"
        # Our images could fetch it themselves, but not on every engine can they reach the service.
        code = variables.get(SUBMIT_DIRECTORY, "")
        fetches_code = placement.sagedock_image and s3.is_address(code) and not is_isolated
        described.append(
            ModelContainer(
                source=_source(container),
                options=ModelOptions(memory=memory, **placement.options(account, {}, is_isolated)),
                environment=variables,
                host_name=container["ContainerHostname"],
                shared_code=code if fetches_code else None,
                startup_seconds=startup_seconds,
                notices=placement.notices,
                scratch=account.scratch,
                listeners=(logging_to(writers[number]),),
            )
        )
    return described


def _source(container: Record) -> Artifact | StoreListing | None:
    address, is_archive = model_data(container)
    if not address:
        return None
    return StoreListing(address, []) if is_multi_model(container) else Artifact(address, is_archive)
