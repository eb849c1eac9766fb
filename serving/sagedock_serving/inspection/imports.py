"""Finds every import that the image lacks, even one that only a request would reach."""

import ast
import importlib.util
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.runtime.absent_modules import fix_for
from sagedock_contract.scripts import is_never_served, parse
from sagedock_serving.handling import scripts
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.hooks import ALL_HOOKS
from sagedock_serving.inspection.findings import Findings

_GUARDS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_BRANCHES = (ast.If, ast.Match, ast.ExceptHandler)


@dataclass(frozen=True)
class _Missing:
    module: str
    place: str
    certain: bool
    """Whether serving reaches the import whatever happens."""


def report(findings: Findings, entries: list[Path], artifact: OpenedArtifact) -> None:
    """Add a finding for each missing import, once the handler has made its changes to sys.path."""
    missing: dict[str, _Missing] = {}
    for found in sorted(_search(entries, artifact), key=lambda found: not found.certain):
        missing.setdefault(found.module, found)
    for found in missing.values():
        fix = fix_for(f"ModuleNotFoundError: No module named {found.module!r}")
        doubt = "" if found.certain else " Serving may never reach that line."
        findings.add(
            "imports",
            "fail" if found.certain else "warn",
            f"{found.place} imports {found.module}, which the image lacks.{doubt} {fix}",
        )
    if not missing:
        findings.add("imports", "pass", "Every import is found.")


def _search(entries: list[Path], artifact: OpenedArtifact) -> Iterator[_Missing]:
    queue = deque((entry, True) for entry in entries)
    seen = set(queue)
    while queue:
        path, reached = queue.popleft()
        for node, certain in _imports_in(parse(path) or ast.Module([], []), reached):
            own = {(file, certain) for file in scripts.run_by(node, path, _own_path(artifact))}
            queue.extend(sorted(own - seen))
            seen |= own
            for name in [] if scripts.is_relative(node) else scripts.names_in(node):
                top = name.partition(".")[0]
                if top not in sys.modules and not importlib.util.find_spec(top):
                    yield _Missing(top, f"{scripts.shown(path, artifact)}:{node.lineno}", certain)


def _imports_in(tree: ast.Module, reached: bool) -> Iterator[tuple[scripts.Import, bool]]:
    """A script's imports, but not those that it can do without, or that only training runs."""
    pending: deque[tuple[ast.AST, bool]] = deque([(tree, reached)])
    while pending:
        node, certain = pending.popleft()
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node, certain
        elif isinstance(node, ast.If) and is_never_served(node):
            children = [*node.orelse]
        elif isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers)):
            children = [*node.handlers, *node.finalbody]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            # A hook that changes sys.path finds more than we can.
            certain &= node.name in ALL_HOOKS and "sys.path" not in ast.unparse(node)
        elif isinstance(node, _BRANCHES):
            certain = False
        pending.extend((child, certain) for child in children if not isinstance(child, ast.expr))


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _GUARDS for node in ast.walk(handler.type)
    )


def _own_path(artifact: OpenedArtifact) -> list[Path]:
    return [Path(entry) for entry in sys.path if scripts.belongs_to(Path(entry), artifact)]
