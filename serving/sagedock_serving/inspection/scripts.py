"""Reads the user's scripts without running them."""

import ast
from pathlib import Path

from sagedock_serving.handling.artifact import Artifact

# Names that no other kind of script would use.
_TELLING_HOOKS = {"model_fn", "predict_fn", "transform_fn", "input_handler"}


def parse(path: Path) -> ast.Module:
    """An empty module for a file that cannot be read. Importing it says why."""
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def find_handler(artifact: Artifact) -> Path | None:
    """A script that looks meant for serving, wherever it lies."""
    for root in (artifact.code, artifact.folder):
        for pattern in ("*.py", "[!.]*/*.py", "[!.]*/code/*.py"):
            for path in sorted(root.glob(pattern)):
                functions = (node for node in parse(path).body if isinstance(node, ast.FunctionDef))
                if any(function.name in _TELLING_HOOKS for function in functions):
                    return path
    return None


def belongs_to(path: Path, artifact: Artifact) -> bool:
    return path.is_relative_to(artifact.folder) or path.is_relative_to(artifact.code)


def shown(path: Path, artifact: Artifact) -> str:
    """The path as it is in the artifact."""
    root = artifact.folder if path.is_relative_to(artifact.folder) else artifact.code.parent
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
