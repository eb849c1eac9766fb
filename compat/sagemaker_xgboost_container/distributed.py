"""Several hosts as one job of XGBoost's collective."""

import socket
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xgboost import collective
from xgboost.tracker import RabitTracker

from sagedock_contract.errors import UserError

_FIRST_PORT = 9099
_WAIT_SECONDS = 900
# XGBoost pauses two seconds longer before each, so these last about an hour.
_CONNECT_ATTEMPTS = 60
# XGBoost 2.1 rewrote the tracker, and renamed the settings of its workers.
_IS_OLD = not hasattr(RabitTracker, "wait_for")


def wait_hostname_resolution(sm_hosts: Sequence[str]) -> None:
    for host in sm_hosts:
        _address_of(host)


def rabit_run(
    exec_fun: Callable[..., object],
    args: dict[str, Any],
    include_in_training: bool,
    hosts: Sequence[str],
    current_host: str,
    first_port: int | None = None,
    second_port: int | None = None,
    max_connect_attempts: int | None = None,
    connect_retry_timeout: int = 3,
    update_rabit_args: bool = False,
) -> None:
    """Call `exec_fun(**args)` on the hosts that are included. The first of those is the master."""
    hosts, attempts = sorted(hosts), max_connect_attempts or _CONNECT_ATTEMPTS
    first_port = first_port or _FIRST_PORT
    with _collective(hosts, current_host, first_port, attempts):
        votes = np.array([include_in_training and host == current_host for host in hosts], np.int32)
        votes = collective.allreduce(votes, collective.Op.SUM)
    included = [host for host, vote in zip(hosts, votes, strict=True) if vote]
    if not included:
        raise UserError("No host has any training data. Check the train channel.")
    if not include_in_training:
        print(f"{current_host} has no training data, and takes no part.")
        return
    with _collective(included, current_host, second_port or first_port + 1, attempts):
        if update_rabit_args:
            args["is_master"] = current_host == included[0]
        exec_fun(**args)


@contextmanager
def _collective(hosts: list[str], current_host: str, port: int, attempts: int) -> Iterator[None]:
    if len(hosts) == 1:
        yield
        return
    address, tracker = _address_of(hosts[0]), None
    if current_host == hosts[0]:
        tracker = RabitTracker(n_workers=len(hosts), host_ip=address, port=port, sortby="task")
        tracker.start(*[len(hosts)] * _IS_OLD)
    # It is normal for a host to come before the tracker.
    warnings.filterwarnings("ignore", ".*(Failed to connect|Retrying connection)", module="xgboost")
    settings = {
        "dmlc_tracker_uri": address,
        "dmlc_tracker_port": port,
        "dmlc_task_id": f"{hosts.index(current_host):04}",
        "dmlc_worker_connect_retry" if _IS_OLD else "dmlc_retry": attempts,
    }
    with collective.CommunicatorContext(
        **{name.upper() if _IS_OLD else name: value for name, value in settings.items()}
    ):
        yield
    if tracker:
        (tracker.join if _IS_OLD else tracker.wait_for)()


def _address_of(host: str) -> str:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return socket.gethostbyname(host)
        except socket.gaierror:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
