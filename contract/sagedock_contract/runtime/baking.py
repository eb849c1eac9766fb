"""python -m sagedock_contract.runtime.baking ROOT FILE: installs requirements into the image.

ROOT holds copies of the host's files, each below its whole path. FILE is the host's path.
"""

import sys
import sysconfig
import tempfile
from pathlib import Path

from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import RequirementsFile
from sagedock_contract.runtime import opencv, stand_ins
from sagedock_contract.runtime.installer import Installer
from sagedock_contract.runtime.requirements import BAKED, baked_record


def bake(root: Path, listing: Path, scratch: Path) -> None:
    folder, site_packages = listing.parent, Path(sysconfig.get_path("purelib"))
    requirements = RequirementsFile(listing, folder, root)
    record = baked_record(requirements)
    own = stand_ins.use_the_images(requirements, folder)
    installer = Installer(Path(sys.executable), folder, scratch)
    opencv.declare_headless_as_desktop(site_packages)
    # An editable project would point at a folder that the image will not have.
    later = stand_ins.install(installer, requirements, None, subject=listing.name)
    for warning in filter(None, (own, later)):
        print(f"==> Warning: {warning}")  # the command shows only lines with this mark
    opencv.swap_desktop_builds(site_packages, installer, [*requirements.index_options()])
    # These hold the address of a direct requirement, with any token in it.
    for origin in site_packages.glob("*.dist-info/direct_url.json"):
        origin.unlink()
    BAKED.write_text(record)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        try:
            bake(Path(sys.argv[1]), Path(sys.argv[1] + sys.argv[2]), Path(temporary))
        except UserError as error:
            # The cause comes last, where the command looks for it.
            cause, _, details = str(error).partition("\n")
            sys.exit(f"{details}\n{cause}")
