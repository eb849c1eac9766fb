"""Lends the environments in a persistent folder, each to one run at a time.

Nothing can keep a run from writing to its packages, since it may be root, or a plain process of
the cache's owner. So an environment is compared with its seal before the next run gets it, and a
run that finds it in use gets a copy, which stays for later runs.
"""

import json
import logging
import os
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from sagedock_contract.cache_entries import CacheEntry, statuses_below
from sagedock_contract.errors import UserError
from sagedock_contract.runtime import cache_keys, environments, venvs
from sagedock_contract.settings import read_float
from sagedock_contract.text import some_of

REFRESH_SETTING = "SAGEDOCK_REQUIREMENTS_REFRESH_HOURS"
_RECORD, _SEAL, _BORROWER = "record.json", "seal.json", "borrower"


class InstallReport(NamedTuple):
    """What an installation found out."""

    unpinned: list[str]
    """What a later installation might find in another version."""
    has_compiled: bool


@dataclass(frozen=True)
class Recipe:
    key: str
    subject: str
    build: Callable[[Path], InstallReport]
    branches: Callable[[], str | None]
    """A digest of where its Git branches point now, or None if that cannot be found out."""


@dataclass(frozen=True)
class _Record:
    installed_at: float
    unpinned: list[str]
    branches: str | None
    compiled_on: str | None


class _Kept(NamedTuple):
    entry: CacheEntry
    record: _Record


class _Changed(Exception):
    """The run that has an environment wrote to it while it was being copied."""


def borrow(folder: Path, recipe: Recipe, installing: Callable[[], object]) -> Path:
    """An environment that no other run gets while this process lives.

    All the processes of a run get the same one, and only the first pays for any checks.
    """
    if own := _already_borrowed(folder, recipe.key):
        return own

    def waiting() -> None:
        if not _kept(folder, recipe.key):
            installing()

    with CacheEntry.for_key(folder, recipe.key).as_lock(waiting):
        return _already_borrowed(folder, recipe.key) or _choose(folder, recipe)


def say(text: str) -> None:
    """Write a line in the log. `serve` has set up `logging` for that, and `train` has not."""
    if (log := logging.getLogger("sagedock")).hasHandlers():
        log.info(text[0].upper() + text[1:])
    else:
        print(f"sagedock: {text}", file=sys.stderr, flush=True)


def _choose(folder: Path, recipe: Recipe) -> Path:
    hours, branches = read_float(REFRESH_SETTING, 24), recipe.branches()
    kept = _kept(folder, recipe.key)
    unmoved = [each for each in kept if branches in (None, each.record.branches)]
    if kept and not unmoved:
        say(f"a Git branch in {recipe.subject} has moved")
    now = time.time()
    expired = [
        each
        for each in unmoved
        if each.record.unpinned and not 0 <= now - each.record.installed_at < hours * 3600
    ]
    fresh = [each for each in unmoved if each not in expired]
    advice = f"These are looked up again after {hours:g} hours ({REFRESH_SETTING})"
    if branches is None:
        advice = f"A Git repository cannot be reached, so its branch may have moved. {advice}"
    if root := _reuse(fresh, recipe, advice):
        return root
    try:
        root = _install(folder, recipe, branches)
    except UserError as error:
        cause = str(error).partition("\n")[0]
        if root := _reuse(expired, recipe, f"Looking for newer versions failed: {cause}"):
            return root
        raise
    for entry, _ in kept:
        with suppress(OSError), entry.if_idle() as is_idle:
            if is_idle:
                entry.remove()
    return root


def _install(folder: Path, recipe: Recipe, branches: str | None) -> Path:
    outcomes: list[InstallReport] = []
    entry = _new_entry(folder, recipe.key, lambda root: outcomes.append(recipe.build(root)))
    unpinned, has_compiled = outcomes[-1]
    compiled_on = cache_keys.system_packages() if has_compiled else None
    return _seal(entry, _Record(time.time(), unpinned, branches, compiled_on))


