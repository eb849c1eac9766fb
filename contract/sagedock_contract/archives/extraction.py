"""Writes an archive's members into a folder, and never through a link.

Each folder on a member's path is one that we made or found to be real, each file is created
exclusively, and symbolic links are made only after the last file. The system is never asked where
a path leads, so no limit of its own, such as PATH_MAX, can hide an escape.
"""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sagedock_contract.archives.members import Budget, Member, Refused

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
# Linux's own limits.
_MAX_PATH = 4096
_MAX_LINKS_IN_A_CHAIN = 40
_DEREFERENCE = "Pack the file itself, with: tar --dereference"


@dataclass
class UnportableMembers:
    """Members that we unpack but that other programs may refuse."""

    symlinks: list[str] = field(default_factory=list)
    absolute_name: str | None = None


def extract(members: Iterable[Member], target: Path, budget: Budget) -> UnportableMembers:
    tree = _Tree(str(target), budget)
    for member in members:
        tree.add(member)
    return tree.finish()


class _Tree:
    """The folder being filled. Names in it begin with a slash, and the root's own is empty."""

    def __init__(self, root: str, budget: Budget) -> None:
        self._root, self._budget = root, budget
        self._folders = {""}
        self._links: dict[str, str] = {}
        self._destinations: dict[str, str | None] = {}
        self._unportable = UnportableMembers()

    def add(self, member: Member) -> None:
        if member.kind == "special":
            raise Refused(f"holds {member.name!r}, a device or pipe. Pack only files and folders.")
        name = _normalized(member.name)
        if name and member.name[0] == "/":
            self._unportable.absolute_name = member.name
        if member.kind == "folder":
            self._links.pop(name, None)
            if name in self._folders:
                self._budget.charge_entry()
            self._make_folders(name, member, replacing=True)
            return
        if name in self._folders:
            raise Refused(f"holds {member.name!r} both as a folder and as a file. Keep one.")
        self._budget.charge_entry()
        self._budget.charge_bytes(member.size)
        self._make_folders(_parent(name), member)
        self._links.pop(name, None)
        if member.kind == "file":
            self._write_file(self._root + name, member)
        elif member.kind == "hardlink":
            self._make_hard_link(name, member)
        else:
            self._budget.charge_metadata(len(name) + len(member.link))
            _remove(self._root + name)
            self._links[name] = member.link

    def finish(self) -> UnportableMembers:
        for name in self._links:
            if self._destination(name, 1) is None:
                raise Refused(
                    f"holds the link {name[1:]!r}, which leads outside it. {_DEREFERENCE}"
                )
        for name, text in self._links.items():
            os.symlink(text, self._root + name)
            self._unportable.symlinks.append(name[1:])
        return self._unportable

    def _make_folders(self, name: str, member: Member, replacing: bool = False) -> None:
        missing = []
        while name not in self._folders:
            missing.append(name)
            name = _parent(name)
        for name in reversed(missing):
            path = self._root + name
            mode = _mode(path)
            if name in self._links or stat.S_ISLNK(mode):
                raise Refused(
                    f"holds {member.name!r}, which lies behind the link {name[1:]!r} and so may "
                    f"land outside the target folder. {_DEREFERENCE}"
                )
            self._budget.charge_entry()
            self._budget.charge_metadata(len(name))
            if not stat.S_ISDIR(mode):
                if replacing and name == missing[0]:
                    _remove(path)
                os.mkdir(path)
            self._folders.add(name)

    def _write_file(self, path: str, member: Member) -> None:
        try:
            descriptor = os.open(path, _CREATE, 0o600)
        except FileExistsError:
            os.unlink(path)
            descriptor = os.open(path, _CREATE, 0o600)
        try:
            member.copy_to(descriptor)
            os.fchmod(descriptor, 0o755 if member.mode & stat.S_IXUSR else 0o644)
        finally:
            os.close(descriptor)

    def _make_hard_link(self, name: str, member: Member) -> None:
        original = _normalized(member.link)
        if _parent(original) not in self._folders or not stat.S_ISREG(_mode(self._root + original)):
            raise Refused(
                f"holds {member.name!r}, a hard link to something other than one of its files. "
                "Pack the file itself, with: tar --hard-dereference"
            )
        # tar stores a file that is named twice as a link to itself.
        if original != name:
            _remove(self._root + name)
            os.link(self._root + original, self._root + name)

    def _destination(self, link: str, depth: int) -> str | None:
        """Where a link will lead, or None if that is outside the root."""
        if link in self._destinations:
            return self._destinations[link]
        # A loop ends here. The system follows no path that has one, so any answer will do.
        self._destinations[link] = link
        place: str | None = _parent(link)
        text = self._links[link]
        if text.startswith("/"):
            inside = f"{text}/".startswith(f"{self._root}/")
            place, text = "" if inside else None, text[len(self._root) :]
        for part in text.split("/"):
            if place is None:
                break
            if depth > _MAX_LINKS_IN_A_CHAIN or len(place) > _MAX_PATH:
                raise Refused(f"holds the link {link[1:]!r}, too deep to follow. {_DEREFERENCE}")
            if part == "..":
                place = _parent(place) if place else None
            elif part not in ("", ".") and (place := f"{place}/{part}") in self._links:
                place = self._destination(place, depth + 1)
        self._destinations[link] = place
        self._budget.charge_metadata(len(place or ""))
        return place


def _normalized(name: str) -> str:
    """A member's name within the root. As with GNU tar, a leading slash is dropped."""
    if len(name) > _MAX_PATH:
        raise Refused(f"holds a name of more than {_MAX_PATH} characters. Shorten it.")
    parts = [part for part in name.split("/") if part and part != "."]
    if ".." in parts:
        raise Refused(
            f"holds {name!r}, which would land outside the target folder. "
            "Pack it again from inside its folder: tar -czf ARCHIVE -C FOLDER ."
        )
    return "/".join(["", *parts])


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def _remove(path: str) -> None:
    if _mode(path):
        os.unlink(path)
