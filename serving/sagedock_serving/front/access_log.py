"""A line for each request, written in bursts when there are many.

Using `logging`, with one write per line, would be among the slowest steps of a small request.
"""

import asyncio
import contextlib
import select
import sys
import time

from sagedock_serving import logs
from sagedock_serving.front.http.call import HttpCall
from sagedock_serving.settings import Settings

_BURST_SECONDS = 0.05


class AccessLog:
    def __init__(self, settings: Settings) -> None:
        self._levels = {name for name, level in logs.LEVELS.items() if level >= settings.log_level}
        self._as_json = settings.json_logs
        self._held = ""
        self._in_burst = False

    def add(self, call: HttpCall, status: int, seconds: float) -> None:
        # Probes are frequent, and it is normal for pings to fail while a model loads.
        level = "DEBUG" if call.path in ("/ping", "/metrics") else "INFO"
        if level not in self._levels:
            return
        line = self._line(level, call, status, seconds * 1e3)
        # A longer write to a pipe could be split by a worker's line.
        if len(self._held) + len(line) >= select.PIPE_BUF:
            self.flush()
        self._held += f"{line}\n"
        if not self._in_burst:
            self._end_of_burst()

    def flush(self) -> None:
        lines, self._held = self._held, ""
        with contextlib.suppress(OSError):
            sys.stderr.write(lines)

    def _end_of_burst(self) -> None:
        self._in_burst = bool(self._held)
        if self._in_burst:
            self.flush()
            asyncio.get_running_loop().call_later(_BURST_SECONDS, self._end_of_burst)

    def _line(self, level: str, call: HttpCall, status: int, ms: float) -> str:
        # The raw path is still percent-encoded, so it cannot break the line.
        path = call.raw_path[:200]
        message = f"{call.method} {path} {status} {ms:.1f} ms {call.id}"
        if not self._as_json:
            return logs.text_line(logs.local_time(time.time()), level, logs.log.name, message)
        fields = {"method": call.method, "path": path, "status": status, "ms": round(ms, 3)}
        return logs.json_line(
            time.time(), level, logs.log.name, message, request_id=call.id, **fields
        )
