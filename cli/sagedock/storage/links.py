"""Walks a folder through its symbolic links, as the program that made them would see them."""

import os
import posixpath
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from sagedock.cancellation import check_cancelled

Mounts = dict[str, str]
"""For each path that a program knows, the real path here. A link can lead nowhere else."""
Entry = tuple[str, Path]
"""A relative name, and the file, folder or link that goes by it."""

THIS_MACHINE: Mounts = {"/": "/"}
_MOST_HOPS = 40


@dataclass
class Walk:
    """Gives a folder's entries in order of name, each folder before its contents."""

    root: str
    mounts: Mounts = field(default_factory=lambda: THIS_MACHINE)
    keeps_inner_links: bool = False
    """Whether a relative link stays a link if it would still work in a copy of the folder."""
    leave_out: Callable[[Path], bool] = lambda _: False
    ignored: Sequence[str] = ()
    """Patterns of relative names, which are left out too."""
    within: Path | None = None
    """The real folder outside which a link is not followed."""
    backwards: bool = False
    followed: list[str] = field(default_factory=list)
    """The links that were replaced by what they lead to, once it has been walked."""
    skipped: list[str] = field(default_factory=list)
    """Likewise, what has no contents to take: broken or circular links, pipes and sockets."""

    def __iter__(self) -> Iterator[Entry]:
        root, here = self._resolve(self.root), self._here(self.root)
        if here and here.is_symlink():
            self._note(self.followed if self._is_folder(root) else self.skipped, ".", here)
        if root and self._is_folder(root):
            yield from self._walk(root, "", (root,))

    def _walk(self, folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[Entry]:
        for base_name in sorted(os.listdir(self._here(folder) or ""), reverse=self.backwards):
            check_cancelled()
            name, seen = prefix + base_name, posixpath.join(folder, base_name)
            path = original = self._here(seen)
            assert original
            if self.leave_out(original) or any(fnmatchcase(name, each) for each in self.ignored):
                continue
            if original.is_symlink():
                seen = self._resolve(seen) or ""
                path = self._here(seen)
                if path and path.exists() and self._stays(name, original, seen, ancestors[0]):
                    yield name, original
                    continue
                if any(PurePath(each).is_relative_to(seen) for each in ancestors):
                    path = None
            if not (path and (path.is_file() or path.is_dir()) and self._may_reach(path)):
                self._note(self.skipped, name, original)
                continue
            if path != original:
                self._note(self.followed, name, original)
            yield name, path
            if path.is_dir():
                yield from self._walk(seen, f"{name}/", (*ancestors, seen))

    def _stays(self, name: str, link: Path, target: str, root: str) -> bool:
        in_copy = posixpath.normpath(posixpath.join(posixpath.dirname(name), link.readlink()))
        is_inside = in_copy.partition("/")[0] not in ("", "..")
        return self.keeps_inner_links and is_inside and PurePath(root, in_copy) == PurePath(target)

    def _resolve(self, seen: str) -> str | None:
        """`realpath`, within the mounts."""
        resolved, pending, hops = PurePath("/"), list(reversed(PurePath(seen).parts)), 0
        while pending and hops <= _MOST_HOPS:
            part = pending.pop()
            step = resolved.parent if part == ".." else resolved / part
            if (here := self._here(str(step))) and here.is_symlink():
                pending += reversed(here.readlink().parts)
                hops += 1
            else:
                resolved = step
        return None if hops > _MOST_HOPS else str(resolved)

    def _here(self, seen: str) -> Path | None:
        point = seen
        while point not in self.mounts:
            if point == (point := posixpath.dirname(point)):
                return None
        return Path(self.mounts[point], seen[len(point) :].lstrip("/"))

    def _is_folder(self, seen: str | None) -> bool:
        return bool(seen and (here := self._here(seen)) and here.is_dir() and self._may_reach(here))

    def _may_reach(self, path: Path) -> bool:
        return not self.within or path.is_relative_to(self.within)

    @staticmethod
    def _note(notes: list[str], name: str, path: Path) -> None:
        notes.append(f"{name} -> {path.readlink()}" if path.is_symlink() else name)


def holds_links(folder: Path) -> bool:
    """Much quicker than a Walk, since it asks nothing of each file."""
    folders = [os.fspath(folder)]
    while folders:
        check_cancelled()
        if os.access(current := folders.pop(), os.R_OK | os.X_OK):
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        return True
                    folders += [entry.path] if entry.is_dir() else []
    return False


def is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file, or a symbolic link, a second name."""
    check_cancelled()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # another file system, or another user's file
        shutil.copy2(source, target, follow_symlinks=False)
