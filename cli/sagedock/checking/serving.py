"""Checks an image's `serve` against the contract of a single-model endpoint."""

import shutil
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager
from dataclasses import replace

from sagedock.checking import probes
from sagedock.checking.contents import Contents
from sagedock.checking.harness import Harness, log_tail, outcome, why_unhealthy
from sagedock.checking.report import Finding
from sagedock.checking.sample import Sample, check_reply
from sagedock.containers import quotas
from sagedock.containers.client import Reply
from sagedock.containers.server import Container
from sagedock.events import ThreadPool
from sagedock.platform.artifacts import PROGRAM
from sagedock.wording import command, option
from sagedock_contract.artifacts import HANDLER

NO_SUCH_ROUTE = (0, 404, 405, 501)
OWN_MODEL_HINT = f"If it needs a model of its own kind: {command('check ARTIFACT', image='NAME')}"
_OTHER_PORT = "8085"
_ENDED_BY_SIGTERM = 143
# Long enough for a ping that waits behind it to be late.
_SLOW_REQUEST = Sample(b"[[%d]]" % (quotas.PING_SECONDS + 1), "application/json")
_SLACK_SECONDS = 30


class ServingChecks:
    def __init__(self, harness: Harness, model: Contents | None, sample: Sample | None) -> None:
        self.harness, self.sample = harness, sample
        self.model = model or probes.model(harness.new_folder())
        self.hint = "" if model else OWN_MODEL_HINT
        self.environment = dict(model.environment) if model else {PROGRAM: HANDLER}
        self.seconds_to_start: float | None = None
        """Known once it has started with a read-only model."""

    def single_model(self) -> Iterator[Finding]:
        with self._serve(self.model) as container:
            if container.await_health(self.harness.startup_seconds):
                self.seconds_to_start = container.age
                yield Finding("start", "pass", f"`serve` was healthy after {container.age:.1f} s.")
                yield from self._running(container)
                return
            problem, ended = why_unhealthy(container), container.exit_code is not None
        if ended and self._starts_with_writable_model():
            yield Finding(
                "read-only model",
                "fail",
                "It starts only if it may write to /opt/ml/model, which is read-only on "
                f"SageMaker. Write under /tmp. {problem}",
            )
        else:
            fix = "Given the argument `serve`, it must listen on 0.0.0.0:8080."
            yield Finding("start", "fail", f"{problem} {fix} {self.hint}".strip())

    def broken_model(self) -> Finding:
        time_limit = self._time_limit()
        model = probes.model(self.harness.new_folder(), broken=True)
        with self._serve(model, SAGEMAKER_PROGRAM=HANDLER) as container:
            healthy, code = container.await_health(time_limit), container.exit_code
        if healthy:
            return Finding(
                "broken model",
                "warn",
                "/ping answered 200 with a model that cannot load, so a bad deployment would go "
                "into service. Unless the model is built in, answer 200 only once it has loaded.",
            )
        if code == 0:
            detail = "It exited 0 with a model that cannot load. Exit with another code."
            return Finding("broken model", "fail", detail)
        ending = f"exited {code}" if code else f"was still unhealthy after {time_limit:.0f} s"
        return Finding("broken model", "pass", f"With a model that cannot load, it {ending}.")

    def other_port(self) -> Finding:
        with self._serve(self.model, SAGEMAKER_BIND_TO_PORT=_OTHER_PORT) as container:
            if container.await_health(self._time_limit()):
                return Finding("port", "pass", "It follows SAGEMAKER_BIND_TO_PORT.")
            return Finding(
                "port",
                "fail",
                f"It is not healthy on port {_OTHER_PORT}. Listen on SAGEMAKER_BIND_TO_PORT, or "
                f"remove the accept-bind-to-port label. {why_unhealthy(container)}",
            )

    def _time_limit(self) -> float:
        """How long to wait for a later start, now that we know what one takes."""
        assert self.seconds_to_start is not None
        return min(3 * self.seconds_to_start + _SLACK_SECONDS, self.harness.startup_seconds)

    def _serve(self, model: Contents, **variables: str) -> AbstractContextManager[Container]:
        return self.harness.start(
            ["serve"],
            mounts=[model.mount()],
            environment=self.environment | variables,
        )

    def _starts_with_writable_model(self) -> bool:
        # Below the base, where the runner gives back what the container writes.
        base = self.harness.new_folder()
        copy = replace(self.model, folder=base / "copy")
        shutil.copytree(self.model.folder, copy.folder, symlinks=True)
        mounts = [copy.mount(writable=True)]
        with self.harness.start(
            ["serve"], base=base, mounts=mounts, environment=self.environment
        ) as container:
            return container.await_health(self.harness.startup_seconds)

    def _running(self, container: Container) -> Iterator[Finding]:
        by_post = container.ask("POST", "/ping", b"")
        with ThreadPool() as pool:
            request = pool.submit((self.sample or _SLOW_REQUEST).send, container, "/invocations")
            healthy_when_busy = True
            try:
                while healthy_when_busy and wait([request], 0.2).not_done:
                    healthy_when_busy = container.ping().status == 200
                reply = request.result()
            except KeyboardInterrupt:
                container.instance.kill()  # or the pool would wait for the answer
                raise
        if b"Read-only file system" in reply.body:
            detail = f"/invocations {outcome(reply)}. Write under /tmp, not /opt/ml/model."
            yield Finding("read-only model", "fail", detail)
        else:
            yield Finding("read-only model", "pass", "It runs with /opt/ml/model read-only.")
        yield _ping(by_post, healthy_when_busy)
        yield check_reply(reply, container) if self.sample else _made_up_request(reply)
        yield from _stop(container)


