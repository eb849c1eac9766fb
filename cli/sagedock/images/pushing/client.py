"""Docker's side of a push, which leaves the user's logins and tags as they were."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sagedock.images.engine import docker, run_docker
from sagedock.images.pushing.refusals import explain_refusal, one_line
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Client:
    options: tuple[str, ...] = ()

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return run_docker(*self.options, *arguments)

    def push(self, image_id: str, uri: str) -> str:
        """Push the image under that name, and return its manifest's digest."""
        with _borrowed_tag(image_id, uri):
            done = self.run("push", uri)
        if done.returncode:
            raise UserError(explain_refusal(uri, done.stderr))
        digest = re.search(r"digest: (sha256:[0-9a-f]{64})", done.stdout)
        if not digest:
            raise UserError(f"Docker gave no digest for {uri}. Check it in the registry.")
        return digest[1]


@contextmanager
def client_for(host: str, login: Login | None) -> Iterator[Client]:
    """A client with this login in a configuration of its own, or else with the user's logins."""
    if login is None:
        yield Client()
        return
    with temporary_folder() as folder:
        _configure(folder, host)
        client = Client((f"--config={folder}",))
        command = ["login", f"--username={login.username}", "--password-stdin", host]
        done = subprocess.run(
            ["docker", *client.options, *command],
            input=login.password,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise UserError(
                f"Cannot log in to {host} as {login.username}: {one_line(done.stderr)}. "
                "Check the address, the user and the password."
            )
        yield client


def _configure(folder: Path, host: str) -> None:
    settings = {
        "currentContext": docker("context", "inspect", "--format={{.Name}}"),
        # With no entry here, Docker would keep the password in the user's keychain.
        "auths": {host: {}},
    }
    (folder / "config.json").write_text(json.dumps(settings))
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    if contexts.is_dir():
        (folder / "contexts").symlink_to(contexts.absolute())


@contextmanager
def _borrowed_tag(image_id: str, name: str) -> Iterator[None]:
    """Lend the image the name that a push needs, which the user may have given to another."""
    owner = _id_of(name)
    try:
        docker("tag", image_id, name)
        yield
    finally:
        if _id_of(name) == image_id != owner:
            # Unlike moving the tag back, this also drops the name by digest that the push added.
            run_docker("rmi", "--no-prune", name)
            if owner:
                run_docker("tag", owner, name)


def _id_of(name: str) -> str:
    return run_docker("image", "inspect", "--format={{.Id}}", name).stdout.strip()
