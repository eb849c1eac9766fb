"""conda-forge packages, without a conda program.

A lock line is `SUBDIR/FILE SHA256`, followed by `python` for a package that suits any Python.
"""

import asyncio
import os
from pathlib import Path

import rattler

# What a package may assume of the machine. Older than Debian 12, for the process runner's hosts.
_OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.14", "__unix": "0"}


def solve(specs: list[str], constraints: list[str]) -> str:
    """The text of a lock that satisfies the specs. A constraint by itself brings no package."""
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _OLDEST_SYSTEM.items()
    ]
    records = asyncio.run(
        rattler.solve(
            [_channel()],
            specs,
            platforms=["linux-64", "noarch"],
            virtual_packages=system,
            constraints=constraints,
        )
    )
    lines = []
    for record in sorted(records, key=lambda record: record.file_name):
        assert record.sha256, f"{record.file_name} has no published hash"
        kind = "  python" if record.noarch.python else ""
        lines.append(f"{record.subdir}/{record.file_name}  {record.sha256.hex()}{kind}\n")
    return "".join(lines)


def install(lock: str, prefix: Path, cache: Path) -> None:
    records = [_record(line) for line in lock.splitlines()]
    asyncio.run(
        rattler.install(
            records, prefix, cache_dir=cache, execute_link_scripts=False, show_progress=False
        )
    )


def _record(line: str) -> rattler.RepoDataRecord:
    path, digest, *kind = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name,
        version,
        rattler.BuildString(build),
        build_number=0,
        subdir=subdir,
        noarch="python" if kind else None,
        sha256=bytes.fromhex(digest),
    )
    channel = _channel().base_url.rstrip("/")
    return rattler.RepoDataRecord(package, file_name, f"{channel}/{path}", channel)


def _channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get("SAGEDOCK_CONDA_CHANNEL") or "conda-forge")
