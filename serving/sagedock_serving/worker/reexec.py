"""A worker that starts over in its own interpreter, keeping its process and its socket.

A model needs one when it replaces a module that the zygote has imported, or prepares for it.
"""

import os
import socket
import sys

import msgspec

from sagedock_serving.protocol import Derive, Load
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, own_interpreter, process, zygote
from sagedock_serving.worker.front_socket import FrontSocket


def main() -> None:
    descriptor, oom_score, encoded = sys.argv[1:]
    front = FrontSocket(socket.socket(fileno=int(descriptor)))
    order = msgspec.json.decode(encoded, type=Load | Derive)
    settings, variables = Settings.from_environment(), own_interpreter.required(order) or {}
    with environment.with_variables(variables):
        worker = process.prepare(settings)
    worker.framework_variables = variables
    zygote.run_first_order(worker, front, order, int(oom_score), reexecuted=True)
    # The handler's threads must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
