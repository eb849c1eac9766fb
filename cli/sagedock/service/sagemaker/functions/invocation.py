"""One call of a function. It is a job that takes no slot, since a job may be waiting for it."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from sagedock import events
from sagedock.cancellation import Cancelled
from sagedock.containers import ContainerOptions, runner_named
from sagedock.images.catalogue import Image
from sagedock.platform.jobs.description import JobDescription
from sagedock.platform.jobs.run import JobCallbacks, JobRun
from sagedock.service.account import Account
from sagedock.service.sagemaker.functions import store
from sagedock.service.sagemaker.images import Placement
from sagedock.service.sagemaker.work import INTERRUPTED, Work, logging_to
from sagedock.service.state.records import Record, RecordKind
from sagedock.storage.job_folder import GATHERED, JobFolder, JobOutput
from sagedock.storage.leases import remove_folder

LARGEST_PAYLOAD = 6 * 2**20
TIMED_OUT = "Sandbox.Timedout"
_FRAMEWORK = "tabular"  # whose image is the smallest
_SPARE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class InvocationState:
    """A stored format, like those of states.py."""

    function: Record
    """Its configuration."""
    event: Any = None
    started: bool = False
    is_awaited: bool = True
    """Whether anything will read its answer. If not, the record goes when it ends."""
    answer: str = "null"
    """The JSON of what the function returned, or of its error."""


INVOCATION = RecordKind("LambdaInvocation", "lambda-invocation", InvocationState)


class FunctionInvocation(Work[InvocationState]):
    kind = INVOCATION
    _job: JobRun | None = None

    @classmethod
    def begin(
        cls, account: Account, state: InvocationState, name: str = "", execution: str | None = None
    ) -> "FunctionInvocation":
        request_id = uuid.uuid4()
        record = account.records.create(
            INVOCATION,
            {"LambdaInvocationName": name or str(request_id), "RequestId": str(request_id)},
            state,
            parent=execution,
            LambdaInvocationStatus="InProgress",
            LogGroup=f"/aws/lambda/{state.function['FunctionName']}",
            LogStream=time.strftime("%Y/%m/%d/[$LATEST]", time.gmtime()) + request_id.hex,
        )
        (invocation := cls(account, record)).launch()
        return invocation

    def stop(self, reason: str = "Stopped by the user") -> None:
        """Only the service's end stops one, and Lambda gives no grace."""
        super().stop(reason)
        if self._job:
            self._job.stop(reason)
            self._job.kill()

    def _work(self) -> None:
        self.account.recovered.wait()
        state, home = self.state, self.account.options.home
        folder, results = home / "jobs" / f"{self.name}.lambda", self.account.scratch / self.name
        try:
            failure, answer = INTERRUPTED, state.answer
            if not state.started:
                self._update(replace(state, started=True))
                with suppress(Cancelled):
                    failure, answer = self._invoke(state, JobFolder(folder), results)
        finally:
            remove_folder(folder)
            remove_folder(results)
        # Not _conclude, which would announce each call by its id.
        self._update(
            replace(state, event=None, answer=answer),
            LambdaInvocationStatus="Failed" if failure else "Completed",
            FailureReason=failure[:1024] or None,
        )
        if not state.is_awaited:
            self.account.records.delete(INVOCATION, self.arn)

    def _invoke(self, state: InvocationState, folder: JobFolder, results: Path) -> tuple[str, str]:
        """Returns why it failed, if it did, and its answer."""
        record = self.record
        write = self.account.logs.writer(record["LogGroup"], record["LogStream"])
        callbacks = JobCallbacks(on_line=lambda _, line: write(line.decode(errors="replace")))
        job = self._describe(state, folder, results, write)
        self._job = JobRun(job, self.account.storage, callbacks)
        if self._stopped.is_set():
            raise Cancelled
        self._job.create()
        write(f"START RequestId: {record['RequestId']} Version: $LATEST")
        result = self._job.run()
        if self._stopped.is_set():
            raise Cancelled
        if self._job.error:
            raise self._job.error
        failure, answer = _outcome(results, result.reason)
        if failure:
            write(f"[ERROR] {failure}")
        write(f"END RequestId: {record['RequestId']}")
        return (
            failure and f"ClientError: {state.function['FunctionName']} failed. {failure}",
            answer,
        )

    def _describe(
        self, state: InvocationState, folder: JobFolder, results: Path, log: Callable[[str], None]
    ) -> JobDescription:
        account, function, record = self.account, state.function, self.record
        name, image = function["FunctionName"], Image(_FRAMEWORK, "training")
        account.say_once(f"Lambda functions run on the Python of {image.name}")
        with events.listening(logging_to(log)):
            runner_named(account.options.runner).provide(image)
        context = {
            "function_name": name,
            "function_version": "$LATEST",
            "memory_limit_in_mb": str(function["MemorySize"]),
            "log_group_name": record["LogGroup"],
            "log_stream_name": record["LogStream"],
        }
        variables = {
            "_HANDLER": function["Handler"],
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": context["memory_limit_in_mb"],
            **{f"AWS_LAMBDA_{k.upper()}": v for k, v in context.items() if "memory" not in k},
            **function.get("Environment", {}).get("Variables", {}),
        }
        given = store.stand_in(account, name)
        call = {
            "handler": function["Handler"],
            "event": state.event,
            "timeout": function["Timeout"],
            # A function on AWS may have layers that we cannot see.
            "hides_packages": not given,
            "context": context
            | {"aws_request_id": record["RequestId"], "client_context": None, "identity": None}
            | {"invoked_function_arn": function["FunctionArn"]},
        }
        program = resources.files(__package__).joinpath("runtime.py").read_text()
        return JobDescription(
            kind="processing",
            folder=folder,
            options=ContainerOptions(
                **Placement(image.name, image).options(account, variables, isolated=False)
            ),
            config_files=lambda _: {"config/call.json": call},
            arn=self.arn,
            command=["python", "-u", "-c", program],
            source=given.path if given else store.zip_of(account, name),
            outputs=[JobOutput(f"{GATHERED}/result", "result", str(results))],
            max_run=function["Timeout"] + _SPARE_SECONDS,
            quiet=True,
        )


def _outcome(results: Path, reason: str) -> tuple[str, str]:
    """Read what runtime.py left. `reason` is why the job ended, in case it left nothing."""
    kind, message = "Runtime.ExitError", reason or "Runtime exited without providing a reason"
    for path in (results / "error", results / "value"):
        with suppress(OSError, ValueError, RecursionError, KeyError, TypeError):
            if path.stat().st_size > LARGEST_PAYLOAD:
                kind = "Function.ResponseSizeTooLarge"
                message = f"The response is larger than {LARGEST_PAYLOAD:,} bytes."
                break
            answer = json.loads(text := path.read_text())
            is_error = path.name == "error"
            return f"{answer['errorType']}: {answer['errorMessage']}" if is_error else "", text
    return f"{kind}: {message}", json.dumps({"errorMessage": message, "errorType": kind})
