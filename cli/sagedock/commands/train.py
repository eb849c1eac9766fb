import sys
from collections.abc import Callable
from typing import Any

import click

from sagedock import terminal
from sagedock.commands import options
from sagedock.commands.main import INTERRUPTED
from sagedock.events import say
from sagedock.platform.jobs.handle import JobHandle
from sagedock.platform.jobs.hyperparameters import DISTRIBUTIONS, CommandLineValue
from sagedock.platform.jobs.request import TrainingJob
from sagedock.storage.job_folder import JobResult


def job_folder_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the options that name a job's folder."""
    name = click.option(
        "--name", help="The name of the job and its folder.  [default: made from the time]"
    )
    reuse_name = click.option(
        "--reuse-name",
        is_flag=True,
        help="If a failed or stopped job has this name, rename its folder and reuse the name.",
    )
    return name(reuse_name(options.jobs_folder(command)))


@click.command()
@click.argument("source", required=False)
@click.option(
    "--entry-point",
    metavar="NAME",
    help="The script to run in SOURCE, or a bundled program if there is no SOURCE.  "
    "[default: train.py]",
)
@options.repeated(
    "-c",
    "--channel",
    "channels",
    metavar="NAME=PATH",
    help="Input data: a folder, a file, an s3:// prefix, JOB:model or JOB:output. Repeatable.",
)
@options.repeated(
    "-p",
    "--hyperparameter",
    "hyperparameters",
    metavar="NAME=VALUE",
    help="Pass --NAME VALUE to the script. Repeatable.",
)
@job_folder_options
@click.option(
    "--checkpoints",
    metavar="PATH",
    help="Load and save checkpoints in this folder or s3:// prefix.",
)
@click.option(
    "--upload", metavar="S3_PREFIX", help="Upload model.tar.gz and output.tar.gz below this prefix."
)
@click.option("--hosts", type=int, default=1, metavar="N", help="Train on N containers.")
@click.option(
    "--distribution",
    type=click.Choice(list(DISTRIBUTIONS)),
    help="The launcher for distributed training.",
)
@click.option(
    "--processes-per-host",
    type=click.IntRange(min=1),
    metavar="N",
    help="Start N processes on each host under mpirun or torchrun.  [default: one per GPU, or 1]",
)
@click.option(
    "--shard",
    metavar="CHANNEL",
    multiple=True,
    help="Divide this channel's files among the hosts. Repeatable.",
)
@options.repeated(
    "--metric",
    "metrics",
    metavar="NAME=REGEX",
    help="Record the number that REGEX captures in the log. Repeatable.",
)
@click.option(
    "--rule",
    "rules",
    metavar="NAME[:KEY=VALUE,...]",
    multiple=True,
    help="Evaluate this debugger rule during the job, and save the tensors it needs. Repeatable.",
)
@click.option("--stop-on-rule", is_flag=True, help="Stop the job gracefully when a rule fires.")
@click.option(
    "--hook-config", metavar="FILE", help="Use this file as the job's debughookconfig.json."
)
@options.max_run
@click.option(
    "--interrupt-after",
    metavar="TIME",
    callback=options.duration,
    help="Simulate a spot interruption: stop after TIME, then restart from the checkpoints.",
)
@click.option("-q", "--quiet", is_flag=True, help="Write the job's output only to its log.")
@click.option(
    "--shell",
    is_flag=True,
    help="Open a shell in the script's environment instead of running the script.",
)
@options.attach
@options.container
def train(hyperparameters: dict[str, str], **fields: Any) -> int:
    """Run a training job on SOURCE: a single script, or a folder or archive of code.

    With no SOURCE, the image's bundled program runs. The job's folder gets model.tar.gz,
    output.tar.gz and train.log. Ctrl-C stops the job and gives it time to save.

    \b
    Example:
      sagedock train src/ -c train=data/ -p epochs=3
    """
    if fields["shell"] and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("--shell needs a terminal.")
    typed = {name: CommandLineValue(value) for name, value in hyperparameters.items()}
    return report(terminal.run_to_end(JobHandle(TrainingJob(hyperparameters=typed, **fields))))


def report(result: JobResult) -> int:
    """Say how a job ended, and return the command's exit code."""
    if result.kind == "processing":
        message = "" if result.unfinished else result.message.strip()
        say(". ".join(filter(None, (result.status, result.reason, message))))
    elif result.status == "Completed":
        say(f"Completed. The model is {result.folder.model}")
    else:
        say(f"{result.status}: {result.reason.splitlines()[0]}")
        say(f"What the job left is in {result.folder.path}")
    return INTERRUPTED if result.status == "Stopped" else result.exit_code
