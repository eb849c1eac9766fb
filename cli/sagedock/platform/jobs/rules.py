"""Rules during a training job: what the hook must save, and a debugger that follows it."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sagedock.events import say
from sagedock.platform.debugger import (
    Verdict,
    check_rules,
    debugger_image,
    debugger_runner,
    debugging,
    describe,
)
from sagedock.platform.jobs.description import JobDescription, RuleSet
from sagedock.storage.appending import AppendedFile
from sagedock_contract.errors import UserError
from sagedock_contract.paths import END_OF_JOB_MARKER
from sagedock_contract.rules import EXIT_FIRED, EXIT_NOT_EVALUATED, hook_config, parse_rule

VERDICTS = "verdicts.jsonl"


def hook_configs(rules: Sequence[str], config_file: str | Path | None) -> dict[str, object]:
    """The job's extra config files, by name. A job that asks for no hook gets none."""
    check_rules(rules)
    if not rules and config_file is None:
        return {}
    base = _read_config(Path(config_file).expanduser()) if config_file else {}
    # Whatever the file says, this is the one place that reaches the job's folder.
    base["LocalPath"] = "/opt/ml/output/tensors"
    return {"debughookconfig.json": hook_config([parse_rule(rule) for rule in rules], base)}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
        hook_config([], config)
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read the hook config {path} ({error}). Give a JSON file."
        ) from None
    except (AttributeError, KeyError, TypeError):
        raise UserError(
            f"{path} is not a hook config. Write an object whose CollectionConfigurations "
            "is a list of objects, each with a CollectionName."
        ) from None
    return dict(config)


@contextmanager
def watching(
    job: JobDescription, stop: Callable[[str], None], is_killed: Callable[[], bool]
) -> Iterator[None]:
    """Evaluate the job's rules around one start of its hosts."""
    if not job.rule_sets:
        yield
        return
    folder = job.folder
    marker = folder.tensors / END_OF_JOB_MARKER
    for stale in (marker, folder.path / VERDICTS):  # from before a spot interruption
        stale.unlink(missing_ok=True)

    def note(rule_set: RuleSet, verdict: Verdict) -> None:
        record.write(f"{json.dumps(verdict)}\n".encode())
        say(describe(verdict))
        if rule_set.stops_job(verdict) and verdict["status"] == "fired":
            stop(describe(verdict))

    image = debugger_image(job.options.image_for("training"))
    runner = debugger_runner(job.options.runner, image, job.options.python)
    with closing(AppendedFile(folder.path / VERDICTS)) as record, ExitStack() as stack:
        record.write(b"")
        debuggers = [
            stack.enter_context(
                debugging(
                    runner,
                    folder.tensors,
                    each.rules,
                    partial(note, each),
                    follow=True,
                    report=each.writes_report,
                )
            )
            for each in job.rule_sets
        ]
        yield
        with suppress(OSError):
            # A host that was killed, or whose image is not ours, has written no marker.
            if not marker.exists():
                marker.touch()
        for debugger in debuggers:
            while (code := debugger.instance.wait(0.1)) is None:
                if is_killed() or not marker.exists():
                    debugger.instance.kill()
            if debugger.report.is_file():
                shutil.copyfile(debugger.report, folder.report)
            if code not in (0, EXIT_FIRED, EXIT_NOT_EVALUATED):
                say(f"The rules were not all evaluated: the debugger exited with code {code}.")
    if list(folder.tensors.iterdir()) == [marker]:
        marker.unlink()
