"""Prints what is installed, as JSON. It runs inside an image, so it imports nothing of ours."""

import importlib.metadata
import json
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

Package = dict[str, str]


def conda_packages() -> Iterator[Package]:
    for path in Path(sys.prefix, "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        fields = ("name", "version", "build", "subdir", "sha256")
        yield {field: record[field] for field in fields}


def python_packages() -> Iterator[Package]:
    for package in importlib.metadata.distributions():
        metadata = package.metadata.json
        licence = str(metadata.get("license_expression") or metadata.get("license") or "")
        yield {"name": package.name, "version": package.version, "licence": licence}


def debian_packages() -> Iterator[Package]:
    fields = {
        "status": "db:Status-Status",
        "name": "Package",
        "version": "Version",
        "arch": "Architecture",
        "source": "source:Package",
        "source_version": "source:Version",
    }
    line = " ".join(f"${{{field}}}" for field in fields.values())
    listing = subprocess.check_output(["dpkg-query", "--show", f"--showformat={line}\n"], text=True)
    for row in listing.splitlines():
        if row.startswith("installed "):
            yield dict(zip(fields, row.split(), strict=True))


if __name__ == "__main__":
    release = platform.freedesktop_os_release()
    found = {
        "system": {"name": release["ID"], "version": release["VERSION_ID"]},
        "conda": list(conda_packages()),
        "pypi": list(python_packages()),
        "deb": list(debian_packages()),
    }
    print(json.dumps(found))
