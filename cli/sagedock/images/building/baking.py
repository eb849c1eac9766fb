"""Adds a user's Python and Debian packages to one of our images, as one more layer."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sagedock.images.building.log import BuildLog, container
from sagedock.images.catalogue import COMMANDS, Image
from sagedock.images.certificates import CERTIFICATE_SETTINGS, host_certificates
from sagedock.images.engine import NVIDIA_DEVICES, WITHOUT_GPUS, docker, inspect_image, variables_of
from sagedock.images.pushing.names import check_name, check_tag
from sagedock.wording import option
from sagedock_contract.code import copy_folder
from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command
from sagedock_contract.requirement_files import RequirementsFile, wheels_in

_INPUTS = "/tmp/sagedock-bake"
_PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_NO_INDEX")
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?")


@dataclass(frozen=True)
class Extras:
    tag: str
    requirements: Path | None
    debian_packages: Sequence[str]

    def __post_init__(self) -> None:
        """Everything that can be refused is refused before anything is built."""
        for name in self.debian_packages:
            if not _DEBIAN_PACKAGE.fullmatch(name):
                raise UserError(f"{name!r} cannot name a Debian package. Give one such as ffmpeg.")
        if self.requirements and not self.requirements.is_file():
            raise UserError(f"There is no file {self.requirements}. Name a requirements.txt.")

    def name_for(self, image: Image, *, alone: bool) -> str:
        if "/" not in self.tag and ":" not in self.tag:
            check_tag(self.tag)
            name = f"{image.repository}:{self.tag}"
        elif alone:
            check_name(self.tag)
            name = self.tag
        else:
            raise UserError(
                f"{self.tag!r} can name only one image. Add {option('job')}, or give a plain tag."
            )
        if Image.named(name):
            raise UserError(f"{name} is the name of the image without your packages. Use another.")
        return name


def bake(image: Image, extras: Extras, name: str, folder: Path, log: BuildLog) -> None:
    """Add the extras. Secrets travel as files that the script removes, so none is committed."""
    inputs = folder / "inputs"
    inputs.mkdir()
    steps = [f". {_INPUTS}/variables"]
    own, proxies = _own_and_added_variables(image.name)
    variables = proxies | {key: os.environ[key] for key in _PIP_SETTINGS if key in os.environ}
    if extras.debian_packages:
        steps += [
            "echo '==> Installing Debian packages'",
            shlex.join(["apt-install", *extras.debian_packages]),
        ]
    if extras.requirements:
        listing = Path(os.path.abspath(extras.requirements))
        requirements = RequirementsFile(listing, listing.parent)
        _copy([*requirements.local_paths(), *wheels_in(listing.parent)], inputs / "files")
        variables |= {key: os.environ[key] for key in requirements.variables() if key in os.environ}
        command = [
            *module_command("sagedock_contract.runtime.baking"),
            f"{_INPUTS}/files",
            str(listing),
        ]
        steps += [shlex.join(["echo", f"==> Installing {listing.name}"]), shlex.join(command)]
    if certificates := host_certificates():
        shutil.copyfile(certificates, inputs / "certificates.pem")
        variables |= dict.fromkeys(CERTIFICATE_SETTINGS, f"{_INPUTS}/certificates.pem")
    variables |= {"HOME": _INPUTS, "PYTHONDONTWRITEBYTECODE": "1"}
    exports = (f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
    (inputs / "variables").write_text("".join(exports))
    (inputs / "run").write_text("\n".join([*steps, "ldconfig", f"rm -r {_INPUTS}\n"]))
    # A commit keeps the container's variables. The client adds no proxy that is already set.
    blanked = [f"--env={key}=" for key in proxies]
    changes = [f"--change=CMD {json.dumps([COMMANDS[image.job]])}"]
    if NVIDIA_DEVICES in own:
        blanked.append(WITHOUT_GPUS)
        changes.append(f"--change=ENV {NVIDIA_DEVICES}={own[NVIDIA_DEVICES]}")
    with container(image.name, ["sh", "-e", f"{_INPUTS}/run"], blanked) as running:
        docker("cp", inputs, f"{running}:{_INPUTS}")
        log.run(["docker", "start", "--attach", running])
        docker("commit", *changes, "--", running, name)


def _own_and_added_variables(image: str) -> tuple[dict[str, str], dict[str, str]]:
    """The image's variables, and those that Docker's client adds: proxies, with passwords."""
    own = variables_of(inspect_image(image) or {})
    with container(image, ["true"]) as name:
        given = variables_of(json.loads(docker("container", "inspect", name))[0])
    return own, dict(given.items() - own.items())


def _copy(paths: list[Path], root: Path) -> None:
    """Copy each below its whole path, so that the relative paths between them still hold."""
    for path in paths:
        copy = root / os.path.abspath(path).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            copy_folder(path, copy)
        else:
            shutil.copyfile(path, copy)
