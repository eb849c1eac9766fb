"""The one call that AWS's examples make here. `train` does the rest of this module's work."""

import socket

from sagedock_contract.config import read_resources
from sagedock_contract.paths import Layout


def _wait_hostname_resolution() -> None:
    """There is nothing to wait for, since the hosts have met before a script starts."""
    if len(hosts := read_resources(Layout.from_environment()).hosts) > 1:
        for host in hosts:
            socket.gethostbyname(host)
