"""The rules of the structure that import-linter cannot see."""

import ast
import collections
import functools
import importlib
import inspect
import pkgutil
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
    run_in_images = ("images/building/inventory.py", "service/sagemaker/functions/runtime.py")
    allowed = ("commands/", "terminal.py", *run_in_images)
    printing = [
        f"{path.relative_to(HOST)}:{node.lineno}"
        for path in HOST.rglob("*.py")
        if not path.relative_to(HOST).as_posix().startswith(allowed)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name | ast.Attribute)
        if ast.unparse(node) in ("print", "sys.stdout", "sys.stderr")
    ]
    assert printing == []


@functools.cache
def nodes_in(*folders):
    """Each node of each module's syntax tree, with the module's path."""
    return [
        (path.relative_to(CHECKOUT).as_posix(), node)
        for folder in folders
        for path in sorted((CHECKOUT / folder).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
    ]


def users_of(*names):
    """The host's modules that use or import any of these names."""
    return {
        path.removeprefix("cli/sagedock/")
        for path, node in nodes_in("cli")
        if isinstance(node, ast.Name | ast.Attribute | ast.alias)
        if ast.unparse(node).rpartition(".")[2] in names
    }


def test_only_entry_points_reach_the_users_s3():
    # The service calls none of these.
    entry_points = ("commands/", "checking/", "api.py", "optimizing.py")
    entry_points += ("platform/packaging/run.py", "platform/jobs/handle.py")
    assert [path for path in users_of("users_storage") if not path.startswith(entry_points)] == []
    assert [path for path in users_of("JobHandle") if path.startswith("service/")] == []
    # The contract's own ways to S3 are for images.
    assert users_of("s3_client", "fetch_code") == {"storage/s3.py"}


def test_the_host_uses_no_pool_that_ends_with_the_main_thread():
    assert users_of("ThreadPoolExecutor") == {"events.py"}


def test_only_containers_and_commands_ask_which_runner_they_have():
    asking = [
        f"{path}:{node.lineno}"
        for path, node in nodes_in("cli")
        if not path.startswith(("cli/sagedock/containers/", "cli/sagedock/commands/"))
        if isinstance(node, ast.Compare) and re.search("'(docker|process)'", ast.unparse(node))
    ]
    assert asking == []


def test_the_service_subclasses_nothing_of_the_platform():
    modules = pkgutil.walk_packages([str(HOST / "service")], "sagedock.service.")
    subclasses = [
        f"{module.name}.{name}"
        for module in modules
        for name, each in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if each.__module__ == module.name
        if any(base.__module__.startswith("sagedock.platform.") for base in each.__mro__)
    ]
    assert subclasses == []


def test_no_class_name_is_defined_twice():
    homes = collections.defaultdict(list)
    for path, node in nodes_in("cli", "contract", "serving", "training", "debugger"):
        if isinstance(node, ast.ClassDef):
            homes[node.name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
