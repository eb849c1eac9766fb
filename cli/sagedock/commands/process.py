from pathlib import Path, PurePosixPath
from typing import Any

import click

from sagedock import terminal
from sagedock.commands import options
from sagedock.commands.train import job_folder_options, report
from sagedock.containers import ContainerOptions
from sagedock.platform.jobs.creation import name_folder
from sagedock.platform.jobs.description import JobDescription
from sagedock.platform.jobs.handle import JobHandle
from sagedock.platform.jobs.processing import (
    ROOT,
    processing_config,
    processing_input,
    processing_output,
)
from sagedock.storage import s3
from sagedock_contract.errors import UserError

# Where the SDK's ScriptProcessor puts a script.
_CODE = ROOT / "input/code"


@click.command()
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENT...]")
@options.repeated(
    "-i",
    "--input",
    "inputs",
    metavar="NAME=PATH",
    help=f"Copy a folder, a file or an s3:// prefix to {ROOT}/NAME. Repeatable.",
)
@options.repeated(
    "-o",
    "--output",
    "outputs",
    metavar="NAME=PATH",
    help=f"Copy {ROOT}/NAME to a folder or an s3:// prefix when the job ends. Repeatable.",
)
@job_folder_options
@click.option("--hosts", type=int, default=1, metavar="N", help="Run on N containers.")
@click.option(
    "--shard",
    metavar="NAME",
    multiple=True,
    help="Divide this input's files among the hosts. Repeatable.",
)
@options.max_run
@options.container
def process(
    script: Path,
    inputs: dict[str, str],
    outputs: dict[str, str],
    shard: tuple[str, ...],
    arguments: tuple[str, ...],
    name: str | None,
    reuse_name: bool,
    jobs_folder: str,
    hosts: int,
    max_run: float | None,
    **fields: Any,
) -> int:
    """Run SCRIPT as a processing job: with bash if it ends in .sh, and otherwise with Python.

    \b
    Example:
      sagedock process prepare.py --framework tabular -i input=raw/ -o train=data/train -- --seed 1
    """
    if unknown := sorted(set(shard) - set(inputs)):
        raise click.UsageError(f"Cannot shard {unknown[0]!r}: there is no such input.")
    for location in inputs.values():
        if not (s3.is_address(location) or Path(location).expanduser().exists()):
            raise UserError(f"There is nothing at {location}. Check the path.")
    given = (processing_input(_path(k), place, sharded=k in shard) for k, place in inputs.items())
    job = JobDescription(
        kind="processing",
        folder=name_folder(jobs_folder, name),
        options=ContainerOptions(**fields),
        config_files=processing_config(hosts, {}),
        reuse_name=reuse_name,
        hosts=hosts,
        entrypoint="bash" if script.suffix == ".sh" else "python3",
        command=[str(_CODE / script.name), *arguments],
        stop_signal="SIGINT",
        inputs=[*given, processing_input(str(_CODE), str(script))],
        outputs=[processing_output(_path(key), place) for key, place in outputs.items()],
        max_run=max_run,
    )
    return report(terminal.run_to_end(JobHandle(job)))


def _path(name: str) -> str:
    """The folder in the container. NAME may also be an absolute path."""
    return str(PurePosixPath(ROOT, name))
