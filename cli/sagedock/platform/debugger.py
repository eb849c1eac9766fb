"""Starts the debugger on a folder of tensors, and passes on its verdicts."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from sagedock.containers import ContainerOptions, Instance, Launch, Mount, Runner
from sagedock.containers.logs import relayed
from sagedock.events import say
from sagedock.images.catalogue import Image
from sagedock.storage.leases import temporary_folder
from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command
from sagedock_contract.rules import parse_rule

Verdict = dict[str, Any]
"""One line of the debugger's JSON."""

_REPORT = "report.html"


@dataclass(frozen=True)
class RunningDebugger:
    instance: Instance
    report: Path
    """Where the report appears, if one was asked for. It is deleted when the block ends."""


def debugger_image(job_image: str | None) -> str:
    """Choose the debugger's image: the job's own, if that is known to hold smdebug."""
    ours = (Image.named(job_image) or Image.identify(job_image)) if job_image else None
    if job_image and ours and "smdebug" in ours.row.facts["pypi"]:
        return job_image
    return Image("pytorch", "training").name


def debugger_runner(kind: str, image: str, python: str | os.PathLike[str] | None) -> Runner:
    options = ContainerOptions(runner=kind, image=image, python=python, cache=False)
    return options.make_runner("training")


def check_rules(rules: Sequence[str]) -> None:
    for spec in map(parse_rule, rules):
        if spec.file and not spec.file.is_file():
            raise UserError(f"There is no file {spec.file}. Name your rule as path.py:Class.")


def describe(verdict: Verdict) -> str:
    return f"{verdict['rule']} {verdict['status'].replace('_', ' ')}: {verdict['message']}"


@contextmanager
def debugging(
    runner: Runner,
    tensors: Path,
    rules: Sequence[str],
    on_verdict: Callable[[Verdict], None],
    *,
    follow: bool = False,
    report: bool = False,
) -> Iterator[RunningDebugger]:
    """Run the debugger. Every verdict has been passed on by the time the block ends."""
    with temporary_folder() as scratch:
        (base := scratch / "ml").mkdir()
        seen = runner.base_as_seen(base)
        mounts = [Mount(tensors, "tensors")]
        command = [*module_command("sagedock_debugger"), str(seen / "tensors"), "--json"]
        command += [f"--rule={_as_seen(rule, seen, mounts)}" for rule in rules]
        command += ["--follow"] if follow else []
        command += [f"--report={seen / _REPORT}"] if report else []
        instance = runner.start(Launch(command, base, mounts))
        with relayed(instance, on_line=partial(_pass_on, on_verdict), echo=False):
            yield RunningDebugger(instance, base / _REPORT)


def _as_seen(rule: str, seen: PurePath, mounts: list[Mount]) -> str:
    """Spell a rule for the debugger. A user's is mounted with the neighbours that it imports."""
    spec = parse_rule(rule)
    if spec.file is None:
        return rule
    file = spec.file.resolve()
    mounts.append(Mount(file.parent, f"rules/{len(mounts)}"))
    parameters = ",".join(f"{key}={value}" for key, value in spec.parameters.items())
    return f"{seen / mounts[-1].target / file.name}:{spec.name}:{parameters}"


def _pass_on(on_verdict: Callable[[Verdict], None], line: bytes) -> None:
    if line.startswith(b'{"format"'):
        on_verdict(json.loads(line))
    else:
        say(line.decode(errors="replace").rstrip().removeprefix("sagedock: "))
