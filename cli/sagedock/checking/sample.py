"""Sends the user's sample request, and checks the response against SageMaker's limits."""

from collections.abc import Mapping
from dataclasses import dataclass

from sagedock.checking.harness import log_tail, outcome
from sagedock.checking.report import Finding
from sagedock.containers import quotas
from sagedock.containers.client import Reply
from sagedock.containers.server import Container
from sagedock.wording import option

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Sample:
    """An example request for a model."""

    body: bytes
    """The request's body."""
    content_type: str
    """The body's media type, such as text/csv."""
    accept: str | None = None
    """The media type to ask for in the response."""

    @property
    def headers(self) -> dict[str, str]:
        """The request's HTTP headers."""
        accept = {"Accept": self.accept} if self.accept else {}
        return {"Content-Type": self.content_type, **accept}

    def send(self, container: Container, path: str, more: Mapping[str, str] | None = None) -> Reply:
        """POST the request to a container, with `more` headers. For sagedock's own use."""
        return container.ask("POST", path, self.body, {**self.headers, **(more or {})})


def check_reply(reply: Reply, container: Container) -> Finding:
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
            else log_tail(container)
        )
        return Finding("request", "fail", f"/invocations {outcome(reply)}. {advice}")
    return Finding("request", "pass", f"{reply.status} {reply.content_type}: {_preview(reply)}")


def _preview(reply: Reply) -> str:
    try:
        text = " ".join(reply.body.decode().split())
    except UnicodeDecodeError:
        return f"{len(reply.body):,} bytes"
    return text[:_SHOWN_CHARACTERS] + ("..." if len(text) > _SHOWN_CHARACTERS else "")
