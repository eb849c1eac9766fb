"""Finds the imports in a model's scripts that a zygote can make without changing their effect."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sagedock_contract.runtime.requirements import Overlay
from sagedock_serving.handling import scripts
from sagedock_serving.handling.artifact import Artifact
from sagedock_serving.protocol import Needs, Statements
from sagedock_serving.settings import Settings
from sagedock_serving.worker import preload

# Calls that can change what a later import finds or does, wherever they are.
_AFFECTS_IMPORTS = re.compile(
    r"(environ|sys\.(path|modules|meta_path))\.(?!get$|items$|keys$|copy$)|\.set_default_"
    r"|\b(putenv|unsetenv|load_dotenv|addsitedir|chdir|setattr|patch|reload|exec)$"
)
_IMPORT = re.compile(
    r"(?m)(?:^|[;:\ufeff])[ \t]*(?:import|from) +([\w.]+(?:(?: as \w+)?, *[\w.]+)*)"
)
_PIP = re.compile(r"\bpip3?( install|$)")
# Calls, and settings of libraries, on which no import depends.
_HARMLESS = re.compile(
    r"(?i)(logging|warnings|_?log(ger)?|os\.path|os\.environ\.get|os\.getenv|print|path)\b"
    r"|torch\.(backends|device|cuda\.is_available)|Image(File)?\."
)


class _CannotPreload(Exception):
    """The scripts run code that may affect their imports, so each worker must make them itself."""


def needs_of(artifact: Artifact, overlay: Overlay | None, settings: Settings) -> Needs | None:
    if not (preload.wants_defaults(settings) and (settings.has_many_workers or settings.reload)):
        return None
    entries = scripts.entries(artifact, settings.default_handler)
    if not overlay and all(map(_imports_nothing_new, entries)):
        return None
    reader = _Reader(artifact.import_path, overlay.replaced_modules if overlay else frozenset())
    try:
        reader.read(entries)
    except (_CannotPreload, RecursionError):
        return None
    if not (reader.packages or reader.replaced & sys.modules.keys()):
        return None
    key = " ".join([str(overlay.site_packages) if overlay else "", *sorted(reader.packages)])
    return Needs(key, str(artifact.requirements_folder), reader.statements)


def _imports_nothing_new(script: Path) -> bool:
    """A text search that spares most small models `_Reader`, which takes 25 times as long.

    If it misses an import, the worker just makes that import itself.
    """
    lists = _IMPORT.findall(script.read_text(errors="replace"))
    packages = {name.split()[0] for names in lists for name in names.split(",")}
    return "pickle" not in packages and packages <= sys.modules.keys()


class _Reader:
    def __init__(self, import_path: list[Path], replaced: frozenset[str]) -> None:
        self.replaced = replaced
        self.packages: set[str] = set()
        self.statements: Statements = []
        """The imports that are certain to run, in order."""
        self._import_path = import_path
        self._seen: set[Path] = set()
        self._later: list[Path] = []
        self._has_run_code = False

    def read(self, entries: list[Path]) -> None:
        for script in entries:
            self._read(script, is_certain=True)
        for script in self._later:
            self._read(script, is_certain=False)

    def _read(self, script: Path, is_certain: bool) -> None:
        if script in self._seen:
            return
        self._seen.add(script)
        tree = scripts.parse(script)
        nodes = list(_served_nodes(tree, at_import=True))
        imports = [node for node, _ in nodes if isinstance(node, scripts.Import)]
        bound = {(a.asname or a.name).partition(".")[0] for node in imports for a in node.names}
        for node, at_import in nodes:
            if _affects_imports(node, bound):
                raise _CannotPreload
            if isinstance(node, scripts.Import):
                self._follow(node, script, is_certain and at_import, node in tree.body)
            elif is_certain and at_import and isinstance(node, ast.Call):
                self._has_run_code |= not _HARMLESS.match(ast.unparse(node.func))

    def _follow(
        self, node: scripts.Import, script: Path, at_import: bool, is_top_level: bool
    ) -> None:
        is_certain = at_import and is_top_level
        for alias in node.names:
            single: scripts.Import
            if isinstance(node, ast.ImportFrom):
                single = ast.ImportFrom(node.module, [alias], node.level)
                module, names = str(node.module), [alias.name]
            else:
                single, module, names = ast.Import([alias]), alias.name, []
            own = list(scripts.run_by(single, script, self._import_path))
            for path in own:
                if is_certain:
                    self._read(path, is_certain=True)
                self._later.append(path)
            package = module.partition(".")[0]
            if own or scripts.is_relative(node) or not self._is_wanted(package):
                continue
            if at_import and self._has_run_code:
                raise _CannotPreload
            self.packages.add(package)
            if is_certain:
                self.statements.append((module, names))

    def _is_wanted(self, package: str) -> bool:
        # What pickle imports is known only once it has run.
        if package in self.replaced or package == "pickle":
            return True
        spec = package not in sys.modules and importlib.util.find_spec(package)
        return bool(spec and preload.is_installed(spec.origin))


def _served_nodes(node: ast.AST, at_import: bool) -> Iterator[tuple[ast.AST, bool]]:
    """In order, each node that serving may run, and whether that is as the script is imported."""
    yield node, at_import
    at_import &= not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    is_skipped = isinstance(node, ast.If) and scripts.is_never_served(node)
    for child in getattr(node, "orelse", ()) if is_skipped else ast.iter_child_nodes(node):
        yield from _served_nodes(child, at_import)


def _affects_imports(node: ast.AST, imported: set[str]) -> bool:
    if isinstance(node, ast.Call):
        return bool(_AFFECTS_IMPORTS.search(ast.unparse(node.func)))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_PIP.search(node.value))
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        target = ast.unparse(node)
        return re.split(r"\W", target)[0] in imported and not _HARMLESS.match(target)
    return False
