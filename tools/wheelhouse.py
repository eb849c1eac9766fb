"""Gathers the wheels with which tools/offline.py runs the GPU checks where there is no network."""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sagedock.images.prefix import ensure_prefix

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.append(str(CHECKOUT / "docker"))

from recipe import pypi  # type: ignore[import-not-found]  # noqa: E402

FOLDER = CHECKOUT / "wheelhouse"
# Up to glibc 2.28, whatever this machine has.
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29)))
WITHOUT_WHEELS = ("inotify-simple",)
PEERS = ("defspec", "mosec", "offapi", "torchserve")


def entries_of(lock: str) -> dict[str, str]:
    text = (CHECKOUT / lock).read_text().strip()
    return {entry.partition("==")[0]: entry for entry in re.split(r"\n(?=\w)", text)}


def gather(entries: dict[str, str], version: str, wheels: Path, scratch: Path) -> None:
    """pip checks each download's hash. Patched packages are rebuilt as they are for the images."""
    python = ensure_prefix("pytorch").bin / "python"
    built = [name for name in entries if (pypi.PATCHES / name).is_dir() or name in WITHOUT_WHEELS]
    lock = scratch / "lock.txt"
    lock.write_text("\n".join(entry for name, entry in entries.items() if name not in built))
    options = ["--no-deps", "--require-hashes", "--only-binary=:all:"]
    options += [f"--python-version={version}", *(f"--platform={each}" for each in PLATFORMS)]
    pypi._pip(python, "download", *options, "-r", lock, "-d", wheels)
    for name in built:
        source = pypi._fetch_source(entries[name], python, scratch / name)
        if name not in WITHOUT_WHEELS:
            pypi._apply_patches(pypi.PATCHES / name, source, python)
        pypi._build_wheel(source, python, wheels)


def requirement(wheel: Path) -> str:
    name, version, *_ = wheel.name.split("-")
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python-version", default="3.12", help="of the machine; default: 3.12")
    parser.add_argument("--no-peers", action="store_true", help="leave out mosec and TorchServe")
    options = parser.parse_args()
    entries = entries_of("tests/locks/wheelhouse.txt")
    entries["chainer"] = entries_of("docker/chainer/gpu.pypi.txt")["chainer"]
    if not options.no_peers:
        peers = entries_of("benchmarks/serving/peers.txt")
        entries |= {name: peers[name] for name in PEERS}
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        try:
            gather(entries, options.python_version, wheels, Path(scratch))
        except subprocess.CalledProcessError:
            sys.exit("The wheels could not be gathered, for the reason above.")
        listed = "".join(map(requirement, sorted(wheels.iterdir())))
        heading = f"# Format 1, for Python {options.python_version}\n"
        (wheels / "requirements.txt").write_text(heading + listed)
        shutil.rmtree(FOLDER, ignore_errors=True)
        shutil.move(wheels, FOLDER)
    size = sum(path.stat().st_size for path in FOLDER.iterdir())
    print(f"{FOLDER} holds {listed.count('==')} wheels, of {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
