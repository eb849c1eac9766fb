"""Gives a model an interpreter of its own, in which nothing but the framework is imported."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

from sagedock_contract.programs import module_command
from sagedock_serving.protocol import Derive, Load
from sagedock_serving.worker.environment import Variables
from sagedock_serving.worker.front_socket import FrontSocket


def start(
    front: FrontSocket, order: Load | Derive, oom_score: int, environment: dict[str, str]
) -> NoReturn:
    """Replace this process with a new interpreter: the activated requirements' own, if any."""
    sys.stdout.flush()
    front.connection.set_inheritable(True)
    arguments = [front.connection.fileno(), oom_score, msgspec.json.encode(order).decode()]
    program = module_command("sagedock_serving.worker.reexec", sys.executable)
    os.execve(sys.executable, [*program, *map(str, arguments)], environment)


def require(order: Load, variables: Variables) -> None:
    """Have each later worker of the model start in one, with these variables for its framework."""
    draft = _note(order).with_suffix(f".{os.getpid()}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(msgspec.json.encode((required(order) or {}) | variables))
    draft.replace(_note(order))


def required(order: Load | Derive) -> Variables | None:
    """What `require` was given, if it was called for this model."""
    try:
        return msgspec.json.decode(_note(order).read_bytes(), type=Variables)
    except FileNotFoundError:
        return None


def _note(order: Load | Derive) -> Path:
    return Path(order.scratch, "own-interpreter.json")
