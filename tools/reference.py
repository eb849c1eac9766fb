"""The bodies of the command, settings and Python API references, read from the code."""

import ast
import dataclasses
import inspect
import re
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import click

import sagedock
from sagedock.commands.main import SECTIONS
from sagedock.commands.main import sagedock as group
from sagedock.images.context import context_root, package_folders

# Passed between our own processes.
_INTERNAL_VARIABLES = {
    *("SAGEDOCK_LEASE", "SAGEDOCK_OWN_FILES", "SAGEDOCK_SHIM_SOCKET"),
    *("SAGEDOCK_PREFIX", "SAGEDOCK_SITE_PACKAGES"),
}
# Public by name, and so kept working, but of use only to sagedock.
_INTERNAL_MEMBERS = {"container_environment", "following", "make_runner", "save", "send", "tell"}


def table(headings: list[str], lines: Iterable[list[str]]) -> str:
    written = [f"| {' | '.join(cells)} |" for cells in (headings, *lines)]
    return "\n".join([written[0], "|---" * len(headings) + "|", *written[1:]])


def commands() -> str:
    parts = []
    for name in (name for section in SECTIONS.values() for name in section):
        command = group.get_command(click.Context(group), name)
        assert command
        context = click.Context(command, info_name=f"sagedock {name}", terminal_width=100)
        parts.append(f"## sagedock {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(parts)


def settings() -> str:
    root = context_root()
    sections = tomllib.loads((root / "tools/settings.toml").read_text())
    folders = [root / name for name in ("cli", "docker", *package_folders())]
    files = [p for f in folders for kind in ("py", "patch", "toml") for p in f.rglob(f"*.{kind}")]
    used = set(re.findall(r"\b[A-Z]\w+", "\n".join(path.read_text() for path in files)))
    listed = {name for section in sections.values() for key in section for name in key.split()}
    ours = {name for name in used if name.startswith("SAGEDOCK_")} - _INTERNAL_VARIABLES
    if wrong := sorted((listed - used) | (ours - listed)):
        raise SystemExit(f"tools/settings.toml and the code disagree on {', '.join(wrong)}.")
    defaults = dict(pair for path in files if path.suffix == ".py" for pair in _defaults_in(path))

    def line(names: str, entry: str | list[str]) -> list[str]:
        described = [defaults.get(names, ""), entry] if isinstance(entry, str) else entry
        return [", ".join(f"`{name}`" for name in names.split()), *described]

    return "\n\n".join(
        f"## {title}\n\n{table(['Variable', 'Default', 'Meaning'], map(line, rows, rows.values()))}"
        for title, rows in sections.items()
    )


def _defaults_in(path: Path) -> Iterator[tuple[str, str]]:
    """From calls such as read_int(NAME, 8), whose arguments may be the module's constants."""
    tree = ast.parse(path.read_text())
    constants: dict[str, ast.expr] = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            sides = (statement.targets[0], statement.value)
            names, values = (getattr(side, "elts", [side]) for side in sides)
            constants |= dict(zip(map(ast.unparse, names), values, strict=False))
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if re.fullmatch(r"read_(bool|choice|float|int)", ast.unparse(call.func)) and call.args[1:]:
            name, default = (constants.get(ast.unparse(each), each) for each in call.args[:2])
            if isinstance(name, ast.Constant) and isinstance(default, ast.Constant):
                yield str(name.value), f"`{str(default.value).lower()}`"


def python_api() -> str:
    parts = []
    for name in sorted(sagedock.__all__, key=str.lower):
        thing = getattr(sagedock, name)
        parts.append(f"## {name}")
        if inspect.isfunction(thing) or name in ("Endpoint", "Service"):
            parts.append(f"```python\n{_signature(f'sagedock.{name}', thing, wrap=True)}\n```")
        parts.append(inspect.getdoc(thing) or "")
        if inspect.isclass(thing) and (members := _members(thing)):
            parts.append(table(["Member", "Meaning"], members.values()))
    return "\n\n".join(parts)


def _signature(name: str, function: object, *, wrap: bool = False) -> str:
    assert callable(function)
    plain = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = re.sub(r"=<.*?>(?=[,)])", "=...", f"{name}{inspect.Signature(plain)}")
    if not wrap or len(text) <= 100:
        return text
    parameters = textwrap.fill(text[len(name) + 1 : -1], 96)
    return f"{name}(\n{textwrap.indent(parameters, '    ')}\n)"


def _members(cls: type) -> dict[str, list[str]]:
    """Those that have a docstring, with the class's own first."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    defaults = {
        each.name: f"={getattr(each.default, 'name', each.default)!r}"
        for each in fields
        if each.default is not dataclasses.MISSING
    }
    found: dict[str, list[str]] = {}
    for base in (each for each in cls.__mro__ if each.__module__.startswith("sagedock")):
        for name, text in _docstrings(base):
            if not name.startswith("_") and name not in _INTERNAL_MEMBERS:
                member = getattr(cls, name, None)
                is_method = inspect.isroutine(member)
                spelled = _signature(name, member) if is_method else name + defaults.get(name, "")
                found.setdefault(name, [f"`{spelled}`", " ".join(text.split())])
    return found


def _docstrings(cls: type) -> Iterator[tuple[str, str]]:
    """Of methods, and of the attributes that the class or its __init__ assigns."""
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
            yield node.name, text
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            for pair in pairwise(node.body):
                match pair:
                    case (
                        ast.AnnAssign(target=target) | ast.Assign(targets=[target]),
                        ast.Expr(ast.Constant(str(text))),
                    ):
                        yield ast.unparse(target).removeprefix("self."), text
