"""The service from its start to its end, and its recovery from an end that was not orderly."""

import os
import secrets
import threading
import time
from contextlib import ExitStack
from pathlib import PurePosixPath

from botocore.credentials import Credentials

from sagedock import events, wording
from sagedock.containers import runner_named
from sagedock.handle import Handle
from sagedock.platform import cleaning
from sagedock.platform.endpoints.web_server import listen, url_of
from sagedock.platform.event_loop import BackgroundLoop
from sagedock.service import clients, cloudwatch
from sagedock.service.account import Access, Account
from sagedock.service.console.pages import Console
from sagedock.service.front import Front
from sagedock.service.options import ServiceOptions
from sagedock.service.other_services import OtherServices
from sagedock.service.s3.backends import Backend, Embedded, Relayed
from sagedock.service.sagemaker import api
from sagedock.service.sagemaker.experiments import metrics
from sagedock.service.sagemaker.functions import api as functions
from sagedock.service.slots import Slots
from sagedock.service.state.database import Database
from sagedock.service.state.logs import Logs
from sagedock.service.state.objects import Objects
from sagedock.service.state.records import Records
from sagedock.service.state.run_metrics import RunMetrics
from sagedock.storage import leases
from sagedock_contract.errors import UserError

GRACE_SECONDS = 15
_FILES_IN_CONTAINERS = PurePosixPath("/etc/sagedock-aws")
OPERATIONS = {
    "sagemaker": api.OPERATIONS,
    "sagemaker-metrics": metrics.OPERATIONS,
    "lambda": functions.OPERATIONS,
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
    """A running service. When it is stopped, its containers have GRACE_SECONDS to end."""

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
        """Wait until it answers, or raise what kept it from starting."""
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
                account.loop.run(self._front.server.accept_on(self._listener))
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
            OPERATIONS,
            self._container_access,
        )
        account.run_metrics = RunMetrics(database)
        account.other_services = OtherServices(number, options.region)
        account.scratch.mkdir(exist_ok=True)
        backend: Backend = (
            Relayed(options.s3_endpoint, options.region)
            if options.s3_endpoint
            else Embedded(objects, self.url, self._key, account)
        )
        account.storage = backend.storage
        # This thread has a context of its own, which all the service's work inherits.
        leases.owner.set(str(options.home))
        outer = wording.option_formatter.get()
        wording.option_formatter.set(lambda name, value: _MEMBERS.get(name) or outer(name, value))
        console = Console(account, setting("console", secrets.token_urlsafe(16)))
        self.console = self.url + console.root
        self._front = Front(account, [self._key, self._container_key], backend, console)
        account.loop.run(self._front.server.set_up())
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
        """Give hosts an address and a key for the service. A container cannot reach loopback."""
        options, runner = self._options, runner_named(self._options.runner)
        url = runner.url_as_seen(self.url, self._listen_on)
        clients.write_files(folder := options.home / "containers", url)
        seen = runner.volume_as_seen(folder, _FILES_IN_CONTAINERS)
        variables = clients.variables(seen, url, self._container_key, options.region)
        if runner.inherits_variables:
            changes = clients.changes_to(os.environ, variables)
            variables = {name: value or "" for name, value in changes.items()}
        return Access(variables, [f"{folder}:{seen}:ro"])

    def _listen_on(self, address: str) -> str:
        """Answer at another address too, and return its URL."""
        listener = listen(address, 0)
        self._account.loop.run(self._front.server.accept_on(listener))
        return url_of(listener)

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
    """Refuse to start with no engine, since all the work to be resumed would fail for good."""
    waiting = any(account.records.with_status(work.kind, *work.unfinished) for work in api.WORK)
    if waiting and (problem := runner_named(account.options.runner).problem()):
        raise UserError(
            f"{problem}, and {account.options.home} has jobs or endpoints to resume. "
            f"Start Docker, or choose another {wording.option('home')}."
        )


def _recover(account: Account) -> None:
    """End what a killed service left running, and pack its jobs."""
    try:
        cleaning.clean([], lambda _: True, account.storage, GRACE_SECONDS)
    except (UserError, OSError) as error:
        account.say(str(error))
    finally:
        account.recovered.set()
