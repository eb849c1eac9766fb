"""Turns the way a process ended into a reason that leads with the cause."""

import json
import re
import shutil
import signal
from dataclasses import dataclass

from sagedock_contract.runtime import children, limits
from sagedock_contract.runtime.absent_modules import fix_for
from sagedock_training import log
from sagedock_training.failure import Failure
from sagedock_training.supervision import tracebacks
from sagedock_training.supervision.supervisor import Exit, Role

# SageMaker shows 1024 characters, and the rank and the fix must fit after the cause.
_CAUSE_CHARACTERS = 500
_DETAIL_LINES = 40
_RECENT_LINES = 60

_KILLED = re.compile(r"\bKilled\b|SIGKILL")
_SHARED_MEMORY = re.compile(
    r"insufficient shared memory|out of shared memory|unable to allocate shared memory"
    r"|unable to (write to|resize) file </torch_|No space left on device: '/(dev/shm|psm_)"
    r"|Error while creating shared memory segment"
)
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (peer|remote)|Broken pipe|Dist(Network|Store)Error"
    r"|gloo::(IoException|EnforceNotMet)|gloo/transport|remote process exited"
    r"|(Unavailable|Aborted|Cancelled)Error|MPI_ERR_(PROC_FAILED|INTERN|OTHER)"
)
_ERROR_WORDS = re.compile(r"error|exception|fail|fatal|not found|no such|cannot|denied", re.I)
_CHANNEL = re.compile(r"KeyError: '(SM_CHANNEL_[\w.-]+)'|No such file.*/input/data/([\w.-]+)")


@dataclass(frozen=True)
class Circumstances:
    out_of_memory: bool = False
    """The kernel has killed something for memory since the job began."""
    stopping: bool = False
    overdue: bool = False
    """We killed what had not ended in time after SIGTERM."""


def diagnose(ended: Exit, circumstances: Circumstances) -> Failure:
    lines = tracebacks.readable_lines(log.redact(ended.stderr_tail))
    exception = _exception(ended, lines)
    recent = "\n".join([*lines[-_RECENT_LINES:], exception or ""])
    # A shell reports that a signal killed its child as 128 plus the signal's number.
    signal_name = children.signal_name(-ended.code if ended.code < 0 else ended.code - 128)
    ending = f"{ended.command.name} {children.describe_exit(ended.code)}."

    cause = (
        _stop_cause(signal_name, circumstances)
        or _memory_cause(signal_name, recent, circumstances)
        or _signal_cause(signal_name)
        or exception
        or _stated_cause(ended, lines)
    )
    cause = cause[:_CAUSE_CHARACTERS] + "..." * (len(cause) > _CAUSE_CHARACTERS)
    is_secondary = ended.command.role == Role.ENGINE or bool(
        _LOST_PEER.search(recent if signal_name == "SIGABRT" else cause)
    )
    advice = (
        fix_for(cause)
        or _channel_advice(cause, ended.command.environment)
        or _debugger_advice(cause)
    )
    return Failure(
        code=128 - ended.code if ended.code < 0 else ended.code or 1,
        summary="\n".join(part for part in (cause, ending, advice) if part),
        details="\n".join(lines[-_DETAIL_LINES:]),
        details_were_shown=True,
        is_secondary=is_secondary,
    )


def _channel_advice(cause: str, environment: dict[str, str]) -> str | None:
    if not (wanted := _CHANNEL.search(cause)):
        return None
    channels = json.loads(environment.get("SM_CHANNELS", "[]"))
    if wanted[2] in channels:
        return None
    if not channels:
        return "The job has no channels. Give it the one that the script reads."
    listed = ", ".join(f"{name} (SM_CHANNEL_{name.upper()})" for name in channels)
    return f"The job's channels are: {listed}. Use one of those names, or rename the channel."


def _debugger_advice(cause: str) -> str | None:
    if not cause.startswith("bdb.BdbQuit"):
        return None
    return "The debugger was quit, or had no input. breakpoint() needs SAGEDOCK_ATTACH=true."


def _stop_cause(signal_name: str | None, circumstances: Circumstances) -> str | None:
    if circumstances.overdue:
        return (
            "Stopped by SIGTERM, and killed for not ending in time. Save sooner, or raise "
            "SAGEDOCK_STOP_TIMEOUT where the platform allows longer."
        )
    if circumstances.stopping and signal_name == "SIGTERM":
        return "Stopped by SIGTERM. A script that handles this signal can save its work first."
    return None


def _memory_cause(signal_name: str | None, recent: str, circumstances: Circumstances) -> str | None:
    if circumstances.out_of_memory and (signal_name == "SIGKILL" or _KILLED.search(recent)):
        return (
            f"Out of memory: the kernel killed a process at the limit of "
            f"{limits.memory_limit() >> 20} MiB. Use smaller batches, fewer data loader workers "
            "or more memory."
        )
    if signal_name != "SIGBUS" and not _SHARED_MEMORY.search(recent):
        return None
    try:
        size = f"holds {shutil.disk_usage('/dev/shm').total >> 20} MiB"
    except OSError:
        size = "is missing"
    doubt = " is the usual cause of SIGBUS" if signal_name == "SIGBUS" else ""
    return (
        f"Too little shared memory{doubt}: /dev/shm {size}. Raise the container's --shm-size, "
        "or use fewer data loader workers."
    )


def _signal_cause(signal_name: str | None) -> str | None:
    if signal_name is None:
        return None
    return f"{signal_name}: {signal.strsignal(signal.Signals[signal_name])}."


def _exception(ended: Exit, lines: list[str]) -> str | None:
    if ended.code != 1:  # the program went on after any traceback
        return None
    return (
        tracebacks.uncaught_exception(lines)
        or tracebacks.boxed_exception(lines)
        or tracebacks.boxed_exception(tracebacks.readable_lines(log.redact(ended.stdout_tail)))
    )


def _stated_cause(ended: Exit, lines: list[str]) -> str:
    """The process's last error message, if it can be told apart from ordinary output."""
    if ended.command.role == Role.ENGINE:
        return " ".join(line.strip() for line in lines[-_DETAIL_LINES:] if line.strip("-"))
    last = lines[-1].strip() if lines else ""
    return last if ended.code == 1 or _ERROR_WORDS.search(last) else ""
