"""What all the connections of one server share."""

import itertools
import os

from sagedock_serving.front.http.body_limits import BodyLimits


class ServerState:
    def __init__(self, max_payload: int, authorization_digest: bytes) -> None:
        self.body_limits = BodyLimits(max_payload)
        self.authorization_digest = authorization_digest
        """The SHA-256 of the Authorization header that callers must send, or empty if none."""
        self.stopping = False
        self.date_line = b""
        run = os.urandom(4).hex()
        self.request_ids = (f"{run}-{number}" for number in itertools.count(1))
