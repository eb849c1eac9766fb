import sys
from typing import Any

import click

from sagedock import terminal
from sagedock.commands import options
from sagedock.events import say
from sagedock.platform.jobs.handle import JobHandle
from sagedock.platform.jobs.hyperparameters import DISTRIBUTIONS, Typed
from sagedock.platform.jobs.request import TrainingJob
from sagedock.storage.job_folder import JobResult

STOPPED = 130


@click.command()
@click.argument("source", required=False)
@click.option(
    "--entry-point",
    metavar="NAME",
    help="The script within SOURCE (default: train.py), or with no SOURCE a bundled program.",
)
@options.repeated(
    *("-c", "--channel", "channels"),
    metavar="NAME=PATH",
    help="Data to read: a folder, a file, an s3:// prefix, JOB:model or JOB:output.",
)
@options.repeated(
    *("-p", "--hyperparameter", "hyperparameters"),
    metavar="NAME=VALUE",
    help="Passed to the script as --NAME VALUE.",
)
@click.option("--name", help="The job's name, and its folder's.  [default: from the time]")
@click.option("--reuse-name", is_flag=True, help="Move a failed or stopped job of that name aside.")
@options.jobs_folder
@click.option(
    "--checkpoints", metavar="PATH", help="Resume from, and save to, this folder or s3:// prefix."
)
@click.option("--upload", metavar="S3_PREFIX", help="Also put the two archives there.")
@click.option("--hosts", type=int, default=1, metavar="N", help="Train on N containers.")
@click.option(
    "--distribution", type=click.Choice(list(DISTRIBUTIONS)), help="How to launch across hosts."
)
@click.option("--processes-per-host", type=click.IntRange(min=1), metavar="N")
@click.option("--shard", metavar="CHANNEL", multiple=True, help="Give each host its own files.")
@options.repeated(
    *("--metric", "metrics"),
    metavar="NAME=REGEX",
    help="Record the number that REGEX captures in the log.",
)
@click.option(
    "--rule",
    "rules",
    metavar="NAME[:KEY=VALUE,...]",
    multiple=True,
    help="Save the tensors that this debugger rule needs, and judge them as the job runs.",
)
@click.option("--stop-on-rule", is_flag=True, help="Stop the job gracefully when a rule fires.")
@click.option("--hook-config", metavar="FILE", help="Give the job this debughookconfig.json.")
@options.max_run
@click.option(
    "--interrupt-after",
    metavar="TIME",
    callback=options.duration,
    help="Rehearse a spot interruption: stop, then start again from the checkpoints.",
)
@click.option("-q", "--quiet", is_flag=True, help="Write the job's output only to its log.")
@click.option("--shell", is_flag=True, help="Open a shell in the script's place and environment.")
@options.attach
@options.container
def train(hyperparameters: dict[str, str], **fields: Any) -> int:
    """Run a training job on SOURCE: a script alone, or a folder or archive of code.

    With no SOURCE, the image's bundled classifier is trained. The job's folder gets model.tar.gz,
    output.tar.gz and train.log. Ctrl-C stops the job and gives it time to save.

    \b
    sagedock train src/ -c train=data/ -p epochs=3
    """
    if fields["shell"] and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("--shell needs a terminal.")
    typed = {name: Typed(value) for name, value in hyperparameters.items()}
    return report(terminal.run_to_end(JobHandle(TrainingJob(hyperparameters=typed, **fields))))


def report(result: JobResult) -> int:
    if result.status == "Completed":
        say(f"Completed. The model is {result.folder.model}")
        return 0
    say(f"{result.status}: {result.reason.splitlines()[0]}")
    say(f"What the job left is in {result.folder.path}")
    return STOPPED if result.status == "Stopped" else result.exit_code
