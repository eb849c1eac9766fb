"""How long we wait, in seconds."""

from dataclasses import dataclass

from sagedock_contract.settings import read_float

_A_WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Timeouts:
    rendezvous: float
    silence: float
    stop: float

    @classmethod
    def from_environment(cls) -> "Timeouts":
        return cls(
            rendezvous=read_float("SAGEDOCK_RENDEZVOUS_TIMEOUT", 900, minimum=1, maximum=_A_WEEK),
            silence=read_float("SAGEDOCK_HEARTBEAT_TIMEOUT", 60, minimum=2, maximum=_A_WEEK),
            # SageMaker kills at 120, and we need a moment to write the reason.
            stop=read_float("SAGEDOCK_STOP_TIMEOUT", 115, maximum=_A_WEEK),
        )

    def missed(self, who: str, step: str, why: str) -> str:
        return (
            f"{who} did not {step} within {self.rendezvous:g} s: {why}.\n"
            "Look at that host's log, or raise SAGEDOCK_RENDEZVOUS_TIMEOUT."
        )
