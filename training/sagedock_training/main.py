"""The entry point of `train`."""

import signal

from sagedock_training.inbox import STOP_SIGNALS, Inbox


def main() -> int:
    # The kernel drops a signal that PID 1 does not handle, so this comes before slow imports.
    inbox = Inbox()
    inbox.receive_signals()

    from sagedock_training.pipeline import run_job

    exit_code = run_job(inbox)
    # The first host to exit may get the others stopped, and that must not change their codes.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    return exit_code