def _reuse(candidates: list[_Kept], recipe: Recipe, advice: str) -> Path | None:
    """The newest installation that is intact: an idle environment of it, or else a copy of one."""
    for moment in sorted({each.record.installed_at for each in candidates}, reverse=True):
        alike = [each for each in candidates if each.record.installed_at == moment]
        attempts = (way(each, recipe) for way in (_take, _copy) for each in alike)
        if root := next(filter(None, attempts), None):
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))
            text = f"reusing {recipe.subject} from the cache, as installed at {when}"
            if unpinned := alike[0].record.unpinned:
                text += f". Not pinned: {some_of(unpinned, 5)}. {advice}"
            say(text)
            return root
    return None


def _take(kept: _Kept, recipe: Recipe) -> Path | None:
    entry = kept.entry
    with suppress(OSError), entry.if_idle() as is_idle:
        if not is_idle:
            return None
        if (added := _additions(entry)) is None:
            say(f"an earlier run changed its copy of {recipe.subject}, which is now discarded")
            entry.remove()
            return None
        for path in added:
            (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
        (entry.path / _BORROWER).write_text(environments.run_id())
    return _hold_if_borrowed(entry)


def _copy(kept: _Kept, recipe: Recipe) -> Path | None:
    source = kept.entry

    def copy(root: Path) -> None:
        def unsealed(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if f"{folder}/{name}"[len(str(top)) :] not in sealed]

        top, sealed = source.environment, json.loads((source.path / _SEAL).read_bytes())
        shutil.copytree(top, root, symlinks=True, ignore=unsealed)
        if _additions(source) is None:
            raise _Changed
        venvs.relocate(root, top)

    with suppress(OSError, _Changed):
        if _additions(source) is not None:
            return _seal(_new_entry(source.path.parent, recipe.key, copy), kept.record)
    return None


def _new_entry(folder: Path, key: str, build: Callable[[Path], None]) -> CacheEntry:
    return CacheEntry(environments.provide(f"{key}-{uuid.uuid4().hex[:8]}", build, folder).parent)


def _seal(entry: CacheEntry, record: _Record) -> Path:
    """Finish an entry by writing its record, after which it is offered to others."""
    contents = {
        _SEAL: json.dumps(_survey(entry.environment)),
        _BORROWER: environments.run_id(),
        _RECORD: json.dumps(asdict(record)),
    }
    for name, text in contents.items():
        (entry.path / name).write_text(text)
        environments.set_owner(entry.path / name, entry.path.stat())
    return entry.environment


def _survey(root: Path) -> dict[str, str]:
    """A stamp for each path below the root, a folder after its contents.

    Any write sets a file's ctime, and unlike its mtime no program can set that back.
    """
    start = len(str(root))
    return {
        path[start:]: f"{s.st_mode}" if stat.S_ISDIR(s.st_mode) else f"{s.st_size} {s.st_ctime_ns}"
        for path, s in statuses_below(root)
    }


def _additions(entry: CacheEntry) -> list[str] | None:
    """The paths that were added since it was sealed, or None if anything else has changed."""
    try:
        sealed = json.loads((entry.path / _SEAL).read_bytes())
    except (OSError, ValueError):
        return None
    found = _survey(entry.environment)
    if not sealed.items() <= found.items():
        return None
    return [f"{entry.environment}{name}" for name in found if name not in sealed]


def _kept(folder: Path, key: str) -> list[_Kept]:
    found = []
    for entry in _entries(folder, key):
        with suppress(OSError, ValueError, TypeError):
            record = _Record(**json.loads((entry.path / _RECORD).read_bytes()))
            # What another image compiled would hide that this one has no compiler.
            if not record.compiled_on or record.compiled_on == cache_keys.system_packages():
                found.append(_Kept(entry, record))
    return found


def _entries(folder: Path, key: str) -> list[CacheEntry]:
    return [*map(CacheEntry, sorted(folder.glob(f"{CacheEntry.for_key(folder, key).path.name}-*")))]


def _already_borrowed(folder: Path, key: str) -> Path | None:
    return next(filter(None, map(_hold_if_borrowed, _entries(folder, key))), None)


def _hold_if_borrowed(entry: CacheEntry) -> Path | None:
    def is_borrowed_here() -> bool:
        try:
            return (entry.path / _BORROWER).read_text() == environments.run_id() and entry.size > 0
        except OSError:
            return False

    if not is_borrowed_here():
        return None
    descriptor = entry.hold()
    # Until we held it, another run could take it and the host could remove it.
    if not is_borrowed_here():
        os.close(descriptor)
        return None
    environments.keep(entry, descriptor)
    return entry.environment
