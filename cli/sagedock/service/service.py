"""The service from its start to its end, and its recovery from an end that was not orderly."""

import ipaddress
import json
import os
import secrets
import threading
import time
from contextlib import ExitStack
from pathlib import PurePosixPath

from botocore.credentials import Credentials

from sagedock import events, spelling
from sagedock.images.engine import docker, engine_problem
from sagedock.platform import cleaning
from sagedock.platform.endpoints.router import listen, url_of
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.platform.handle import Handle
from sagedock.service import clients, cloudwatch
from sagedock.service.account import Access, Account
from sagedock.service.console.pages import Console
from sagedock.service.front import Front
from sagedock.service.options import ServiceOptions
from sagedock.service.s3.backends import Backend, Embedded, Relayed
from sagedock.service.sagemaker import api
from sagedock.service.slots import Slots
from sagedock.service.state.database import Database
from sagedock.service.state.logs import Logs
from sagedock.service.state.objects import Objects
from sagedock.service.state.records import Records
from sagedock.storage import leases, s3
from sagedock_contract.errors import UserError

GRACE_SECONDS = 15
_FILES_IN_CONTAINERS = PurePosixPath("/etc/sagedock-aws")
_OPERATIONS = {
    "sagemaker": api.OPERATIONS,
    "logs": cloudwatch.LOGS,
    "cloudwatch": cloudwatch.METRICS,
}
# The platform's messages name its own options, which a request spells otherwise.
_MEMBERS = {
    "accept": "Accept",
    "concurrency": "MaxConcurrentTransforms",
    "content_type": "ContentType",
    "max_payload_mb": "MaxPayloadInMB",
    "split": "SplitType",
    "strategy": "BatchStrategy",
}


class ServiceHandle(Handle[None]):
    """When it is stopped, its containers have GRACE_SECONDS to end."""

    url: str
    console: str
    variables: dict[str, str | None]
    """What a client must set, or unset where the value is None."""

    def __init__(self, options: ServiceOptions) -> None:
        super().__init__()
        self._options = options
        self._ready, self._access_lock = threading.Event(), threading.Lock()
        self._access: Access | None = None

    def wait_until_ready(self) -> None:
        """Raises what kept it from starting."""
        while not self._ready.wait(0.005):
            if self.done:
                self.wait()

    def _run(self) -> None:
        started = time.time()
        with Database(self._options.home) as database:
            was_killed = database.setting("running", "no") == "yes"
            objects = Objects(database)
            with ExitStack() as stack:
                account = self._open(database, objects, stack)
                _require_engine_to_resume(account)
                database.set("running", "yes")
                stack.callback(events.start_thread(lambda: _recover(account)).join)
                stack.callback(self._end_work, account)
                for work in api.WORK:
                    work.resume_all(account)
                account.loop.run(self._front.accept_on(self._listener))
                self._announce("InService")
                self._ready.set()
                if was_killed:
                    objects.sweep(before=started)
                self._stopped.wait()
            database.set("running", "no")
        self._announce("Stopped")

    def _open(self, database: Database, objects: Objects, stack: ExitStack) -> Account:
        options, setting = self._options, database.setting
        self._listener = stack.enter_context(listen("127.0.0.1", options.port))
        self.url = url_of(self._listener)
        new = _new_key()
        self._key = Credentials(setting("key_id", new.access_key), setting("key", new.secret_key))
        # Scripts leave their environment in logs and models, so theirs ends with the service.
        self._container_key = _new_key()
        number = setting("account", str(10**11 + secrets.randbelow(9 * 10**11)))
        # ARNs keep the region that the home began with.
        prefix = f"arn:aws:sagemaker:{setting('region', options.region)}:{number}"
        account = self._account = Account(
            number,
            options,
            Records(database, prefix),
            stack.enter_context(Logs(database)),
            Slots(options.slots),
            stack.enter_context(BackgroundLoop()),
            _OPERATIONS,
            self._container_access,
        )
        account.scratch.mkdir(exist_ok=True)
        backend: Backend = (
            Relayed(options.s3_endpoint, options.region)
            if options.s3_endpoint
            else Embedded(objects, self.url, self._key, account.warn)
        )
        account.storage = backend.storage
        # This thread has a context of its own, which all the service's work inherits.
        s3.client_factory.set(lambda: backend.storage.client)
        leases.owner.set(str(options.home))
        outer = spelling.speller.get()
        spelling.speller.set(lambda name, value: _MEMBERS.get(name) or outer(name, value))
        console = Console(account, setting("console", secrets.token_urlsafe(16)))
        self.console = self.url + console.root
        self._front = Front(account, [self._key, self._container_key], backend, console)
        account.loop.run(self._front.open())
        stack.callback(lambda: account.loop.run(self._front.close()))
        clients.write_files(options.home / "clients", self.url)
        ours = clients.variables(options.home / "clients", self.url, self._key, options.region)
        self.variables = clients.changes_to(os.environ, ours)
        return account

    def _container_access(self) -> Access:
        with self._access_lock:
            self._access = self._access or self._open_to_containers()
            return self._access

    def _open_to_containers(self) -> Access:
        """A container cannot reach our loopback, so it gets a port on Docker's bridge."""
        options, key = self._options, self._container_key
        if options.runner == "process":
            ours = clients.variables(options.home / "clients", self.url, key, options.region)
            changes = clients.changes_to(os.environ, ours)
            return Access({name: value or "" for name, value in changes.items()}, ())
        try:
            listener = listen(_bridge_address(), 0)
        except (UserError, LookupError, TypeError):
            # The engine is in a virtual machine, and Docker Desktop relays this name to loopback.
            url = self.url.replace("127.0.0.1", "host.docker.internal")
        else:
            url = url_of(listener)
            self._account.loop.run(self._front.accept_on(listener))
        clients.write_files(folder := options.home / "containers", url)
        variables = clients.variables(_FILES_IN_CONTAINERS, url, key, options.region)
        return Access(variables, [f"{folder}:{_FILES_IN_CONTAINERS}:ro"])

    def _end_work(self, account: Account) -> None:
        account.closing.set()
        account.records.notify()
        deadline = time.monotonic() + GRACE_SECONDS
        killed = set()
        while running := list(account.running.values()):
            for work in running:
                work.stop("The service is ending")
                if work not in killed and (self._killed.is_set() or time.monotonic() > deadline):
                    killed.add(work)
                    work.kill()
            time.sleep(0.02)


def _new_key() -> Credentials:
    return Credentials(f"SDCK{secrets.token_hex(8).upper()}", secrets.token_hex(20))


def _require_engine_to_resume(account: Account) -> None:
    """Without one, all that was to be resumed would fail for good."""
    waiting = any(account.records.with_status(work.kind, *work.unfinished) for work in api.WORK)
    if waiting and account.options.runner == "docker" and (problem := engine_problem()):
        raise UserError(
            f"{problem}, and {account.options.home} has jobs or endpoints to resume. "
            f"Start Docker, or choose another {spelling.option('home')}."
        )


def _recover(account: Account) -> None:
    """End what a killed service left running, and pack its jobs."""
    try:
        cleaning.clean([], lambda _: True, GRACE_SECONDS)
    except (UserError, OSError) as error:
        account.say(str(error))
    finally:
        account.recovered.set()


def _bridge_address() -> str:
    [config, *_] = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"]
    return str(config.get("Gateway") or next(ipaddress.ip_network(config["Subnet"]).hosts()))
