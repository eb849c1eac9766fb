"""One log format, text or JSON, for the front and the workers."""

import functools
import json
import logging
import time

log = logging.getLogger("sagedock")
_LEVEL_NAMES = ("NOTSET", "DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL", "CRITICAL")
LEVELS: dict[str, int] = {name: getattr(logging, name) for name in _LEVEL_NAMES}
subject: dict[str, object] = {}
"""What this process is working on. Each JSON line carries it, a handler's own lines included."""


def configure(level: int, as_json: bool) -> None:
    """Set up the root logger, as handlers written for TorchServe expect to find it."""
    handler = logging.StreamHandler()
    if as_json:
        handler.setFormatter(_JsonFormatter())
        logging.captureWarnings(True)
    text_format = text_line("%(asctime)s", "%(levelname)s", "%(name)s", "%(message)s")
    logging.basicConfig(level=level, format=text_format, handlers=[handler])


def text_line(moment: str, level: str, logger: str, message: str) -> str:
    return f"{moment} {level} {logger}: {message}"


def json_line(created: float, level: str, logger: str, message: str, **fields: object) -> str:
    moment = f"{_utc_second(int(created))}.{int(created % 1 * 1000):03d}Z"
    return json.dumps(
        {"time": moment, "level": level, "logger": logger, "message": message, **fields}
    )


def local_time(created: float) -> str:
    """A time of day, as `logging` writes it."""
    return f"{_local_second(int(created))},{int(created % 1 * 1000):03d}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(subject)
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json_line(
            record.created, record.levelname, record.name, record.getMessage(), **fields
        )


@functools.lru_cache(1)
def _utc_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


@functools.lru_cache(1)
def _local_second(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))
