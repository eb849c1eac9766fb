"""python -m sagedock_serving.inspection FINDINGS {artifact,code}: exits 0 if the model loads.

Requirements are installed here. The handler runs in a child, which may crash or never return.
"""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from sagedock_contract.errors import UserError
from sagedock_contract.paths import Layout
from sagedock_contract.programs import module_command
from sagedock_contract.requirement_files import RequirementsFile, pins
from sagedock_contract.runtime import gpus, limits, origins, requirements
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.inspection.findings import Findings
from sagedock_serving.protocol import Load
from sagedock_serving.settings import Settings, ignored_variables
from sagedock_serving.worker import environment


def main(findings: Findings, kind: str, scratch: Path) -> int:
    try:
        settings = Settings.from_environment()
        gpus.prepare()
    except UserError as error:
        findings.add("settings", "fail", str(error))
        return 1
    if ignored := ignored_variables(settings):
        findings.add("settings", "warn", f"These have no effect here: {', '.join(ignored)}.")
    model, home, threads = Layout.from_environment().model, scratch / "home", limits.cpu_count()
    order = Load("model", str(model), str(scratch), str(home), 0, threads, first=True, tag=0)

    def warn(text: str) -> None:
        findings.add("requirements", "warn", text[0].upper() + text[1:])

    try:
        artifact, overlay = environment.provide(order, settings, warn)
    except requirements.RequirementsError as error:
        findings.add("requirements", "fail", str(error).partition("\n")[0])
        return 1
    except UserError as error:
        findings.add("handler", "fail", str(error))
        return 1
    _report_requirements(findings, artifact, overlay)

    python = overlay.python if overlay else sys.executable
    child = [*module_command(f"{__package__}.handler", str(python)), findings.path, kind]
    code = subprocess.run([*map(str, child), msgspec.json.encode(order)]).returncode
    if findings.has("load"):
        return code
    ending = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"ended with code {code}"
    findings.add(
        "load",
        "fail",
        f"The process {ending} while loading. Look for lack of memory, a crash in compiled "
        "code, or a call to os._exit.",
    )
    return 1


def _report_requirements(
    findings: Findings, artifact: OpenedArtifact, overlay: requirements.Overlay | None
) -> None:
    listed = (artifact.requirements_folder / "requirements.txt").is_file()
    if not listed and (artifact.folder / "requirements.txt").is_file():
        findings.add(
            "requirements", "warn", "requirements.txt is ignored where it is. Move it into code/."
        )
    elif not overlay:
        findings.add("requirements", "pass", "The image has them all." if listed else "None.")
    elif replaced := overlay.replaced_distributions:
        swaps = (f"{name} {old} with {overlay.installed[name]}" for name, old in replaced.items())
        findings.add(
            "requirements",
            "warn",
            f"They replace the image's {', '.join(swaps)} at every start. Drop those pins if "
            "the model can do without them.",
            **_origins(artifact.requirements_folder, overlay),
        )
    else:
        added = (f"{name} {version}" for name, version in sorted(overlay.installed.items()))
        facts = _origins(artifact.requirements_folder, overlay)
        findings.add("requirements", "pass", f"Installed {', '.join(added)}.", **facts)


def _origins(folder: Path, overlay: requirements.Overlay) -> dict[str, list[str]]:
    """What every start fetches, direct requirements first, and which of those are not pinned."""
    listing = RequirementsFile(folder / "requirements.txt", folder)
    asked = pins(listing.remote_lines())
    fetched = sorted(origins.fetched(overlay.layers, listing, folder), key=lambda n: n not in asked)
    return {"fetched": fetched, "unpinned": [name for name in fetched if asked.get(name) is False]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sagedock-check-") as folder:
        status = main(Findings(Path(sys.argv[1])), sys.argv[2], Path(folder))
    sys.exit(status)
