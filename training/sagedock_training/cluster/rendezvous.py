"""The leader listens, and each worker connects to it. Workers listen for nothing."""

import os
import socket
import threading
import time
from typing import Any

from sagedock_contract.config import Resources
from sagedock_contract.errors import UserError
from sagedock_contract.settings import read_bool, read_int
from sagedock_training.cluster import network
from sagedock_training.cluster.connection import PROTOCOL, ConnectionLostError, HostConnection
from sagedock_training.cluster.timeouts import Timeouts
from sagedock_training.failure import Failure
from sagedock_training.messages import ORDERS, REPORTS, Message, MessageKind, MessageQueue

_RETRY_SECONDS = 0.2
_CONNECT_SECONDS = 5
_LEAVE_TIMEOUT_SECONDS = 60
_PORT_SETTING = "SAGEDOCK_RENDEZVOUS_PORT"
_ADDRESS_SETTING = "SAGEDOCK_RENDEZVOUS_CHECK_ADDRESS"


class _Member:
    def __init__(self, resources: Resources, timeouts: Timeouts, messages: MessageQueue) -> None:
        self.name, self.hosts = resources.current_host, resources.hosts
        self.local_address = ""
        self._timeouts, self._messages = timeouts, messages
        self._port = read_int(_PORT_SETTING, 7776, minimum=1, maximum=65535)
        self._identity = {
            "protocol": PROTOCOL,
            "list of hosts": list(self.hosts),
            "TRAINING_JOB_NAME": os.environ.get("TRAINING_JOB_NAME", ""),
        }


class Leader(_Member):
    """The first host. A job's only host is a leader too, and opens no port."""

    def __init__(self, resources: Resources, timeouts: Timeouts, messages: MessageQueue) -> None:
        super().__init__(resources, timeouts, messages)
        self.refusals: dict[str, str] = {}
        self._connections: dict[str, HostConnection] = {}
        self._checks_addresses = read_bool(_ADDRESS_SETTING, True)
        self._admitting = threading.Lock()
        if len(self.hosts) > 1:
            threading.Thread(target=self._accept, args=(self._listen(),), daemon=True).start()
        self.report(MessageKind.JOINED)

    def report(self, kind: MessageKind, **body: Any) -> None:
        self._messages.put(Message(kind, body, self.name))

    def order(self, host: str, kind: MessageKind, **body: Any) -> None:
        if host == self.name:
            self._messages.put(Message(kind, body, self.name))
        elif connection := self._connections.get(host):
            connection.send(kind=kind, body=body)

    def leave(self) -> None:
        """Let no host exit until all have written their results: one exit may stop the rest."""
        connections = list(self._connections.values())
        deadline = time.monotonic() + _LEAVE_TIMEOUT_SECONDS
        for connection in connections:
            connection.peer_is_leaving.wait(deadline - time.monotonic())
        for connection in connections:
            connection.send(leaving=True)

    def _listen(self) -> socket.socket:
        try:
            address = (network.own_address(self.name), self._port)
            return socket.create_server(address, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise UserError(
                f"Cannot listen for the other hosts on port {self._port}: "
                f"{os.strerror(error.errno or 0)}. Set {_PORT_SETTING} to a free port on all hosts."
            ) from error

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                stream, (address, _) = listener.accept()
            except OSError:
                time.sleep(_RETRY_SECONDS)
                continue
            threading.Thread(target=self._serve, args=(stream, address), daemon=True).start()

    def _serve(self, stream: socket.socket, address: str) -> None:
        connection = HostConnection(stream, self._timeouts.silence)
        try:
            hello = connection.receive()
        except ConnectionLostError:
            connection.close()
            return
        host = str(hello.get("host"))
        refusal = self._reason_to_refuse(host, hello, address) or self._admit(host, connection)
        if refusal:
            if host in self.hosts:
                self.refusals[host] = refusal
            connection.send(refusal=refusal)
            connection.close()
            return
        self._messages.put(Message(MessageKind.JOINED, {}, host))
        how = connection.deliver(host, REPORTS, self._messages.put)
        self._messages.put(Message(MessageKind.HOST_LOST, {"how": how}, host))

    def _reason_to_refuse(self, host: str, hello: dict[str, Any], address: str) -> str | None:
        if host not in self.hosts[1:]:
            return "it is not one of the job's workers"
        for name, value in self._identity.items():
            if hello.get(name) != value:
                return f"its {name} differs from the leader's"
        if self._checks_addresses and address not in network.addresses_of(host):
            return (
                f"it connected from {address}, which is not what its name resolves to "
                f"(to allow that, set {_ADDRESS_SETTING}=false)"
            )
        return None

    def _admit(self, host: str, connection: HostConnection) -> str | None:
        with self._admitting:
            if host in self._connections:
                return "a host of that name has joined already"
            connection.send(refusal=None)
            self._connections[host] = connection
            self.local_address = connection.local_address
        return None


class WorkerHost(_Member):
    def __init__(self, resources: Resources, timeouts: Timeouts, messages: MessageQueue) -> None:
        super().__init__(resources, timeouts, messages)
        self._connection: HostConnection | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def has_joined(self) -> bool:
        return self._connection is not None

    def report(self, kind: MessageKind, **body: Any) -> None:
        if self._connection:
            self._connection.send(kind=kind, body=body)

    def leave(self) -> None:
        if self._connection:
            self._connection.send(leaving=True)
            self._connection.peer_is_leaving.wait(_LEAVE_TIMEOUT_SECONDS)

    def _follow(self) -> None:
        leader = self.hosts[0]
        deadline = time.monotonic() + self._timeouts.rendezvous
        while isinstance(connection := self._try_to_join(leader), str):
            if time.monotonic() > deadline:
                summary = self._timeouts.missed(
                    f"The leader {leader}", f"let {self.name} join", connection
                )
                self._messages.put(
                    Message(MessageKind.LEADER_LOST, {"failure": Failure(1, summary)})
                )
                return
            time.sleep(_RETRY_SECONDS)
        self._connection, self.local_address = connection, connection.local_address
        how = connection.deliver(leader, ORDERS, self._messages.put)
        self._messages.put(Message(MessageKind.LEADER_LOST, {"failure": lost(leader, how)}))

    def _try_to_join(self, leader: str) -> HostConnection | str:
        """The connection, or the reason why there is none."""
        addresses = network.addresses_of(leader)
        if not addresses:
            return "its name does not resolve"
        source = (network.own_address(self.name), 0)
        try:
            stream = socket.create_connection((addresses[0], self._port), _CONNECT_SECONDS, source)
        except OSError as error:
            return f"nothing answers at {addresses[0]}:{self._port} ({error.strerror or error})"
        connection = HostConnection(stream, self._timeouts.silence)
        connection.send(host=self.name, **self._identity)
        try:
            answer = connection.receive()
        except ConnectionLostError as error:
            obstacle = str(error)
        else:
            if answer == {"refusal": None}:
                return connection
            obstacle = f"it refused this host, because {answer.get('refusal')}"
        connection.close()
        return obstacle


def lost(host: str, how: str) -> Failure:
    return Failure(1, f"The host {host} was lost, with its ranks: {how}.", host=host)
