"""python -m sagedock_contract.runtime.wheels CODE TARGET: gathers what `serve` would download."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile, wheels_in
from sagedock_contract.runtime import lending, opencv, origins, requirements, stand_ins, venvs
from sagedock_contract.runtime.installer import Installer, RequirementsError


def gather(code: Path, target: Path, scratch: Path) -> None:
    """Put the missing wheels in `target`, in the versions of the environment that is served."""
    os.environ.setdefault(lending.REFRESH_SETTING, str(sys.maxsize))
    overlay = requirements.install(code)
    if overlay is None:
        return
    listing = RequirementsFile(code / "requirements.txt", code)
    stand_ins.use_the_images(listing, code)
    pins = [pin for layer in overlay.layers for pin in _pins(layer)]
    own = wheels_in(code)
    # Fixed timestamps make the wheels that have to be built reproducible.
    os.environ.setdefault("SOURCE_DATE_EPOCH", "315619200")
    target.mkdir()
    if pins:
        installer = Installer(Path(sys.executable), code, scratch)
        installer.make_wheels([*listing.index_options(), *pins], target)
    for wheel in own:
        (target / wheel.name).unlink(missing_ok=True)
    _check_offline_install(listing, code, target, scratch)


def _pins(layer: Path) -> Iterator[str]:
    """What pip fetched from an index to fill this environment."""
    site_packages = venvs.site_packages(layer)
    for found in metadata.distributions(path=[str(site_packages)]):
        if origin := found.read_text("direct_url.json"):
            if not origins.is_local(json.loads(origin), layer):
                raise UserError(
                    f"{found.name} is required by its address, which pip fetches at every start. "
                    "Put its wheel in the code folder, and require it by name."
                )
        elif found.read_text("INSTALLER") or opencv.was_swapped(found, site_packages):
            yield f"{found.name}=={found.version}"


def _check_offline_install(
    listing: RequirementsFile, code: Path, gathered: Path, scratch: Path
) -> None:
    root = scratch / "offline"
    venvs.create(root, [])
    opencv.declare_headless_as_desktop(venvs.site_packages(root))
    os.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    try:
        installer = Installer(root / "bin/python", code, scratch, [gathered])
        editables = scratch / "editable"
        stand_ins.install(installer, listing, editables, "--dry-run", subject="requirements.txt")
    except RequirementsError as error:
        raise UserError(f"With these wheels and no package index: {error}") from None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        try:
            gather(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
        except UserError as error:
            sys.exit(str(error))
