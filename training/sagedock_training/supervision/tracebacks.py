"""Finds the line that matters in the end of a process's output."""

import re

_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^\[rank\d+\]: ?", re.MULTILINE)
_HEADER = "Traceback (most recent call last):"
# A traceback that was caught and printed, or that ended only a thread, starts inside a function.
_OUTERMOST_FRAME = re.compile(r", in (<module>|_run_module_as_main)$")
# torch puts the traceback of a data loader's worker, or of a spawned rank, in its own message.
_WRAPPER = re.compile(r"Caught \w+ in |ProcessRaisedException")
_BOX_TOP = re.compile(r"╭─+ Traceback \(most recent call last\) ─+╮")
_MESSAGE_LINES = 20
_MPI_ABORT_NOTICE = re.compile(r"^-{60,}\nMPI_ABORT was invoked.*?^-{60,}$", re.M | re.S)


def readable_lines(stderr: str) -> list[str]:
    """The lines that hold something, without colours and without torch's rank prefix."""
    plain = _MPI_ABORT_NOTICE.sub("", _DECORATION.sub("", stderr))
    return [line.rstrip() for line in plain.splitlines() if line.strip()]


def uncaught_exception(lines: list[str]) -> str | None:
    """The type and message of the exception that ended a Python program."""
    starts = [n for n, line in enumerate(lines[:-1]) if line.endswith(_HEADER)]
    uncaught = [n for n in starts if _OUTERMOST_FRAME.search(lines[n + 1])]
    if not uncaught:
        return None
    message = _message_after(lines, uncaught[-1])
    if message and _WRAPPER.search(message):
        return _message_after(lines, starts[-1]) or message
    return message


def boxed_exception(lines: list[str]) -> str | None:
    """The same, if rich drew its traceback. Importing SageMaker's SDK has it do so, on stdout."""
    starts = [n for n, line in enumerate(lines) if _BOX_TOP.search(line)]
    box = lines[starts[-1] :] if starts else []
    # One that was caught and printed starts inside a function.
    if not any("in <module>" in line for line in box):
        return None
    # A syntax error has a second box.
    end = max((n for n, line in enumerate(box) if line.startswith("╰")), default=len(box))
    # rich wraps at spaces, and breaks only a word that fills a line.
    pieces = (
        line if len(line) == len(box[end]) and " " not in line else f"{line.strip()} "
        for line in box[end + 1 :][:_MESSAGE_LINES]
    )
    return "".join(pieces).strip() or None


def _message_after(lines: list[str], header: int) -> str | None:
    rest = lines[header + 1 :]
    first = next((n for n, line in enumerate(rest) if not line[0].isspace()), None)
    if first is None:
        return None
    message = [rest[first]]
    for line in rest[first + 1 :]:
        if not (line[0].isspace() or message[-1].endswith(":")):
            break
        message.append(line.strip())
    return " ".join(message)
