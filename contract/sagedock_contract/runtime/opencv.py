"""Meets a requirement on OpenCV's desktop builds with headless ones.

The desktop builds link to libGL, which no image has, so they install and then fail to import.
"""

from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from sagedock_contract.runtime.installer import Installer, RequirementsError

_DESKTOP_BUILDS = ("opencv-python", "opencv-contrib-python")


def declare_headless_as_desktop(site_packages: Path) -> None:
    """Let the image's build satisfy `opencv-python`, also where another package asks for it."""
    with suppress(metadata.PackageNotFoundError):
        _declare(site_packages, "opencv-python", metadata.version("opencv-python-headless"))


def swap_desktop_builds(
    site_packages: Path, installer: Installer, index_options: Sequence[str] = ()
) -> None:
    """Replace a desktop build that a pin brought in by the headless build of that version."""
    for name in _DESKTOP_BUILDS:
        for build in list(metadata.distributions(name=name, path=[str(site_packages)])):
            if not any(file.parts[0] == "cv2" for file in build.files or ()):
                continue
            version = build.version  # read from a file that is about to go
            headless = f"{name}-headless=={version}"
            installer.uninstall(name)
            try:
                installer.install_alone([*index_options, headless])
            except RequirementsError as error:
                raise RequirementsError(
                    f"Cannot install {name}: it needs a display library that the image lacks, and "
                    f"{headless} could not be installed in its place. Require {name}-headless."
                ) from error
            _declare(site_packages, name, version)


def was_swapped(declared: metadata.Distribution, site_packages: Path) -> bool:
    """Whether pip had to fetch this desktop build, though a headless one is now in its place."""
    builds = metadata.distributions(name=f"{declared.name}-headless", path=[str(site_packages)])
    return any(build.version == declared.version for build in builds)


def _declare(site_packages: Path, name: str, version: str) -> None:
    record = site_packages / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (record / "RECORD").write_text(f"{record.name}/METADATA,,\n{record.name}/RECORD,,\n")
