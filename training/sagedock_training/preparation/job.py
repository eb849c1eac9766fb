"""Reads the job, fetches its code and installs its requirements."""

import json
import os
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sagedock_contract.config import JobConfig, read_config
from sagedock_contract.errors import UserError
from sagedock_contract.hyperparameters import Hyperparameter, is_reserved, to_arguments
from sagedock_contract.paths import Layout
from sagedock_contract.runtime import gpus, own_files
from sagedock_contract.runtime.toolkit import toolkit_environment
from sagedock_contract.settings import read_choice
from sagedock_training import log
from sagedock_training.preparation import advice
from sagedock_training.preparation.entry_point import EntryPoint, deliver_code, find_entry_point

if TYPE_CHECKING:
    from sagedock_contract.runtime.requirements import Overlay


@dataclass(frozen=True)
class PreparedJob:
    """All that a launcher needs in order to run the script on this host."""

    config: JobConfig
    toolkit: Any
    framework: str
    entry_point: EntryPoint
    python: str
    arguments: list[str]
    environment: dict[str, str]
    scratch: Path
    packages: dict[str, str]
    """The version of each package that the requirements installed."""

    def setting(self, name: str) -> str:
        return _text(self.config, name)

    def script(self, *python_options: str) -> list[str]:
        interpreter = [self.python, *python_options] if self.entry_point.is_python else []
        return [*interpreter, *self.entry_point.arguments, *self.arguments]


def prepare_job(layout: Layout, scratch: Path) -> PreparedJob:
    framework = os.environ.get("SAGEDOCK_FRAMEWORK", "")
    config = _with_own_model_dir(read_config(layout), framework)
    log.hide_secrets_among({name: given.text for name, given in config.hyperparameters.items()})
    for notice in gpus.prepare():
        log.warn(notice)
    toolkit = toolkit_environment(layout, config)
    arguments, variables = _arguments_and_variables(config, toolkit)

    location = _text(config, "sagemaker_submit_directory")
    program = os.environ.get("SAGEMAKER_PROGRAM") or _text(config, "sagemaker_program")
    try:
        deliver_code(location or os.environ.get("SAGEMAKER_SUBMIT_DIRECTORY", ""), layout.code)
        entry_point = find_entry_point(program, layout.code, framework)
    except OSError as error:
        raise UserError(
            f"Cannot use {error.filename}: {error.strerror}. "
            "The code must be readable and executable by this user."
        ) from error
    advice.about_the_job(layout, config, framework)

    overlay = _install_requirements(entry_point)
    python = overlay.python if overlay else Path(sys.executable)
    variables |= own_files.start_record(scratch / "own-files", layout)
    environment = {**os.environ, **variables, **_python_variables(python, entry_point, scratch)}
    packages = dict(overlay.installed) if overlay else {}
    return PreparedJob(
        config,
        toolkit,
        framework,
        entry_point,
        str(python),
        arguments,
        environment,
        scratch,
        packages,
    )


def _text(config: JobConfig, name: str) -> str:
    given = config.hyperparameters.get(name)
    return given.text if given else ""


def _with_own_model_dir(config: JobConfig, framework: str) -> JobConfig:
    """Give each job of a tuning run its own `model_dir`, or they would overwrite each other."""
    shared = _text(config, "model_dir")
    is_tuning = "_tuning_objective_metric" in config.hyperparameters
    if framework != "tensorflow" or not is_tuning or not shared or shared.startswith("/opt/ml"):
        return config
    own = f"{shared}/{os.environ.get('TRAINING_JOB_NAME', '')}/model"
    return replace(
        config, hyperparameters=config.hyperparameters | {"model_dir": Hyperparameter(own, own)}
    )


def _arguments_and_variables(config: JobConfig, toolkit: Any) -> tuple[list[str], dict[str, str]]:
    variables: dict[str, str] = toolkit.to_env_vars()
    style = read_choice("SAGEDOCK_ARGUMENT_STYLE", "exact", ("exact", "toolkit", "shell"))
    if style == "toolkit":
        return toolkit.to_cmd_args(), variables
    if style == "shell":
        return _split_as_by_a_shell(toolkit.to_cmd_args()), variables
    arguments = to_arguments(config.hyperparameters)
    variables["SM_USER_ARGS"] = json.dumps(arguments, separators=(",", ":"))
    for name, given in config.hyperparameters.items():
        if isinstance(given.value, float) and not is_reserved(name):
            variables[f"SM_HP_{name.upper()}"] = given.text
    return arguments, variables


def _split_as_by_a_shell(arguments: list[str]) -> list[str]:
    """Split words as the toolkit's shell did up to version 5.1.1, but expand and run nothing."""
    words = []
    for name, value in zip(arguments[::2], arguments[1::2], strict=True):
        try:
            words += [name, *shlex.split(value)]
        except ValueError as error:
            raise UserError(
                f"Cannot split the value of {name}: {error}. Balance its quotes."
            ) from None
    return words


def _install_requirements(entry_point: EntryPoint) -> "Overlay | None":
    wanted = [n for n in ("requirements.txt", "setup.py") if (entry_point.folder / n).is_file()]
    if not wanted:
        return None
    if not entry_point.is_python:
        log.info(
            f"{entry_point.name} is not a Python program, so it must install {wanted[0]} itself"
        )
        return None
    # Most jobs have nothing to install, and this import would delay them all.
    from sagedock_contract.runtime import requirements

    overlay = requirements.install(
        entry_point.folder,
        package=entry_point.is_package,
        installing=lambda: log.info(f"installing {' and '.join(wanted)}"),
        warn=log.warn,
    )
    if overlay:
        advice.about_the_overlay(overlay)
    else:
        log.info("the image already has all that is required")
    return overlay


def _python_variables(python: Path, entry_point: EntryPoint, scratch: Path) -> dict[str, str]:
    variables = {
        "PATH": _prepend(python.parent, "PATH"),
        "PYTHONPATH": _prepend(entry_point.folder, "PYTHONPATH"),
        "PYTHONUNBUFFERED": os.environ.get("PYTHONUNBUFFERED", "1"),
        # Under a UID with no passwd entry, libraries that look for a user or a home would fail.
        "USER": os.environ.get("USER") or ("sagedock" if os.getuid() else "root"),
    }
    if not os.access(os.environ.get("HOME", ""), os.W_OK):
        variables["HOME"] = str(scratch)
    return variables


def _prepend(folder: Path, variable: str) -> str:
    return os.pathsep.join(part for part in (str(folder), os.environ.get(variable)) if part)