def _ping(by_post: Reply, healthy_when_busy: bool) -> Finding:
    if not healthy_when_busy:
        return Finding(
            "ping",
            "warn",
            f"During a request, /ping did not answer 200 within {quotas.PING_SECONDS} s, and "
            "SageMaker replaces such an instance. Answer it from another thread or process.",
        )
    if by_post.status != 200:
        detail = f"POST /ping {outcome(by_post)}. SageMaker may use GET or POST: accept both."
        return Finding("ping", "warn", detail)
    return Finding("ping", "pass", "200 to GET and POST, and during a request.")


def _made_up_request(reply: Reply) -> Finding:
    if reply.status in NO_SUCH_ROUTE:
        detail = f"POST /invocations {outcome(reply)}. Serve predictions on that route."
        return Finding("request", "fail", detail)
    if reply.status >= 300:
        fix = f"Give one with {option('sample')}."
        detail = f"/invocations {outcome(reply)} to a made-up request. {fix}"
        return Finding("request", "warn", detail)
    return Finding("request", "pass", f"/invocations answered {reply.status}.")


def _stop(container: Container) -> Iterator[Finding]:
    if (code := container.exit_code) is not None:
        detail = f"It ended by itself, with code {code}. Keep serving until SIGTERM."
        yield Finding("signals", "fail", f"{detail} {log_tail(container)}")
        return
    asked = container.age
    container.instance.terminate()
    code = container.instance.wait(quotas.STOP_SECONDS)
    if code is None:
        yield Finding(
            "signals",
            "fail",
            f"It still ran {quotas.STOP_SECONDS} s after SIGTERM, when SageMaker kills it. PID 1 "
            "ignores a signal that it has no handler for: handle it, and `exec` from any shell.",
        )
        return
    yield Finding("signals", "pass", f"It ended {container.age - asked:.1f} s after SIGTERM.")
    if code in (0, _ENDED_BY_SIGTERM):
        yield Finding("exit code", "pass", f"{code} after SIGTERM.")
    else:
        detail = f"It exited {code} after SIGTERM, as if it had crashed. Exit 0."
        yield Finding("exit code", "fail", f"{detail} {log_tail(container)}")
