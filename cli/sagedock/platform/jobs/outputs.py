"""Gathers what the hosts wrote into the job's folder. It moves nothing, so it can be repeated."""

import filecmp
import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

from sagedock.events import progress
from sagedock.storage.job_folder import JobFolder, JobOutput, Unfinished
from sagedock.storage.links import Entry, Mounts, Walk, is_plain_folder, link_or_copy
from sagedock.storage.packing import write_archive
from sagedock_contract.paths import END_OF_JOB_MARKER
from sagedock_contract.text import some_of

_NO_MODEL = (
    "The job saved nothing in /opt/ml/model, so there is no artifact at the address in its "
    "ModelArtifacts, as on SageMaker. To deploy a model, save it in that folder."
)


def gather_outputs(folder: JobFolder, left: Unfinished, *, packs_empty: bool) -> Iterator[str]:
    """Merge the hosts' trees, and pack those that are archives. Yields what to warn of.

    SageMaker writes no archive of an empty folder, but a command's job folder always has both.
    """
    aside = next(
        (each.destination for each in left.outputs if each.name == folder.collisions.name),
        folder.collisions,
    )
    archives = [each.name for each in left.outputs if each.is_archive]
    with progress(f"Packing {' and '.join(archives)}") if archives else nullcontext():
        for output in left.outputs:
            target = folder.path / output.name
            # One from an earlier try is whole, and its tree may have been deleted to make room.
            is_packed = output.is_archive and target.exists()
            if is_packed or not output.path or (output.shared and not output.destination):
                continue
            walks, tree = walks_of(output, folder, left), output.path.lstrip("/")
            entries, collided = merge(tree, walks, folder.collisions)
            is_absent = not (entries or packs_empty)
            if output.is_archive and not is_absent:
                write_archive(entries, target)
            elif walks and not output.is_archive:
                _link_all(output, entries, target)
            if is_absent and walks and output.path == "model" and left.status != "Failed":
                yield _NO_MODEL
            if collided:
                yield (
                    f"Two hosts both wrote {some_of(collided)}. SageMaker would keep either. "
                    f"Here the first host's is taken, and the others are in {aside}."
                )
            yield from _about_links(tree, walks, output.is_archive)


def walks_of(output: JobOutput, folder: JobFolder, left: Unfinished) -> dict[str, Walk]:
    """The output as each host sees it. For a shared folder, one host is enough."""
    if output.shared and not (folder.path / output.shared).is_dir():
        return {}  # the user deleted it, which must not empty its destination
    # A link takes nothing but the job's own files to a destination.
    within = folder.path.resolve() if output.destination and not output.is_archive else None
    views = {
        host: (posixpath.join(base, output.path), _after_a_move(left.mounts[host], base, folder))
        for host, base in list(left.bases.items())[: 1 if output.shared else None]
        if (folder.scratch / host).is_dir()
    }
    if output.shared and not views:
        views = {"": (os.path.realpath(folder.path / output.shared), {"/": "/"})}
    return {
        host: Walk(root, mounts, not within, ignored=output.ignored, within=within)
        for host, (root, mounts) in views.items()
    }


def _after_a_move(mounts: Mounts, base: str, folder: JobFolder) -> Mounts:
    """The mounts, now that the job's folder may have been moved, as to a larger disk."""
    was, now = Path(mounts.get(base, base)).parents[1], folder.path.resolve()
    moved = dict(mounts)
    for seen, real in mounts.items():
        if Path(real).is_relative_to(was):
            moved[seen] = str(now / Path(real).relative_to(was))
        elif was.is_relative_to(real):
            moved[str(seen / was.relative_to(real))] = str(now)
    return moved


def merge(tree: str, walks: Mapping[str, Walk], aside: Path) -> tuple[list[Entry], list[str]]:
    """The entries, and the paths at which hosts differ. There all but the first are put `aside`."""
    entries: dict[str, Path] = {}
    collided = set()
    for host, walk in walks.items():
        collision = None
        for name, path in walk:
            if collision is None or not name.startswith(f"{collision}/"):
                if _same(entries.setdefault(name, path), path):
                    continue
                collision = name
                collided.add(f"{tree}/{name}")
            if not is_plain_folder(path):
                link_or_copy(path, aside / host / tree / name)
    return list(entries.items()), sorted(collided)


def _link_all(output: JobOutput, entries: list[Entry], target: Path) -> None:
    if output.destination:  # where an empty folder means that the hosts deleted their files
        target.mkdir(parents=True, exist_ok=True)
    for name, path in entries:
        if not is_plain_folder(path):
            link_or_copy(path, target / name)
    if output.holds_tensors:
        # A new one, so that it arrives again after the last tensors.
        (target / END_OF_JOB_MARKER).unlink(missing_ok=True)
        (target / END_OF_JOB_MARKER).touch()


def _about_links(tree: str, walks: Mapping[str, Walk], is_archive: bool) -> Iterator[str]:
    followed = sorted({link for walk in walks.values() for link in walk.followed})
    skipped = sorted({link for walk in walks.values() for link in walk.skipped})
    if followed and is_archive:
        yield (
            f"In {tree}/, what these links lead to is kept: {some_of(followed)}. SageMaker would "
            "not do so, and would keep only broken links. Copy the files there instead."
        )
    if skipped:
        yield (
            f"In {tree}/, these are left out, since they lead to no file of the job's: "
            f"{some_of(skipped, 20)}. Copy the files there instead."
        )


def _same(first: Path, second: Path) -> bool:
    if first == second or (is_plain_folder(first) and is_plain_folder(second)):
        return True
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return filecmp.cmp(first, second, shallow=False)
