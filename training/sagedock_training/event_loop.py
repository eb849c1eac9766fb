"""One host's part in a job: it follows the leader's orders and reports what happens.

docs/architecture.md has a drawing.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sagedock_contract.paths import Layout
from sagedock_contract.status import TrainStatus
from sagedock_training import log
from sagedock_training.cluster.coordinator import Coordinator
from sagedock_training.cluster.rendezvous import Leader, WorkerHost
from sagedock_training.cluster.timeouts import Timeouts
from sagedock_training.failure import STOPPED_BEFORE_START, Failure
from sagedock_training.launchers import mpi, plan_launch
from sagedock_training.launchers.execution import PlanExecution
from sagedock_training.local_settings import LocalSettings
from sagedock_training.messages import REPORTS, Interrupted, Message, MessageKind, MessageQueue
from sagedock_training.outputs import report
from sagedock_training.outputs.intermediate import IntermediateSync
from sagedock_training.preparation.job import prepare_job
from sagedock_training.supervision.supervisor import Supervisor

_TICK_SECONDS = 0.2


@dataclass(frozen=True)
class HostResult:
    failure: Failure | None
    has_model: bool = False


class EventLoop:
    def __init__(
        self,
        layout: Layout,
        member: Leader | WorkerHost,
        timeouts: Timeouts,
        messages: MessageQueue,
        local: LocalSettings,
        scratch: Path,
    ) -> None:
        self._layout, self._member, self._timeouts = layout, member, timeouts
        self._messages, self._local, self._scratch = messages, local, scratch
        self._coordinator = Coordinator(member, timeouts) if isinstance(member, Leader) else None
        self._supervisor = Supervisor(attach=local.attach)
        self._sync: IntermediateSync | None = None
        self._execution: PlanExecution | None = None
        self._announcement = ""
        self._packages: dict[str, str] = {}
        self._running = self._done = False
        self._outcome: HostResult | None = None
        self._lost_leader: Failure | None = None

    def run(self) -> HostResult:
        try:
            while self._outcome is None:
                self._step()
            return self._outcome
        finally:
            self._supervisor.finish()
            if self._sync:
                self._sync.finish()

    def _step(self) -> None:
        message = self._messages.get(_TICK_SECONDS)
        if self._coordinator and (message is None or message.kind == MessageKind.CHILD_ENDED):
            self._coordinator.check_deadline()
        if self._coordinator and message and message.kind in REPORTS:
            self._coordinator.handle(message)
            return
        try:
            if message:
                self._handle(message)
            if self._running and self._execution and self._outcome is None:
                self._watch(self._execution)
        except Interrupted:
            pass
        except Exception as error:
            where = self._member.name if len(self._member.hosts) > 1 else ""
            self._report(Failure.from_exception(error, where))

    def _handle(self, message: Message) -> None:
        body, execution = message.body, self._execution
        match message.kind:
            case MessageKind.PREPARE:
                self._prepare()
            case MessageKind.START if execution:
                log.info(self._announcement)
                self._local.publish(TrainStatus("running", self._packages))
                self._running = True
                execution.start()
            case MessageKind.RANK_REQUESTED if execution:
                if not execution.start_rank(body):
                    self._report(STOPPED_BEFORE_START)
            case MessageKind.DAEMON_REQUESTED:
                host, arguments = mpi.daemon_request(body["arguments"])
                self._member.report(MessageKind.FORWARD_DAEMON, host=host, arguments=arguments)
                body["connection"].close()
            case MessageKind.START_DAEMON if execution:
                execution.start_daemon(body["arguments"])
            case MessageKind.SIGNAL if (
                isinstance(self._member, WorkerHost) and not self._member.has_joined
            ):
                self._outcome = HostResult(STOPPED_BEFORE_START)
            case MessageKind.SIGNAL:
                # Reported first, so that the leader does not take the deaths for failures.
                self._member.report(MessageKind.STOPPING)
                self._stop()
            case MessageKind.STOP:
                self._stop()
            case MessageKind.LEADER_LOST:
                self._lost_leader = body["failure"].seen_from(self._member.name)
                if not (self._running and execution and execution.is_stopping):
                    self._outcome = HostResult(self._lost_leader)
            case MessageKind.END:
                failure = Failure(**body["failure"]) if body["failure"] else None
                self._outcome = HostResult(
                    failure and failure.seen_from(self._member.name), body["has_model"]
                )

    def _prepare(self) -> None:
        with self._messages.interruptible():
            job = prepare_job(self._layout, self._scratch)
        plan = plan_launch(job, self._member.local_address)
        self._execution = PlanExecution(plan, self._supervisor, self._timeouts, self._messages)
        self._packages = job.packages
        self._announcement = f"running {job.entry_point.name} {plan.description}".rstrip()
        if job.config.channels:
            self._announcement += f"; channels: {', '.join(job.config.channels)}"
        if (s3_output := job.setting("sagemaker_s3_output")).startswith("s3://"):
            self._sync = IntermediateSync(self._layout.output_intermediate, s3_output)
        self._member.report(MessageKind.READY)

    def _stop(self) -> None:
        if self._running and self._execution and not self._execution.is_stopping:
            self._execution.stop()
            log.info(f"stopping: sent SIGTERM, and waiting up to {self._timeouts.stop:g} s")

    def _watch(self, execution: PlanExecution) -> None:
        for failure in execution.failures():
            self._report(failure)
        if not self._done and execution.is_done:
            self._done = True
            self._member.report(MessageKind.DONE, has_model=report.has_model(self._layout))
        if self._done and self._lost_leader:
            self._outcome = HostResult(self._lost_leader)

    def _report(self, failure: Failure) -> None:
        failure = replace(failure, scripts_reason=report.scripts_reason(self._layout))
        self._member.report(MessageKind.FAILED, **asdict(failure))
