"""The limits on request bodies: one for each body, and one for all bodies in memory."""

from sagedock_contract.runtime import limits
from sagedock_serving.errors import HttpError
from sagedock_serving.settings import MIB, PAYLOAD_SETTING


class BodyLimits:
    def __init__(self, max_payload: int) -> None:
        self._max_payload = max_payload
        self._room = max(limits.memory_limit() // 8, 2 * max_payload)

    def refusal(self, size: int) -> HttpError | None:
        if size <= self._max_payload:
            return None
        return HttpError(
            413,
            f"The request is larger than {self._max_payload / MIB:g} MB. "
            f"Send less at a time, or raise {PAYLOAD_SETTING}.",
        )

    def take(self, size: int) -> HttpError | None:
        """Count these bytes until they are released, even if they are refused."""
        self._room -= size
        if self._room >= 0:
            return None
        return HttpError(503, "Too much request data is waiting. Retry later.")

    def release(self, size: int) -> None:
        self._room += size
