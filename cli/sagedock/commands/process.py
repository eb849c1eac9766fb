from pathlib import Path, PurePosixPath
from typing import Any

import click

from sagedock import terminal
from sagedock.commands import options
from sagedock.commands.main import INTERRUPTED
from sagedock.events import say
from sagedock.platform.processing import ROOT, Data, ProcessingHandle, ProcessingJob

# Where the SDK's ScriptProcessor puts a script.
_CODE = ROOT / "input/code"


@click.command()
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENT...]")
@options.repeated(
    *("-i", "--input", "inputs"),
    metavar="NAME=PATH",
    help=f"Copy a folder, a file or an s3:// prefix to {ROOT}/NAME. Repeatable.",
)
@options.repeated(
    *("-o", "--output", "outputs"),
    metavar="NAME=PATH",
    help=f"Copy {ROOT}/NAME to a folder or an s3:// prefix when the job ends. Repeatable.",
)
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
    **fields: Any,
) -> int:
    """Run SCRIPT as a processing job: with bash if it ends in .sh, and otherwise with Python.

    \b
    Example:
      sagedock process prepare.py --framework tabular -i input=raw/ -o train=data/train -- --seed 1
    """
    if unknown := sorted(set(shard) - set(inputs)):
        raise click.UsageError(f"Cannot shard {unknown[0]!r}: there is no such input.")
    job = ProcessingJob(
        entrypoint=["bash" if script.suffix == ".sh" else "python3", str(_CODE / script.name)],
        inputs=[
            *(Data(_path(name), place, sharded=name in shard) for name, place in inputs.items()),
            Data(str(_CODE), str(script)),
        ],
        outputs=[Data(_path(name), place) for name, place in outputs.items()],
        **fields,
    )
    result = terminal.run_to_end(ProcessingHandle(job))
    say(". ".join(filter(None, (result.status, result.reason, result.message.strip()))))
    return INTERRUPTED if result.status == "Stopped" else result.exit_code


def _path(name: str) -> str:
    """NAME may also be an absolute path."""
    return str(PurePosixPath(ROOT, name))
