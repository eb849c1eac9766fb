"""Starts the debugger on a folder of tensors, and passes on its verdicts."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

from sagedock.containers import Instance, Launch, Mount, Runner
from sagedock.events import say, start_thread
from sagedock.images.catalogue import Image
from sagedock_contract.errors import UserError
from sagedock_contract.rules import parse_rule

Verdict = dict[str, Any]
"""One line of the debugger's JSON."""

_REPORT = "report.html"


@dataclass(frozen=True)
class Judging:
    instance: Instance
    report: Path
    """Where the report appears, if one was asked for. It goes when the judging is left."""


def debugger_image(job_image: str | None) -> str:
    """The job's own if it is known to hold smdebug. Any such image can read any trial."""
    ours = (Image.named(job_image) or Image.identify(job_image)) if job_image else None
    if job_image and ours and "smdebug" in ours.section["pypi"]:
        return job_image
    return Image("pytorch", "training").name


def check_rules(rules: Sequence[str]) -> None:
    for spec in map(parse_rule, rules):
        if spec.file and not spec.file.is_file():
            raise UserError(f"There is no file {spec.file}. Name your rule as path.py:Class.")


def describe(verdict: Verdict) -> str:
    return f"{verdict['rule']} {verdict['status'].replace('_', ' ')}: {verdict['message']}"


@contextmanager
def judging(
    runner: Runner,
    tensors: Path,
    rules: Sequence[str],
    on_verdict: Callable[[Verdict], None],
    *,
    follow: bool = False,
    report: bool = False,
) -> Iterator[Judging]:
    """By the time this is left, every verdict has been passed on."""
    with tempfile.TemporaryDirectory(prefix="sagedock-") as scratch:
        base = Path(scratch)
        seen = runner.base_as_seen(base)
        mounts = [Mount(tensors, "tensors")]
        command = ["python", "-P", "-m", "sagedock_debugger", str(seen / "tensors"), "--json"]
        command += [f"--rule={_as_seen(rule, seen, mounts)}" for rule in rules]
        command += ["--follow"] if follow else []
        command += [f"--report={seen / _REPORT}"] if report else []
        instance = runner.start(Launch(command, base, mounts))
        readers = [
            _read_lines(instance.stdout, lambda line: _pass_on(line, on_verdict)),
            _read_lines(instance.stderr, lambda line: say(line.removeprefix("sagedock: "))),
        ]
        try:
            yield Judging(instance, base / _REPORT)
        finally:
            instance.close()
            for reader in readers:
                reader.join()


def _as_seen(rule: str, seen: PurePath, mounts: list[Mount]) -> str:
    """A user's rule is mounted with its folder, so that it can import its neighbours."""
    spec = parse_rule(rule)
    if spec.file is None:
        return rule
    file = spec.file.resolve()
    mounts.append(Mount(file.parent, f"rules/{len(mounts)}"))
    parameters = ",".join(f"{key}={value}" for key, value in spec.parameters.items())
    return f"{seen / mounts[-1].target / file.name}:{spec.name}:{parameters}"


def _pass_on(line: str, on_verdict: Callable[[Verdict], None]) -> None:
    if line.startswith('{"format"'):
        on_verdict(json.loads(line))
    else:  # from an image's own start-up script
        say(line)


def _read_lines(stream: IO[bytes], on_line: Callable[[str], None]) -> threading.Thread:
    def read() -> None:
        with stream:
            for line in stream:
                on_line(line.decode(errors="replace").rstrip())

    return start_thread(read)
