"""Decides which program a job runs, and with which interpreter."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.code import fetch_code
from sagedock_contract.errors import UserError
from sagedock_contract.paths import sagedock_home
from sagedock_contract.scripts import DEFAULT_SCRIPT, default_script, list_scripts

DEFAULT_BUNDLED_PROGRAM = "classifier"
# `train` does the work of these modules, which the images that extend AWS's still name.
_AWS_TRAINING_MODULE = re.compile(
    r"sagemaker_(pytorch|tensorflow|chainer|sklearn|xgboost)_container\."
)
_CALL_FUNCTION = "import pkgutil, sys; pkgutil.resolve_name(sys.argv.pop(1))()"


@dataclass(frozen=True)
class EntryPoint:
    name: str
    folder: Path
    arguments: list[str]
    """For a Python program, what follows `python`; for any other, the whole command."""
    is_python: bool

    @property
    def is_package(self) -> bool:
        return (self.folder / "setup.py").is_file()


def deliver_code(location: str, folder: Path) -> None:
    """Fetch the code, unless the folder holds some already."""
    if not location or _has_code(folder):
        return
    before = set(folder.iterdir())
    try:
        fetch_code(location, folder)
    except BaseException:
        # The next run would mistake the partial copy for the whole code.
        for path in set(folder.iterdir()) - before:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        raise


def find_entry_point(name: str, folder: Path, framework: str) -> EntryPoint:
    function = os.environ.get("SAGEMAKER_TRAINING_MODULE", "")
    if function and not _AWS_TRAINING_MODULE.match(function):
        return EntryPoint(function, folder, ["-c", _CALL_FUNCTION, function], is_python=True)
    if name and os.path.isfile(folder / name):
        return _file(name, folder)
    bundled = _bundled_programs(framework)
    if not _has_code(folder):
        name = name or (next(iter(bundled)) if len(bundled) == 1 else DEFAULT_BUNDLED_PROGRAM)
        if name not in bundled:
            raise UserError(
                f"There is no code in {folder}, and no bundled program named {name!r}. Supply "
                f"code, or set sagemaker_program to one of: {', '.join(bundled) or '(none)'}."
            )
    elif not name:
        return _file(_only_candidate(folder), folder)
    elif _is_module(module := name.removesuffix(".py"), folder):
        return EntryPoint(module, folder, ["-m", module], is_python=True)
    elif name not in bundled:
        raise UserError(
            f"There is no {name} in {folder}. "
            f"Set sagemaker_program to one of: {list_scripts(folder)}."
        )
    return EntryPoint(name, bundled[name], [DEFAULT_SCRIPT], is_python=True)


def _has_code(folder: Path) -> bool:
    """Whether the folder holds any file but hidden ones, which file managers and git leave."""
    return any(folder.glob("[!.]*"))


def _bundled_programs(framework: str) -> dict[str, Path]:
    entries = (sagedock_home() / "entrypoints" / framework).glob(f"*/{DEFAULT_SCRIPT}")
    return {entry.parent.name: entry.parent for entry in sorted(entries)}


def _is_module(name: str, folder: Path) -> bool:
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts):
        return False
    path = folder.joinpath(*parts)
    # A package may keep its modules anywhere, so only its installation can tell.
    candidates = (folder / "setup.py", path / "__main__.py", path.with_suffix(".py"))
    return any(os.path.isfile(candidate) for candidate in candidates)


def _only_candidate(folder: Path) -> str:
    if name := default_script(folder):
        return name
    raise UserError(
        f"The job does not say which program in {folder} to run. "
        f"Set sagemaker_program to one of: {list_scripts(folder)}."
    )


def _file(name: str, folder: Path) -> EntryPoint:
    explicit_path = os.path.join(".", name)
    if name.endswith(".py"):
        return EntryPoint(name, folder, [explicit_path if name[0] == "-" else name], is_python=True)
    return EntryPoint(name, folder, _command(folder / name, explicit_path), is_python=False)


def _command(path: Path, explicit_path: str) -> list[str]:
    """How to run a file that may be on a read-only mount, and may have lost its execute bit."""
    with path.open("rb") as file:
        first_line = file.readline(4096)
    if first_line.startswith(b"\x7fELF"):
        if not os.access(path, os.X_OK):
            path.chmod(0o755)
        return [explicit_path]
    shebang = first_line.decode("utf-8-sig", "surrogateescape")
    interpreter = (shebang[2:].split() if shebang.startswith("#!") else []) or ["/bin/sh"]
    saved_on_windows = shebang.endswith("\r\n") or os.fsencode(shebang) != first_line
    if saved_on_windows and any(word.endswith("sh") for word in interpreter):
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        return [*interpreter, "-c", text, explicit_path]
    return [*interpreter, explicit_path]
