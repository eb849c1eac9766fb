"""Options that mean the same in every command."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sagedock.containers.resources import parse_gpus
from sagedock.images.catalogue import devices, frameworks
from sagedock.storage.job_folder import DEFAULT_JOBS_FOLDER
from sagedock_contract.errors import UserError

Command = TypeVar("Command", bound=Callable[..., Any])


def pairs(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Callback for an option that is repeated as NAME=VALUE."""
    values: dict[str, str] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not name or not separator:
            raise click.BadParameter(f"{text!r} is not {option.metavar}.")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice.")
        values[name] = value
    return values


def duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", text.strip().lower())
    if not match or not float(match[1]):
        raise click.BadParameter(f"{text!r} is not a time such as 90, 15m or 2h.")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def repeated(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, metavar=metavar, multiple=True, callback=pairs, help=help)


def _variables(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    for text in texts:
        if "=" not in text and text not in os.environ:
            raise click.BadParameter(f"{text!r} has no value, and is not set here.")
    completed = tuple(text if "=" in text else f"{text}={os.environ[text]}" for text in texts)
    return pairs(context, option, completed)


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mg])(?:i?b)?", text.strip().lower())
    if not match or not float(match[1]):
        raise click.BadParameter(f"{text!r} is not a size such as 512m or 4g.")
    return int(float(match[1]) * {"m": 2**20, "g": 2**30}[match[2]])


def _gpus(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    try:
        parse_gpus(text)
    except UserError as error:
        raise click.UsageError(str(error)) from None
    return text


framework = click.option(
    "--framework",
    type=click.Choice(frameworks(), case_sensitive=False),
    default="pytorch",
    show_default=True,
    help="Use sagedock's image for this framework.",
)
framework_version = click.option(
    "--framework-version",
    metavar="VERSION",
    help="Use the image for this version, as AWS's tags spell it: 1.13.1, 2.4, 1.7-1.  "
    "[default: the current one]",
)
device = click.option(
    "--device",
    type=click.Choice(devices()),
    help="Use the framework's image for this device.  [default: gpu with --gpus, otherwise cpu]",
)
image = click.option(
    "--image", metavar="NAME", help="Use this SageMaker-compatible image instead of sagedock's."
)
runner = click.option(
    "--runner",
    type=click.Choice(["docker", "process"]),
    default="docker",
    show_default=True,
    help="Use containers or local processes. `process` needs no Docker, and has no isolation.",
)
python = click.option(
    "--python",
    metavar="PATH",
    help="With --runner process, use this interpreter and its packages, and install nothing.",
)
environment = click.option(
    "-e",
    "--env",
    "environment",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_variables,
    help="Set a variable in the container. With no VALUE, use its current value. Repeatable.",
)
memory = click.option(
    "--memory", metavar="SIZE", callback=_size, help="Limit memory to SIZE, such as 512m or 4g."
)
cpus = click.option(
    "--cpus", type=click.FloatRange(min=0.01), metavar="N", help="Limit CPU use to N cores."
)
gpus = click.option(
    "--gpus",
    metavar="WHICH",
    callback=_gpus,
    help="The GPUs to use: all, a count, or a list such as device=0,2. Selects the gpu image.",
)


volumes = click.option(
    "-v",
    "--volume",
    "volumes",
    metavar="FOLDER[:TARGET][:ro]",
    multiple=True,
    help="Mount a folder in the container, which is not possible on SageMaker. Repeatable.",
)
network = click.option(
    "--network",
    type=click.Choice(["none"]),
    help="Simulate network isolation. This also turns off the cache.",
)
cache = click.option(
    "--cache/--no-cache",
    default=True,
    help="Reuse installed requirements and downloaded models between runs.  [default: cache]",
)
attach = click.option(
    "--attach", is_flag=True, help="Connect this terminal's input to your code, for breakpoint()."
)


def container(command: Command) -> Command:
    """Add the options of `ContainerOptions`, apart from --attach."""
    choosing = (python, runner, image, device, framework_version, framework)
    for option in (cache, network, volumes, gpus, cpus, memory, environment, *choosing):
        command = option(command)
    return command


max_run = click.option(
    "--max-run",
    metavar="TIME",
    callback=duration,
    help="Stop the job after TIME, such as 90s, 15m or 2h.",
)
jobs_folder = click.option(
    "--jobs-folder",
    metavar="PATH",
    default=DEFAULT_JOBS_FOLDER,
    show_default=True,
    help="The folder in which jobs are kept.",
)
any_frameworks = click.argument(
    "frameworks",
    nargs=-1,
    type=click.Choice(frameworks(), case_sensitive=False),
    metavar="[FRAMEWORK]...",
)
