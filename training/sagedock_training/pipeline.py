"""A job from start to end: meet the other hosts, play this host's part, report."""

import os
import tempfile
from pathlib import Path

from sagedock_contract.config import read_resources
from sagedock_contract.paths import Layout
from sagedock_contract.status import TrainStatus
from sagedock_training import log
from sagedock_training.cluster.rendezvous import Leader, WorkerHost
from sagedock_training.cluster.timeouts import Timeouts
from sagedock_training.event_loop import EventLoop, HostResult
from sagedock_training.failure import STOPPED_BEFORE_START, Failure
from sagedock_training.local_settings import LocalSettings
from sagedock_training.messages import Interrupted, MessageQueue
from sagedock_training.outputs import report
from sagedock_training.outputs.debug_output import debug_output
from sagedock_training.shell import become_shell


def run_job(messages: MessageQueue) -> int:
    layout = Layout.from_environment()
    log.hide_secrets_among(os.environ)
    member = None
    try:
        local = LocalSettings.take_from_environment()
        local.publish(TrainStatus("preparing"))
        report.prepare_folders(layout)
        timeouts = Timeouts.from_environment()
        with (
            debug_output(layout),
            tempfile.TemporaryDirectory(prefix="sagedock-", ignore_cleanup_errors=True) as scratch,
        ):
            if local.shell:
                become_shell(layout, local, messages, Path(scratch))
            member = _join(layout, timeouts, messages)
            outcome = EventLoop(layout, member, timeouts, messages, local, Path(scratch)).run()
    except Interrupted:
        outcome = HostResult(STOPPED_BEFORE_START)
    except Exception as error:
        outcome = HostResult(Failure.from_exception(error))

    if outcome.failure:
        report.report_failure(layout, outcome.failure)
    else:
        if not outcome.has_model:
            log.warn(f"{layout.model} is empty, so the artifact will be too. Save to SM_MODEL_DIR.")
        report.report_success(layout)
    if member:
        member.leave()
    return outcome.failure.code if outcome.failure else 0


def _join(layout: Layout, timeouts: Timeouts, messages: MessageQueue) -> Leader | WorkerHost:
    resources = read_resources(layout)
    leader, *workers = resources.hosts
    if resources.current_host != leader:
        log.info(f"{resources.current_host} is joining the leader, {leader}")
        return WorkerHost(resources, timeouts, messages)
    if workers:
        log.info(f"{leader} is the leader, and is waiting for {', '.join(workers)}")
    return Leader(resources, timeouts, messages)
