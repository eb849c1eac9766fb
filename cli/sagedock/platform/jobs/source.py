"""Stages the user's code, so that a job can never change the original."""

import shutil
from pathlib import Path

from sagedock.cancellation import check_cancelled
from sagedock.platform.artifacts import BYTECODE, ENVIRONMENTS, JOBS, ignored_kind_at
from sagedock.storage import s3
from sagedock.storage.leases import temporary_folder
from sagedock.wording import option
from sagedock_contract import archives
from sagedock_contract.code import copy_folder, is_code_archive
from sagedock_contract.errors import UserError
from sagedock_contract.scripts import DEFAULT_SCRIPT, default_script, list_scripts


def stage_source(
    source: str | Path, target: Path, leave_out: list[Path], storage: s3.Storage
) -> None:
    """Copy a script, a folder or an archive, local or on S3, into `target`."""
    if s3.is_address(source):
        with temporary_folder(target.parent) as download:
            storage.download(str(source), download)
            entries = list(download.iterdir())
            is_one_file = len(entries) == 1 and entries[0].is_file()
            stage_source(entries[0] if is_one_file else download, target, [], storage)
        return
    path = Path(source).expanduser()
    if is_code_archive(path):
        archives.unpack(path, target)
    elif path.is_dir():
        _copy_code(path, target, {folder.resolve() for folder in leave_out})
    elif path.is_file():
        target.mkdir()
        shutil.copy(path, target)
    else:
        raise UserError(f"There is no script or folder {source}. Check the path.")


def choose_entry_point(code: Path, chosen: str | None) -> str:
    if chosen:
        path = (code / chosen).resolve()
        if not (path.is_file() and path.is_relative_to(code.resolve())):
            raise UserError(
                f"The code has no {chosen}. Name a file in it with {option('entry_point')}."
            )
        return chosen
    # A lone file of any kind is the program, as when SOURCE is a binary.
    files = [path.name for path in code.iterdir() if path.is_file()]
    if name := default_script(code) or (files[0] if len(files) == 1 else None):
        return name
    raise UserError(
        f"The code has no {DEFAULT_SCRIPT}. Choose its script with {option('entry_point')}: "
        f"{list_scripts(code)}."
    )


def _copy_code(source: Path, target: Path, leave_out: set[Path]) -> None:
    def is_not_code(path: Path) -> bool:
        check_cancelled()
        is_generated = ignored_kind_at(path) in (BYTECODE, ENVIRONMENTS, JOBS)
        return path.name == ".git" or path.resolve() in leave_out or is_generated

    copy_folder(source, target, is_not_code)
    for folder in (target, *(path for path in target.rglob("*") if path.is_dir())):
        folder.chmod(0o755)  # for an image that runs as another user
