"""Starts one of a model's containers, for an endpoint or a transform job."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from sagedock.containers import ContainerOptions, Mount
from sagedock.containers.server import Server
from sagedock.events import say
from sagedock.platform.artifacts import SUBMIT_DIRECTORY
from sagedock.platform.jobs.source import stage_source
from sagedock.service.account import Account
from sagedock.service.sagemaker.hosting.models import is_multi_model, model_data
from sagedock.service.sagemaker.images import place
from sagedock.service.state.records import Record
from sagedock.storage import s3
from sagedock.storage.leases import temporary_folder
from sagedock.storage.stores import unpack

# The containers of one model share an instance on SageMaker, so each is told its ports.
_FIRST_PORT, _PORTS_EACH = 9000, 100


def start_container(
    account: Account,
    model: Record,
    number: int,
    stack: ExitStack,
    *,
    instance_type: str,
    no_grace: threading.Event,
    environment: Mapping[str, str] | None = None,
    memory: int | None = None,
) -> tuple[Server, Path]:
    """The server, once it is ready, and the folder of its model or models. `stack` ends both."""
    container, is_isolated = model["_containers"][number], model["EnableNetworkIsolation"]
    placement = place(account, container["Image"], "inference", instance_type)
    for notice in placement.notices:
        say(notice)
        account.say_once(notice)
    variables = container.get("Environment", {}) | dict(environment or {})
    runner = ContainerOptions(
        memory=memory if account.options.runner == "docker" else None,
        **placement.options(account, {}, is_isolated),
    ).make_runner("inference")
    scratch = stack.enter_context(temporary_folder(account.scratch))
    mounts = [_fetch(container, scratch)]
    if is_multi_model(container):
        variables["SAGEMAKER_MULTI_MODEL"] = "true"
    if len(model["_containers"]) > 1:
        port = _FIRST_PORT + number * _PORTS_EACH
        variables["SAGEMAKER_BIND_TO_PORT"] = str(port)
        variables["SAGEMAKER_SAFE_PORT_RANGE"] = f"{port + 1}-{port + _PORTS_EACH - 1}"
    # Our images could fetch it themselves, but not on every engine can they reach the service.
    code = variables.get(SUBMIT_DIRECTORY, "")
    if placement.ours and s3.is_address(code) and not is_isolated:
        stage_source(code, scratch / "code", [])
        mounts.append(Mount(scratch / "code", "code"))
        variables[SUBMIT_DIRECTORY] = str(runner.base_as_seen(scratch) / "code")
    server = Server(runner, mounts, variables, no_grace=no_grace)
    return stack.enter_context(server), mounts[0].source


def _fetch(container: Record, scratch: Path) -> Mount:
    address, is_archive = model_data(container)
    folder = scratch / ("models" if is_multi_model(container) else "model")
    if address and is_archive:
        s3.download(address, scratch / "archive")
        for archive in (scratch / "archive").iterdir():
            unpack(archive, folder, shown_as=address)
            archive.unlink()
    elif address and not is_multi_model(container):
        s3.download(address, folder)
    folder.mkdir(exist_ok=True)
    return Mount(folder, folder.name)
