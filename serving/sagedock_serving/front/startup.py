"""Opens the port and the scratch folder, and starts the zygote before the slow imports."""

import resource
import socket
import tempfile
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import gpus, other_rows
from sagedock_serving.front.spawn import spawn_zygote
from sagedock_serving.logs import log
from sagedock_serving.settings import SILENCE_SECONDS, Settings


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises UserError when serving is impossible."""
    # Each worker and each caller takes a descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with _listen(settings) as listener, _scratch_folder() as scratch:
        # First, since the zygote must inherit the outcome.
        for notice in gpus.prepare():
            log.warning("%s", notice)
        zygote = spawn_zygote(settings.attach)
        if lacks := other_rows.describe_lacks():
            log.info("%s", lacks)
        # These imports now run beside the zygote's import of the framework.
        from sagedock_serving.front import server

        server.run(settings, listener, Path(scratch), zygote)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.address else socket.AF_INET
    try:
        address = (settings.address, settings.port)
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.address}:{settings.port}: {error.strerror}. "
            "Change SAGEMAKER_BIND_TO_PORT or SAGEDOCK_BIND_ADDRESS."
        ) from None
    # Connections inherit this, so the kernel drops a caller who has stopped reading our reply.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)
    return listener


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="sagedock-serve-", ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot write temporary files: {error}. Mount a writable /tmp, or set TMPDIR."
        ) from None
