"""Finds the scripts of a code folder, and reads them without running them."""

import ast
import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

DEFAULT_SCRIPT = "train.py"
SERVING_HOOKS = {
    *("pre_model_fn", "model_fn", "model_warmup_fn", "predict_fn", "output_fn", "transform_fn"),
    *("input_handler", "output_handler"),
}
"""The hooks whose names are enough to mark a handler. An input_fn often feeds training."""
_NEVER_IN_SERVING = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}
_LISTED_FILES = 20


class Script(NamedTuple):
    """A script, and the folder that it is named from."""

    folder: Path
    name: str

    @property
    def path(self) -> Path:
        return self.folder / self.name


def find_script(program: str, folders: Iterable[Path]) -> Script | None:
    """The program in the first folder that has it. It may be written as a file or as a module."""
    module = program.removesuffix(".py")
    stems = (module, module.replace(".", "/"))
    for folder in folders:
        # A dangling link or an unreadable folder is a broken script, not an absent one.
        is_closed = os.path.isdir(folder) and not os.access(folder, os.X_OK)
        for name in (stem + ending for stem in stems for ending in (".py", "/__init__.py")):
            if is_closed or os.path.lexists(folder / name):
                return Script(folder, name)
    return None


def default_script(folder: Path) -> str | None:
    """The script that runs when none is named: train.py, or else the only one."""
    names = [path.name for path in folder.iterdir() if _is_script(path)]
    if DEFAULT_SCRIPT in names:
        return DEFAULT_SCRIPT
    return names[0] if len(names) == 1 else None


def list_scripts(folder: Path) -> str:
    """The choices, for an error message."""
    paths = (path for pattern in ("*", "*/*") for path in sorted(folder.glob(pattern)))
    names = [str(path.relative_to(folder)) for path in paths if _is_script(path)]
    more = ", ..." if len(names) > _LISTED_FILES else ""
    return ", ".join(names[:_LISTED_FILES]) + more or "(it holds no .py or .sh file)"


def parse(path: Path) -> ast.Module | None:
    """The script's syntax tree, or None if this Python cannot read it. Importing it says why."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes()) if path.is_file() else None
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_never_served(branch: ast.If) -> bool:
    return ast.unparse(branch.test) in _NEVER_IN_SERVING


def has_hooks(script: Script) -> bool | None:
    """Whether importing the script gives it a serving hook. None if only running it would tell."""
    verdict: bool | None = False
    paths = [script.path]
    for path in paths:
        tree = parse(path)
        verdict = verdict if tree else None
        pending: list[ast.AST] = [*tree.body] if tree else []
        for node in pending:
            if _binds_hook(node):
                return True
            if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                roots = path.parents[node.level - 1 : node.level] if node.level else [script.folder]
                if source := find_script(node.module or "__init__", [*roots, path.parent]):
                    paths += {source.path.resolve()} - set(paths)
                elif (node.module or "").partition(".")[0] not in sys.stdlib_module_names:
                    verdict = None
            elif isinstance(node, ast.Name) and node.id == "globals":
                verdict = None
            elif isinstance(node, ast.If) and is_never_served(node):
                pending += node.orelse
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                pending += ast.iter_child_nodes(node)
    return verdict


def _binds_hook(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        is_decoder = node.name == "input_fn" and "content_type" in ast.unparse(node.args)
        return is_decoder or node.name in SERVING_HOOKS
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in SERVING_HOOKS
    return isinstance(node, ast.Name) and type(node.ctx) is ast.Store and node.id in SERVING_HOOKS


def _is_script(path: Path) -> bool:
    return (
        path.suffix in (".py", ".sh")
        and path.name not in ("setup.py", "__init__.py")
        and not path.name.startswith(".")
        and path.is_file()
    )
