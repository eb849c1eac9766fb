"""Debian 12, from a registry if one is reachable, and otherwise from Debian's packages."""

import shutil
import subprocess

from sagedock.events import progress
from sagedock.images.catalogue import PLATFORM
from sagedock.images.engine import docker, inspect_image, platform_of, run_docker
from sagedock.storage.leases import temporary_folder
from sagedock.wording import option
from sagedock_contract.errors import UserError

OFFICIAL = "debian:12-slim"
BOOTSTRAPPED = "sagedock/base:bookworm"

_MMDEBSTRAP = [
    "mmdebstrap",
    "--variant=minbase",
    "--architectures=amd64",
    *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    # mmdebstrap copies these two from the host.
    '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
    "bookworm",
]


def ensure_base_image() -> str:
    for name in (OFFICIAL, BOOTSTRAPPED):
        if (found := inspect_image(name)) and platform_of(found) == PLATFORM:
            return name
    with progress(f"Pulling {OFFICIAL}"):
        if run_docker("pull", f"--platform={PLATFORM}", OFFICIAL).returncode == 0:
            return OFFICIAL
    _bootstrap()
    return BOOTSTRAPPED


def _bootstrap() -> None:
    if not shutil.which("mmdebstrap"):
        raise UserError(
            f"{OFFICIAL} cannot be pulled. Install mmdebstrap, with which sagedock makes the base "
            f"itself, or name a Debian 12 image with {option('base_image')}."
        )
    activity = f"No registry is reachable, so making {BOOTSTRAPPED} with mmdebstrap"
    with progress(activity), temporary_folder() as folder:
        archive = folder / "base.tar"
        done = subprocess.run([*_MMDEBSTRAP, archive], capture_output=True, text=True)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if line.startswith("E:")]
            raise UserError(
                f"mmdebstrap failed: {' '.join(errors[:3])} "
                f"Fix that, or name a Debian 12 image with {option('base_image')}."
            )
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        docker(
            "import", f"--platform={PLATFORM}", f"--change=ENV PATH={path}", archive, BOOTSTRAPPED
        )
