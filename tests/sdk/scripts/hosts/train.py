"""Every host runs this once. They meet by name, with no framework and no launcher."""

import argparse
import json
import os
import socket
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--scale", type=float)
scale = parser.parse_args().scale
rank, ranks = int(os.environ["SM_CURRENT_HOST_RANK"]), int(os.environ["SM_HOST_COUNT"])
leader = (os.environ["SM_MASTER_ADDR"], int(os.environ["SM_MASTER_PORT"]))
numbers = json.loads(Path(os.environ["SM_CHANNEL_TRAIN"], "numbers.json").read_text())
share = scale * sum(numbers[rank::ranks])

if rank == 0:
    with socket.create_server(leader) as server, server.accept()[0] as worker:
        summary = {"ranks": ranks, "weight": share + float(worker.makefile().readline())}
        Path(os.environ["SM_MODEL_DIR"], "summary.json").write_text(json.dumps(summary))
else:
    while True:
        try:
            connection = socket.create_connection(leader)
            break
        except OSError:
            time.sleep(0.1)
    connection.sendall(f"{share}\n".encode())
    connection.recv(1)  # The first host to end stops the others, so wait for the leader's save.
