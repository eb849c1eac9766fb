"""Runs one of our programs in an image, for what packing needs from there."""

from collections.abc import Sequence
from pathlib import Path

from sagedock.containers import Launch, Runner
from sagedock.containers.logs import relayed
from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command


def run_program(
    runner: Runner, module: str, base: Path, folders: Sequence[str], purpose: str
) -> None:
    """Run the module on these folders of `base`. If it fails, its output is the error."""
    seen = runner.base_as_seen(base)
    launch = Launch([*module_command(module), *(str(seen / name) for name in folders)], base)
    lines: list[bytes] = []
    with relayed(runner.start(launch), on_line=lines.append, echo=False) as instance:
        failed = instance.wait()
    if failed:
        output = b"\n".join(lines).decode(errors="replace").strip()
        # No interpreter, or none that has our module.
        if failed == 127 or module.partition(".")[0] in output.rpartition("\n")[2]:
            raise UserError(f"{runner.image} cannot {purpose}. Use a newly built sagedock image.")
        raise UserError(output or f"The attempt to {purpose} ended with code {failed}. Try again.")
