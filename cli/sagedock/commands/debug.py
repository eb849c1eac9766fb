import json
import shutil
from pathlib import Path

import click

from sagedock.commands import options
from sagedock.events import say
from sagedock.platform.debugger import (
    Verdict,
    check_rules,
    debugger_image,
    debugger_runner,
    debugging,
    describe,
)
from sagedock.storage.job_folder import JOB_RECORD, JobFolder, JobResult
from sagedock_contract.errors import UserError
from sagedock_contract.rules import EXIT_ERROR, EXIT_FIRED, EXIT_NOT_EVALUATED, RULE_NAMES
from sagedock_contract.text import printable


@click.command(epilog=f"Built-in rules: {', '.join(RULE_NAMES)}.")
@click.argument("job", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--rule",
    "rules",
    metavar="NAME[:KEY=VALUE,...]",
    multiple=True,
    help="Evaluate this built-in rule, or your own as path.py:Class. Repeatable.  "
    "[default: every built-in rule that needs no parameter]",
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the report.  [default: JOB/report.html]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each rule.")
@click.option(
    "--image",
    metavar="NAME",
    help="Run the debugger in this image, which must be based on a sagedock training image.",
)
@click.option(
    "--runner",
    type=click.Choice(["docker", "process"]),
    help="Run the debugger in a container or as a local process.  [default: the job's, or docker]",
)
@options.python
def debug(
    job: Path,
    rules: tuple[str, ...],
    report: Path | None,
    as_json: bool,
    image: str | None,
    runner: str | None,
    python: str | None,
) -> int:
    """Evaluate rules on the tensors that a job's smdebug hook saved, and write an HTML report.

    JOB is a job's folder, or any folder that a hook wrote to. The exit code is 3 if a rule fired,
    and 4 if a rule that you named could not be evaluated.
    """
    check_rules(rules)
    tensors = _find_tensors(job)
    report = report or job / "report.html"
    if not report.absolute().parent.is_dir():
        raise UserError(f"There is no folder {report.parent} for the report. Make it.")
    result = JobResult.load(job) if (job / JOB_RECORD).exists() else None
    debugger = debugger_runner(
        runner or (result.runner if result else "docker"),
        image or debugger_image(result.image if result else None),
        python,
    )

    verdicts: list[Verdict] = []
    with debugging(debugger, tensors, rules, verdicts.append, report=True) as started:
        code = started.instance.wait()
        if written := started.report.exists():
            shutil.copyfile(started.report, report)
    for verdict in verdicts:
        click.echo(json.dumps(verdict) if as_json else printable(describe(verdict)))
    if written:
        say(f"The report is {report}")
    if code not in (0, EXIT_ERROR, EXIT_FIRED, EXIT_NOT_EVALUATED):
        raise UserError(
            f"The debugger exited with code {code}. It needs a sagedock training image."
        )
    return code or 0


def _find_tensors(job: Path) -> Path:
    for folder in (JobFolder(job).tensors, job):
        if (folder / "index").is_dir():
            return folder.absolute()
    raise UserError(
        f"{job} holds no tensors. Train with --rule or --hook-config, "
        "and a script that makes an smdebug hook."
    )
