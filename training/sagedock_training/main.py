"""The entry point of `train`."""

import signal

from sagedock_training.messages import STOP_SIGNALS, MessageQueue


def main() -> int:
    # The kernel drops a signal that PID 1 does not handle, so this comes before slow imports.
    messages = MessageQueue()
    messages.receive_signals()

    from sagedock_training.pipeline import run_job

    exit_code = run_job(messages)
    # The first host to exit may get the others stopped, and that must not change their codes.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    return exit_code
