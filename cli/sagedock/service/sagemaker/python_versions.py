"""Explains why code that the SDK pickled on one version of Python cannot run on another.

`@remote`, `@step` and `ModelBuilder` send bytecode, and say which Python made it. A stand-in's
Python need not be that of the tag, so a launcher that matches AWS's image may not match ours.
"""

import re
import tarfile
from collections.abc import Mapping
from contextlib import closing
from itertools import pairwise
from posixpath import normpath

from sagedock.images.catalogue import Image, rows
from sagedock.service.errors import invalid
from sagedock.service.sagemaker.images import Placement
from sagedock.service.state.records import Record
from sagedock.storage.s3 import Storage
from sagedock.wording import as_flag
from sagedock_contract import aws

_PICKLE = "code/serve.pkl"
# How cloudpickle names the type of a function's bytecode: a string of eight characters.
_BYTECODE = b"\x8c\x08CodeType"
_CHUNK = 2**20


def check_remote_function(request: Record, placement: Placement) -> None:
    """Refuse the training job of a `@remote` function or a `@step` that is sure to fail."""
    arguments = request["AlgorithmSpecification"].get("ContainerArguments", [])
    given = dict(pairwise(arguments))
    # A conda environment, or an image of the user's own, may have any Python. The SDK checks those.
    if "--job_conda_env" in given or "SAGEMAKER_JOB_CONDA_ENV" in request.get("Environment", {}):
        return
    ours = placement.sagedock_image
    if not ours or ours.name != placement.image:
        return
    if mismatch := _mismatch(given.get("--client_python_version", ""), ours, placement):
        raise invalid(f"The function of @remote or @step cannot run. It {mismatch}")


def check_built_model(
    storage: Storage,
    environment: Mapping[str, str],
    address: str | None,
    is_archive: bool,
    placement: Placement,
) -> None:
    """Refuse a `ModelBuilder`'s model if it holds bytecode of another Python.

    A pickle that holds only data, such as a fitted estimator, loads on any version.
    """
    ours = placement.sagedock_image
    mismatch = ours and _mismatch(environment.get("LOCAL_PYTHON", ""), ours, placement)
    if mismatch and address and is_archive and _holds_bytecode(storage, address):
        raise invalid(f"The code in ModelBuilder's {_PICKLE} cannot run. It {mismatch}")


def _mismatch(version: str, ours: Image, placement: Placement) -> str | None:
    found = re.match(r"\d+\.\d+", version)
    if not found or (theirs := found[0]) == ours.row.python:
        return None
    name = placement.image
    fix = f"Run the launcher on Python {ours.row.python}"
    if placement.asked and name == ours.name:
        name = f"{name}, which stands in for {placement.asked},"
        if any(row.is_current and row.python == theirs for row in rows(ours.framework)):
            fix += f", or start the service with {as_flag('current_versions')}"
    return f"was pickled by Python {theirs}, and {name} has Python {ours.row.python}. {fix}."


def _holds_bytecode(storage: Storage, address: str) -> bool:
    """The pickle is searched as it streams by, and never loaded."""
    bucket, key = aws.split_s3_address(address)
    with aws.explained(f"download {address}"):
        body = storage.client.get_object(Bucket=bucket, Key=key)["Body"]
        try:
            with closing(body), tarfile.open(fileobj=body, mode="r|*") as archive:
                pickles = (m for m in archive if m.isfile() and normpath(m.name) == _PICKLE)
                member, seen = next(pickles, None), b""
                file = member and archive.extractfile(member)
                while file and (chunk := file.read(_CHUNK)):
                    if _BYTECODE in (seen := seen[-len(_BYTECODE) :] + chunk):
                        return True
        except tarfile.TarError:
            pass  # unpacking it will say what is wrong
    return False
