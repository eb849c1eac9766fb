"""Digests of what decides the outcome of an installation."""

import hashlib
import os
import sys
from pathlib import Path

from sagedock_contract.requirement_files import fingerprint
from sagedock_contract.runtime import venvs

_VARIABLES = {
    *("CA_REPOSITORY_ARN", "CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("CMAKE_ARGS", "TORCH_CUDA_ARCH_LIST"),
}
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "PIP_CONSTRAINT", "PIP_FIND_LINKS", "PIP_REQUIREMENT")
_CONFIG_FILES = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.config/pip", "~/.pip/pip.conf")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def python_packages() -> str:
    """A digest of the image's Python packages, the same for both of a framework's images."""
    prefix, folders = venvs.IMAGE, venvs.image_packages()
    infos = sorted(path for folder in folders for path in folder.glob("*-info"))
    listed = sorted([*infos, *prefix.glob("conda-meta/*.json")])
    # A RECORD has the hash of each file, so it tells two builds of one version apart.
    records = [fingerprint(record) for path in infos for record in path.glob("RECORD")]
    return digest(str(prefix), sys.version, [path.name for path in listed], records)


def system_packages() -> str:
    """A digest of the Debian packages, on which compiled wheels also depend."""
    return fingerprint(Path("/var/lib/dpkg/status"))


def pip_settings(also_expanded: set[str]) -> str:
    """The variables and config files that steer pip or a build."""
    names = _VARIABLES | also_expanded
    variables = {k: v for k, v in os.environ.items() if k.startswith("PIP_") or k in names}
    files = [*_CONFIG_FILES, f"{sys.base_prefix}/pip.conf"]
    files += [word for name in _FILE_VARIABLES for word in variables.get(name, "").split()]
    paths = [Path(os.path.expanduser(file)) for file in files]
    contents = [fingerprint(path) for path in paths if os.access(path, os.R_OK)]
    return digest(sorted(variables.items()), contents)
