"""`sagedock` itself: finds the command, and turns errors into one line."""

import importlib
import os
import signal
import sys
from contextlib import suppress

import click

from sagedock import terminal, wording
from sagedock.events import say
from sagedock.storage import leases
from sagedock_contract.errors import UserError

# A command's module is imported only when it runs, which keeps `sagedock --help` quick.
SECTIONS = {
    "Train": {
        "train": "Run a training job, and keep its artifact and log.",
        "jobs": "List, compare and plot the jobs in a folder.",
        "debug": "Evaluate rules on a job's saved tensors, and write a report.",
        "process": "Run a script as a processing job.",
    },
    "Serve": {
        "serve": "Serve an artifact, or a store of them, until Ctrl-C.",
        "invoke": "Send one request to a running endpoint.",
        "transform": "Run a folder of records through a model, as a batch transform job.",
    },
    "Deploy": {
        "up": "Run SageMaker's API on this machine, for boto3 and the SDKs.",
        "check": "Find what would fail on SageMaker in an artifact, code or an image.",
        "pack": "Write a deployable model.tar.gz from a model and its code.",
        "optimize": "Write an artifact that serves a PyTorch model faster on CPUs.",
        "build": "Build the training and inference images.",
        "push": "Push the images to Amazon ECR, or to another registry.",
    },
    "Tidy up": {
        "clean": "Finish the jobs of commands that died, and remove their leftovers.",
        "cache": "List or clear the cached requirements and downloads.",
    },
}
SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
INTERRUPTED = 130


def _load(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"sagedock.commands.{name}"), name)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in SUMMARIES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUMMARIES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sagedock")
@click.pass_context
def sagedock(context: click.Context) -> None:
    """Build SageMaker images, and run jobs and endpoints on this machine."""
    command = _load(str(context.invoked_subcommand))
    if command.name not in ("clean", "up"):
        _mention_leftovers()
    flags = {each.name: max(each.opts, key=len).lstrip("-") for each in command.params}
    wording.option_formatter.set(lambda name, value: wording.as_flag(flags.get(name, name), value))


def _mention_leftovers() -> None:
    with suppress(OSError), leases.abandoned(wait=False) as found:
        if found:
            left = leases.tally(found)
            say(f"Earlier runs left {left}. To finish and remove them: sagedock clean")


def main() -> int:
    # SIGTERM and SIGHUP need the same clean-up as Ctrl-C.
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_IGN:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, terminal.hang_up)
    with terminal.printing():
        code = _run()
    if terminal.stalled.is_set():
        os._exit(code)  # an orderly exit would wait to flush the stream
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # nobody reads it any more, which must not change the exit code
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return code


def _run() -> int:
    try:
        return int(sagedock.main(prog_name="sagedock", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "sagedock"
        say(f"{error.format_message()} See: {path} --help")
        return error.exit_code
    except (UserError, OSError) as error:
        say(str(error))
        return 1
    except click.Abort:
        return INTERRUPTED
