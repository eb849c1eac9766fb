"""Gathers the wheels that a handler's requirements need, in the inference image."""

import shutil
from pathlib import Path

from sagedock.containers import ContainerOptions, Launch
from sagedock.containers.logs import relayed
from sagedock.events import progress
from sagedock.platform.packaging.selection import Files
from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command

FOLDER = "wheels"


def gather_wheels(code: Files, options: ContainerOptions, base: Path) -> list[Path]:
    """The wheels that the image lacks. `code` is named from the folder of requirements.txt."""
    runner = options.make_runner("inference")
    for name, path in code.items():
        if path.is_file():
            (base / "code" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, base / "code" / name)
    seen = runner.base_as_seen(base)
    program = module_command("sagedock_contract.runtime.wheels")
    launch = Launch([*program, str(seen / "code"), str(seen / FOLDER)], base)
    lines: list[bytes] = []
    with (
        progress(f"Gathering the wheels that {runner.image} lacks"),
        relayed(runner.start(launch), on_line=lines.append, echo=False) as instance,
    ):
        failed = instance.wait()
    if failed:
        output = b"\n".join(lines).decode(errors="replace").strip()
        # No interpreter, or none that has our module.
        if failed == 127 or "sagedock_contract" in output.rpartition("\n")[2]:
            raise UserError(
                f"{runner.image} cannot gather wheels. Use a newly built sagedock image."
            )
        raise UserError(output or f"Gathering wheels ended with code {failed}. Try again.")
    return sorted((base / FOLDER).glob("*.whl"))
