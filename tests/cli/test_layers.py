"""What import-linter cannot see: that only the commands print, or name their flags."""

import ast
import re

from support.containers import CHECKOUT
from support.interface import describe

HOST = CHECKOUT / "cli/sagedock"
# These belong to other programs too, and begin the command lines that they are in.
OTHER_PROGRAMS = re.compile(r"^(--|tar )|--output type=|`docker ")


def test_no_message_below_the_commands_names_a_flag():
    flags = {name for options in describe()["commands"].values() for name in options}
    named = [
        f"{path.relative_to(HOST)}: {node.value}"
        for path in HOST.rglob("*.py")
        if path.parent.name != "commands"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if flags & set(re.findall(r"--[a-z-]+", node.value))
        if not OTHER_PROGRAMS.search(node.value)
    ]
    assert named == []


def test_nothing_below_the_terminal_prints():
    # The inventory is a script that runs in images.
    allowed = ("commands/", "terminal.py", "images/building/inventory.py")
    printing = [
        f"{path.relative_to(HOST)}:{node.lineno}"
        for path in HOST.rglob("*.py")
        if not path.relative_to(HOST).as_posix().startswith(allowed)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name | ast.Attribute)
        if ast.unparse(node) in ("print", "sys.stdout", "sys.stderr")
    ]
    assert printing == []
