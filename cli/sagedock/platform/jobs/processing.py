"""Describes a processing job: any program, with inputs and outputs below /opt/ml/processing."""

import os
import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from sagedock.containers.hosts import host_names
from sagedock.platform.jobs.description import JobHost, JobInput
from sagedock.storage import s3
from sagedock.storage.job_folder import GATHERED, JobOutput
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE

ROOT = PurePosixPath(DEFAULT_BASE, "processing")


def processing_input(
    path: str, location: str, *, sharded: bool = False, is_manifest: bool = False
) -> JobInput:
    """An input of which each host gets a copy, since inputs may nest and be written to."""
    return JobInput(_below_root(path), location, "copy", sharded, is_manifest=is_manifest)


def processing_output(path: str, location: str, *, continuous: bool = False) -> JobOutput:
    path = _below_root(path)
    if not s3.is_address(location):
        folder = Path(location).expanduser().absolute()
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(
                f"{nearest} is not a folder that you can write to. Choose another output."
            )
        location = str(folder)
    name = f"{GATHERED}/{path.removeprefix(f'{ROOT.name}/')}"
    return JobOutput(name, path, location, continuous=continuous)


def processing_config(
    hosts: int, job_config: Mapping[str, object]
) -> Callable[[JobHost], dict[str, object]]:
    names = host_names(hosts)
    return lambda host: {
        "config/resourceconfig.json": {"current_host": host.name, "hosts": names},
        "config/processingjobconfig.json": job_config,
    }


def _below_root(path: str) -> str:
    """The path, relative to /opt/ml."""
    if "\0" in path or ROOT not in PurePosixPath(posixpath.normpath(path)).parents:
        raise UserError(f"{path!r} is not below {ROOT}/. Choose a folder there.")
    return posixpath.relpath(path, DEFAULT_BASE)
