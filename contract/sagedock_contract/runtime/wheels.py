"""python -m sagedock_contract.runtime.wheels CODE TARGET: gathers what `serve` would download."""

import json
import os
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile, wheels_in
from sagedock_contract.runtime import opencv, requirements
from sagedock_contract.runtime.installer import Installer, RequirementsError


def gather(code: Path, target: Path, scratch: Path) -> None:
    """The versions are those of the environment that is served, cached or new."""
    overlay = requirements.install(code)
    if overlay is None:
        return
    listing = RequirementsFile(code / "requirements.txt", code)
    pins = [
        f"{name}=={version}"
        for name, version in overlay.installed.items()
        if not _is_in_the_code(name, overlay.site_packages)
    ]
    wanted = scratch / "wanted.txt"
    wanted.write_text("\n".join([*listing.index_options(), *pins]), encoding="utf-8")
    own = wheels_in(code)
    folders = sorted({wheel.parent for wheel in own})
    # So that a wheel which has to be built holds no time of day.
    os.environ.setdefault("SOURCE_DATE_EPOCH", "315619200")
    target.mkdir()
    if pins:
        Installer(Path(sys.executable), code, folders, scratch).make_wheels(wanted, target)
    for wheel in own:
        (target / wheel.name).unlink(missing_ok=True)
    _rehearse_offline(listing, code, [*folders, target], scratch)


def _is_in_the_code(name: str, site_packages: Path) -> bool:
    [found] = metadata.distributions(name=name, path=[str(site_packages)])
    origin = found.read_text("direct_url.json")
    if origin and not json.loads(origin)["url"].startswith("file:"):
        raise UserError(
            f"{name} is required by its address, which pip fetches at every start. "
            "Put its wheel in the code folder, and require it by name."
        )
    return bool(origin)


def _rehearse_offline(
    listing: RequirementsFile, code: Path, folders: list[Path], scratch: Path
) -> None:
    root = scratch / "offline"
    venv.create(root, system_site_packages=True, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    opencv.declare_headless_as_desktop(site_packages)
    os.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    staged = listing.stage(scratch / "staged")
    try:
        installer = Installer(root / "bin/python", code, folders, scratch)
        installer.install("--dry-run", "-r", str(staged), subject="requirements.txt")
    except RequirementsError as error:
        raise UserError(f"With these wheels and no package index: {error}") from None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        try:
            gather(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
        except UserError as error:
            sys.exit(str(error))
