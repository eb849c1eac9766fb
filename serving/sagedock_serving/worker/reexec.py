"""A worker that starts over in its own interpreter, keeping its process and its socket.

A model needs one when its code or requirements replace a module that the zygote has imported.
"""

import os
import socket
import sys

import msgspec

from sagedock_serving.protocol import Derive, Load
from sagedock_serving.settings import Settings
from sagedock_serving.worker import process, zygote
from sagedock_serving.worker.front_socket import FrontSocket


def main() -> None:
    descriptor, oom_score, encoded = sys.argv[1:]
    front = FrontSocket(socket.socket(fileno=int(descriptor)))
    worker = process.prepare(Settings.from_environment())
    order = msgspec.json.decode(encoded, type=Load | Derive)
    zygote.run_first_order(worker, front, order, int(oom_score), reexecuted=True)
    # The handler's threads must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
