"""Stages the user's code, so that a job can never change the original."""

import shutil
import tempfile
from pathlib import Path

from sagedock import s3
from sagedock_contract import archives
from sagedock_contract.errors import UserError

DEFAULT_ENTRY_POINT = "train.py"
_NOT_CODE = (".git", "__pycache__")


def stage_source(source: str | Path, target: Path, leave_out: list[Path]) -> None:
    """Copy a script, a folder or an archive, local or on S3, into `target`."""
    if s3.is_address(source):
        with tempfile.TemporaryDirectory(dir=target.parent) as download:
            s3.download(str(source), Path(download))
            entries = list(Path(download).iterdir())
            is_one_file = len(entries) == 1 and entries[0].is_file()
            stage_source(entries[0] if is_one_file else download, target, [])
        return
    path = Path(source).expanduser()
    if archives.is_archive(path):
        archives.unpack(path, target)
    elif path.is_dir():
        _copy_folder(path, target, {folder.resolve() for folder in leave_out})
    elif path.is_file():
        target.mkdir()
        shutil.copy(path, target)
    else:
        raise UserError(f"There is no script or folder {source}. Check the path.")


def choose_entry_point(code: Path, chosen: str | None) -> str:
    if chosen:
        if not (code / chosen).is_file():
            raise UserError(f"The code has no {chosen}. Name a file in it with --entry-point.")
        return chosen
    files = sorted(path.name for path in code.iterdir() if path.is_file())
    scripts = [name for name in files if name.endswith((".py", ".sh")) and name != "setup.py"]
    if DEFAULT_ENTRY_POINT in scripts:
        return DEFAULT_ENTRY_POINT
    if len(candidates := scripts or files) == 1:
        return candidates[0]
    raise UserError(
        f"The code has no {DEFAULT_ENTRY_POINT}. Choose its script with --entry-point"
        + (f": {', '.join(scripts[:10])}." if scripts else ".")
    )


def _copy_folder(source: Path, target: Path, leave_out: set[Path]) -> None:
    def unwanted(folder: str, names: list[str]) -> list[str]:
        here = Path(folder).resolve()
        return [
            name
            for name in names
            if name in _NOT_CODE
            or not ((path := here / name).is_file() or path.is_dir())
            or path.resolve() in leave_out
            or here.is_relative_to(path.resolve())  # a link back up would never end
            or (path / "pyvenv.cfg").exists()
        ]

    shutil.copytree(source, target, ignore=unwanted)
    for folder in (target, *(path for path in target.rglob("*") if path.is_dir())):
        folder.chmod(0o755)
