import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sagedock import terminal
from sagedock.commands import options
from sagedock.events import say
from sagedock.service.function_files import function_files
from sagedock.service.options import ServiceOptions, default_home
from sagedock.service.service import ServiceHandle

DEFAULT_PORT = 4570
_NOT_RUNNABLE = 127


class _PrintingService(ServiceHandle):
    def _announce(self, status: str) -> None:
        if status == "InService":
            for name, value in self.variables.items():
                line = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
                click.echo(line)
            say(f"The console is at {self.console}")
            say(f"Ready at {self.url} (Ctrl-C stops it). Paste the lines above into another shell")
        super()._announce(status)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"0 picks a free one.  [default: {DEFAULT_PORT}, or 0 with a COMMAND]",
)
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Keep buckets, jobs and endpoints here.  [default: ~/.local/share/sagedock/up]",
)
@click.option(
    "--slots",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run at most N containers of jobs at once.  [default: half the CPUs, and at least 2]",
)
@click.option(
    "--s3-endpoint", metavar="URL", help="Use this S3, with your credentials, and not our own."
)
@click.option(
    "--current-versions",
    is_flag=True,
    help="Run every AWS image on the current version, whatever its tag, to rehearse an upgrade.",
)
@click.option(
    "--function",
    "functions",
    multiple=True,
    metavar="NAME=FILE[:HANDLER]",
    callback=options.pairs,
    help="Run this Python file for the Lambda function of this name or ARN, which exists only on "
    "AWS. Repeatable.  [default HANDLER: lambda_handler]",
)
@options.runner
def up(
    command: tuple[str, ...],
    port: int | None,
    home: Path | None,
    functions: dict[str, str],
    **fields: Any,
) -> int:
    """Run SageMaker's API on this machine, so that code written for AWS runs against it.

    With a COMMAND, run that against the service and exit with its code. With none, print the
    variables to export, and serve until Ctrl-C.

    \b
    sagedock up -- python launch.py
    sagedock up -- jupyter lab
    """
    chosen = ServiceOptions(
        home=(home or default_home()).expanduser().resolve(),
        port=(0 if command else DEFAULT_PORT) if port is None else port,
        functions=function_files(functions),
        **fields,
    )
    if not command:
        terminal.run_to_end(_PrintingService(chosen))
        return 0
    service = ServiceHandle(chosen).start()
    try:
        service.wait_until_ready()
        say(f"Ready at {service.url} with the console at {service.console}")
        return _run(command, {**os.environ, **service.variables})
    finally:
        terminal.end(service)


def _run(command: tuple[str, ...], variables: dict[str, str | None]) -> int:
    try:
        child = subprocess.Popen(command, env={k: v for k, v in variables.items() if v is not None})
    except OSError as error:
        say(f"Cannot run {command[0]}: {error.strerror}.")
        return _NOT_RUNNABLE
    # The terminal gives Ctrl-C to the command too, which may use it to clean up through us.
    handlers = {signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None)}
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            handlers[number] = signal.signal(number, lambda sent, _: child.send_signal(sent))
    try:
        # In slices, since a signal that reaches another thread does not wake this one.
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
