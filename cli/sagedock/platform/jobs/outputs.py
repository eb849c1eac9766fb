"""Gathers what the hosts wrote, as the platform does when a job ends."""

import filecmp
import os
from collections.abc import Mapping
from pathlib import Path

from sagedock.events import progress, say
from sagedock.storage.job_folder import JobFolder
from sagedock.storage.packing import pack
from sagedock_contract.paths import Layout

FAILURE_REASON_LENGTH = 1024


def failure_reason(layout: Layout) -> str:
    """What SageMaker would show."""
    if layout.failure.is_symlink() or not layout.failure.is_file():
        return ""
    with layout.failure.open(errors="replace") as file:
        return file.read(FAILURE_REASON_LENGTH).strip()


def gather_outputs(layouts: Mapping[str, Layout], folder: JobFolder) -> None:
    """Merge the hosts' trees and pack them. Nothing that differs between hosts is lost."""
    merged = Layout(folder.scratch / "merged")
    with progress(f"Packing {folder.model.name} and {folder.output.name}"):
        merged.model.mkdir(parents=True)
        merged.output.mkdir()
        for host, layout in layouts.items():
            for marker in (layout.failure, layout.success):
                marker.unlink(missing_ok=True)
            for name in ("model", "output"):
                aside = folder.path / "collisions" / host / name
                for path in merge(layout.base / name, merged.base / name, aside):
                    say(
                        f"{host} and an earlier host both wrote {name}/{path.relative_to(aside)}. "
                        f"SageMaker would keep either; {host}'s is set aside as {path}."
                    )
        merged.output_data.mkdir(exist_ok=True)
        pack(merged.model, folder.model)
        pack(merged.output_data, folder.output)
    # The platform syncs these (TensorBoard logs, say) rather than packing them.
    for path in merged.output.iterdir():
        if path != merged.output_data and _holds_files(path):
            (folder.path / "output").mkdir(exist_ok=True)
            path.rename(folder.path / "output" / path.name)


def merge(source: Path, target: Path, aside: Path) -> list[Path]:
    """Move `source`'s contents into `target`. Return what collided and went to `aside` instead."""
    collisions = []
    for path in sorted(source.iterdir()) if _is_folder(source) else []:
        destination = target / path.name
        if not os.path.lexists(destination):
            path.rename(destination)
        elif _is_folder(path) and _is_folder(destination):
            collisions += merge(path, destination, aside / path.name)
        elif not _same(path, destination):
            aside.mkdir(parents=True, exist_ok=True)
            collisions.append(path.rename(aside / path.name))
    return collisions


def _is_folder(path: Path) -> bool:
    """A link written in a container means nothing here, so none is followed."""
    return path.is_dir() and not path.is_symlink()


def _same(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return filecmp.cmp(first, second, shallow=False)


def _holds_files(path: Path) -> bool:
    if _is_folder(path):
        return any(_holds_files(entry) for entry in path.iterdir())
    return not path.is_symlink()
