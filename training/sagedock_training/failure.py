"""Why a job failed, in the form that travels between hosts."""

import signal
import traceback
from dataclasses import dataclass, replace

from sagedock_contract.errors import UserError

STOPPED = 128 + signal.SIGTERM


@dataclass(frozen=True)
class Failure:
    code: int
    summary: str
    """A few lines, of which the first is the cause."""
    details: str = ""
    """Another program's output, or our own traceback."""
    details_were_shown: bool = False
    is_secondary: bool = False
    """Whether it looks like the result of a failure elsewhere, which would explain more."""
    scripts_reason: str = ""
    """What the script itself wrote to output/failure."""
    host: str = ""
    """The host that failed, where one can be named."""

    @classmethod
    def from_exception(cls, error: Exception, where: str = "") -> "Failure":
        place = f"\nThis happened on {where}." if where else ""
        if isinstance(error, UserError):
            summary, _, details = str(error).partition("\n")
            return cls(1, summary + place, details.strip())
        summary = f"{type(error).__name__}: {error}\nThis is a bug in sagedock's train program."
        return cls(1, summary + place, "".join(traceback.format_exception(error)))

    def seen_from(self, host: str) -> "Failure":
        """This failure as a host reports it. If another failed first, it exits as a stopped one."""
        if self.host in ("", host) or self.code == STOPPED:
            return self
        note = f"{host} was stopped because {self.host} failed first."
        return replace(self, code=STOPPED, summary=f"{self.summary}\n{note}")


STOPPED_BEFORE_START = Failure(STOPPED, "Stopped by SIGTERM before the script had started.")
