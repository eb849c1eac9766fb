"""What torchrun or mpirun starts in place of a rank, and Open MPI in place of ssh.

It hands the request to this host's `train`, and waits until `train` hangs up. So every rank is
`train`'s own child: its exit code, stderr and signals are not filtered through the engine.
"""

import json
import os
import socket
import sys

ADDRESS_VARIABLE = "SAGEDOCK_SHIM_SOCKET"
# -I keeps the user's modules out of our imports. Open MPI splits its agent's command at spaces,
# so the interpreter is left for PATH to find.
COMMAND = ["python", "-I", "-m", "sagedock_training.programs.shim"]


def main() -> None:
    request = {
        "arguments": sys.argv[1:],
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "cpus": sorted(os.sched_getaffinity(0)),
    }
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("\0" + os.environ[ADDRESS_VARIABLE])
        connection.sendall(json.dumps(request).encode() + b"\n")
        connection.recv(1)


if __name__ == "__main__":
    main()
