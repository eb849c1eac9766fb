"""What all the connections of one server share."""

import itertools
import os

from sagedock_serving.front.http.body_limits import BodyLimits


class ServerState:
    def __init__(self, max_payload: int) -> None:
        self.body_limits = BodyLimits(max_payload)
        self.stopping = False
        self.date_line = b""
        run = os.urandom(4).hex()
        self.request_ids = (f"{run}-{number}" for number in itertools.count(1))
