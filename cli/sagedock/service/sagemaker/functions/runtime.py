"""Calls a function's handler once, as Lambda's Python runtime does.

It is the program of the job, and runs in the image: so on Python 3.10, and with nothing of ours.
"""

import contextlib
import decimal
import importlib.util
import json
import logging
import multiprocessing
import os
import select
import signal
import site
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_INIT_SECONDS = 10
"""For imports. Only what they take beyond this counts towards the timeout."""
_PROVIDED = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3")


def main() -> None:
    base = Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"))
    call = json.loads((base / "config/call.json").read_text())
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    reading, writing = os.pipe()
    # A process of its own, which can be ended whatever it is doing.
    child = multiprocessing.get_context("fork").Process(target=_run, args=(call, base, writing))
    child.start()
    os.close(writing)
    select.select([reading], [], [], _INIT_SECONDS)
    child.join(call["timeout"])
    if child.is_alive():
        child.kill()
        problem = f"Task timed out after {call['timeout']:.2f} seconds"
        _leave(base, "error", _error("Sandbox.Timedout", problem))
    elif child.exitcode or not any((base / "result").iterdir()):
        problem = f"Runtime exited with error: exit status {child.exitcode}"
        _leave(base, "error", _error("Runtime.ExitError", problem))


def _run(call: dict[str, Any], base: Path, ready: int) -> None:
    os.chdir(task := base / "code")
    os.environ["LAMBDA_TASK_ROOT"] = str(task)
    if call["hides_packages"]:
        _hide_packages(base / "provided")
    sys.path.insert(0, str(task))
    # Lambda gives the root logger a handler, so functions only set its level.
    layout = f"[%(levelname)s]\t%(asctime)s\t{call['context']['aws_request_id']}\t%(message)s"
    logging.basicConfig(stream=sys.stdout, format=layout)
    _leave(base, *outcome_of(call, ready))
    os._exit(0)  # Lambda does not wait for the function's threads


def outcome_of(call: dict[str, Any], ready: int) -> tuple[str, str]:
    """Either "value" or "error", and its JSON. Writes to `ready` once the handler is imported."""
    started, kind = time.monotonic(), "Runtime.ImportModuleError"
    module, _, name = call["handler"].replace("/", ".").rpartition(".")
    try:
        imported = importlib.import_module(module)
        kind = "Runtime.HandlerNotFound"
        handler = getattr(imported, name)
        os.write(ready, b"!")
        end = min(time.monotonic(), started + _INIT_SECONDS) + call["timeout"]
        context = SimpleNamespace(
            **call["context"],
            get_remaining_time_in_millis=lambda: max(0, int((end - time.monotonic()) * 1000)),
        )
        kind = ""
        value = handler(call["event"], context)
        kind = "Runtime.MarshalError"
        return "value", json.dumps(value, default=_plain)
    except Exception as error:
        traceback.print_exception(error.with_traceback(_without_ours(error)))
        message = str(error)
        if isinstance(error, ModuleNotFoundError) and call["hides_packages"]:
            message += ". Lambda provides only boto3, so put other packages in the function's zip."
        stack = traceback.format_tb(error.__traceback__)
        return "error", _error(kind or type(error).__name__, message, stackTrace=stack)


def _hide_packages(folder: Path) -> None:
    """Leave only what Lambda has, so that an import that would fail there fails here."""
    folder.mkdir()
    for spec in filter(None, map(importlib.util.find_spec, _PROVIDED)):
        path = Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))
        (folder / path.name).symlink_to(path)
    installed = [n for n, each in enumerate(sys.path) if each in site.getsitepackages()]
    sys.path[min(installed, default=len(sys.path)) :] = [str(folder)]


def _without_ours(error: Exception) -> Any:
    return error.__traceback__ and error.__traceback__.tb_next


def _plain(value: object) -> object:
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, bytes):
        return value.decode()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _error(kind: str, message: str, **more: object) -> str:
    return json.dumps({"errorMessage": message, "errorType": kind, **more})


def _leave(base: Path, name: str, text: str) -> None:
    with contextlib.suppress(ValueError):  # the function closed it
        sys.stdout.flush()
    (base / "result" / name).write_text(text)


if __name__ == "__main__":
    main()
