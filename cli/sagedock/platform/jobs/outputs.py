"""Gathers what the hosts wrote, as the platform does. It moves nothing, so it can be repeated."""

import filecmp
import posixpath
from collections.abc import Mapping
from pathlib import Path

from sagedock.events import progress, say
from sagedock.spelling import some_of
from sagedock.storage.job_folder import JobFolder, Unfinished
from sagedock.storage.links import Entry, Mounts, Walk, is_plain_folder, link_or_copy
from sagedock.storage.packing import write_archive
from sagedock_contract.paths import Layout

# The first is packed, and the second is mounted from the job's folder.
_NOT_SYNCED = ("data", "tensors", "failure", "success")


def gather_outputs(folder: JobFolder, left: Unfinished) -> None:
    """Merge the hosts' trees and pack them. Nothing that differs between hosts is lost."""
    layouts = [Layout(folder.scratch / host) for host in left.bases]
    not_synced = {each.output.resolve() / name for each in layouts for name in _NOT_SYNCED}

    def merged(tree: str) -> list[Entry]:
        walks = {
            host: Walk(
                posixpath.join(base, tree),
                _after_a_move(left.mounts[host], base, folder),
                keeps_inner_links=True,
                leave_out=not_synced.__contains__,
            )
            for host, base in left.bases.items()
        }
        entries = merge(tree, walks, folder.collisions)
        _warn_of_links(tree, walks)
        return entries

    with progress(f"Packing {folder.model.name} and {folder.output.name}"):
        for tree, archive in (("model", folder.model), ("output/data", folder.output)):
            # One from an earlier try is whole, and its tree may have been deleted to make room.
            if not archive.exists():
                write_archive(merged(tree), archive)
        # The platform syncs the rest (TensorBoard logs, say) rather than packing it.
        for name, path in merged("output"):
            if not is_plain_folder(path):
                link_or_copy(path, folder.path / "output" / name)


def _after_a_move(mounts: Mounts, base: str, folder: JobFolder) -> Mounts:
    """The job's folder may have been moved since it ran, as to a larger disk."""
    was, now = Path(mounts.get(base, base)).parents[1], folder.path.resolve()
    moved = dict(mounts)
    for seen, real in mounts.items():
        if Path(real).is_relative_to(was):
            moved[seen] = str(now / Path(real).relative_to(was))
        elif was.is_relative_to(real):
            moved[str(seen / was.relative_to(real))] = str(now)
    return moved


def merge(tree: str, walks: Mapping[str, Walk], aside: Path) -> list[Entry]:
    """Where hosts differ under one name the first is taken, and the others are put `aside`."""
    entries: dict[str, Path] = {}
    for host, walk in walks.items():
        collision = None
        for name, path in walk:
            if collision is None or not name.startswith(f"{collision}/"):
                if _same(entries.setdefault(name, path), path):
                    continue
                collision = name
                say(
                    f"{host} and an earlier host both wrote {tree}/{name}. SageMaker would keep "
                    f"either; {host}'s is set aside as {aside / host / tree / name}."
                )
            if not is_plain_folder(path):
                link_or_copy(path, aside / host / tree / name)
    return list(entries.items())


def _warn_of_links(tree: str, walks: Mapping[str, Walk]) -> None:
    followed = sorted({link for walk in walks.values() for link in walk.followed})
    skipped = sorted({link for walk in walks.values() for link in walk.skipped})
    if followed:
        say(
            f"In {tree}/, what these links lead to is kept: {some_of(followed)}. SageMaker would "
            "not do so, and would keep only broken links. Copy the files there instead."
        )
    if skipped:
        say(
            f"In {tree}/, these are left out, since they lead to no file that outlives the job: "
            f"{some_of(skipped)}. Copy the files there instead."
        )


def _same(first: Path, second: Path) -> bool:
    if first == second or (is_plain_folder(first) and is_plain_folder(second)):
        return True
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return filecmp.cmp(first, second, shallow=False)
