"""Sends the user's sample request, and holds the answer to the platform's limits."""

from collections.abc import Mapping
from dataclasses import dataclass

from sagedock.checking.harness import last_words, outcome
from sagedock.checking.report import Finding
from sagedock.containers import quotas
from sagedock.containers.client import Reply
from sagedock.containers.server import Container
from sagedock.spelling import option

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Sample:
    body: bytes
    content_type: str
    accept: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        accept = {"Accept": self.accept} if self.accept else {}
        return {"Content-Type": self.content_type, **accept}

    def send(self, container: Container, path: str, more: Mapping[str, str] | None = None) -> Reply:
        return container.ask("POST", path, self.body, {**self.headers, **(more or {})})


def judge(reply: Reply, container: Container) -> Finding:
    if len(reply.body) > quotas.PAYLOAD_BYTES:
        return Finding(
            "request",
            "fail",
            f"The answer is over the {quotas.PAYLOAD_BYTES:,} bytes that an endpoint carries. "
            "Return less.",
        )
    if not 200 <= reply.status < 300:
        advice = (
            f"Correct the sample, its {option('content_type')} or {option('accept')}, "
            "or the handler."
            if 400 <= reply.status < 500
            else last_words(container)
        )
        return Finding("request", "fail", f"/invocations {outcome(reply)}. {advice}")
    return Finding("request", "pass", f"{reply.status} {reply.content_type}: {_glimpse(reply)}")


def _glimpse(reply: Reply) -> str:
    try:
        text = " ".join(reply.body.decode().split())
    except UnicodeDecodeError:
        return f"{len(reply.body):,} bytes"
    return text[:_SHOWN_CHARACTERS] + ("..." if len(text) > _SHOWN_CHARACTERS else "")
