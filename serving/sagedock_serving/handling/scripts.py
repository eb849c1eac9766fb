"""Which of an artifact's scripts a load imports, and which files their imports would run."""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sagedock_contract.scripts import Script, has_hooks
from sagedock_serving.handling.artifact import OpenedArtifact

Import = ast.Import | ast.ImportFrom


def find_handler(artifact: OpenedArtifact) -> Path | None:
    """A script that looks meant for serving, wherever it lies."""
    for root in (artifact.code, artifact.folder):
        for pattern in ("*.py", "[!.]*/*.py", "[!.]*/code/*.py"):
            for path in sorted(root.glob(pattern)):
                if has_hooks(Script(path.parent, path.name)):
                    return path
    return None


def entries(artifact: OpenedArtifact, default_handler: str) -> list[Path]:
    """The scripts that a load imports first."""
    named = artifact.manifest_entry("handler") or default_handler
    path = artifact.folder / PurePosixPath(named.partition(":")[0]).name
    path = path.with_name(f"{path.name.removesuffix('.py')}.py")
    return [each for each in (artifact.program, named and path) if each and each.is_file()]


def names_in(node: Import) -> list[str]:
    """The modules that an import may load. In `from a import b`, b may be a module too."""
    package = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
    return [package + alias.name for alias in node.names]


def is_relative(node: Import) -> bool:
    return isinstance(node, ast.ImportFrom) and node.level > 0


def run_by(node: Import, script: Path, import_path: list[Path]) -> Iterator[Path]:
    """The files below `import_path`, or beside the script, that this import would run."""
    level = node.level if isinstance(node, ast.ImportFrom) else 0
    for root in script.parents[level - 1 : level] if level else import_path:
        for name in names_in(node):
            folder = root
            for part in name.split("."):
                yield from filter(
                    Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py")
                )
                folder /= part


def belongs_to(path: Path, artifact: OpenedArtifact) -> bool:
    return path.is_relative_to(artifact.folder) or path.is_relative_to(artifact.code)


def shown(path: Path, artifact: OpenedArtifact) -> str:
    """The path as it is in the artifact."""
    root = artifact.folder if path.is_relative_to(artifact.folder) else artifact.code.parent
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
