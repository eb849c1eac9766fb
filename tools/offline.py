"""PYTHON tools/offline.py ARGUMENTS: runs that Python with this checkout, needing no network.

The wheels of `make wheels` go into .venv-offline, in front of the interpreter's own packages, which
stay as they are.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
LISTING = CHECKOUT / "wheelhouse/requirements.txt"
ROOT = CHECKOUT / ".venv-offline"
PYTHON = ROOT / "bin/python"


def install(listing: str) -> None:
    heading = "# Format 1, for Python {}.{}".format(*sys.version_info)
    if listing.partition("\n")[0] != heading:
        version = heading.split()[-1]
        sys.exit(f"These wheels are for another Python. Run: make wheels FOR_PYTHON={version}")
    venv.create(ROOT, clear=True, symlinks=True)
    [pip] = LISTING.parent.glob("pip-*.whl")
    options = ["--quiet", "--no-deps", "--no-index", "--find-links", str(LISTING.parent)]
    command = [str(PYTHON), "-I", f"{pip}/pip", "--isolated", "install", *options]
    if subprocess.run([*command, "--require-hashes", "-r", LISTING]).returncode:
        sys.exit("The wheels could not be installed. Gather them again with: make wheels")
    folders = [str(CHECKOUT / "cli"), str(CHECKOUT / "contract")]
    folders += [
        folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))
    ]
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(ROOT)}))
    (packages / "machine.pth").write_text(f"import site; list(map(site.addsitedir, {folders!a}))")


def main() -> None:
    if not LISTING.is_file():
        sys.exit(f"There is no {LISTING}. Run `make wheels` where there is a network.")
    listing, marker = LISTING.read_text(), ROOT / "installed"
    wanted = f"{sys.executable}\n{CHECKOUT}\n{listing}"
    if not marker.is_file() or marker.read_text() != wanted:
        install(listing)
        marker.write_text(wanted)
    # Open MPI's wheel cannot tell where it was installed.
    libraries = filter(None, [str(ROOT / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    mpi = {"OPAL_PREFIX": str(ROOT), "LD_LIBRARY_PATH": os.pathsep.join(libraries)}
    path = {"PATH": f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
    os.execve(PYTHON, [str(PYTHON), *sys.argv[1:]], os.environ | mpi | path)


if __name__ == "__main__":
    main()
