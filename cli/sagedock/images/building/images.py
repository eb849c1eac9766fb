"""Builds our images and tags them with the versions that they turn out to hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sagedock.events import progress
from sagedock.images.building import layers
from sagedock.images.building.assembly import Assembly
from sagedock.images.building.baking import Extras, bake
from sagedock.images.building.base_image import ensure_base_image
from sagedock.images.building.builder import build_from_dockerfile
from sagedock.images.building.labels import oci_labels
from sagedock.images.building.log import BuildLog
from sagedock.images.building.sbom import prepare_folder, write_sbom
from sagedock.images.catalogue import JOBS, PLATFORM, Image
from sagedock.images.engine import docker, has_image, inspect_image, platform_of, require_engine
from sagedock.images.versions import choose_image
from sagedock.storage.cache import cache_folder, locked
from sagedock.storage.leases import temporary_folder
from sagedock.wording import option
from sagedock_contract.errors import UserError

_PRINT_VERSIONS = """
import importlib.metadata, packaging.version, sys
version = packaging.version.Version(importlib.metadata.version(sys.argv[1]))
print(version.base_version, "py%d%d" % sys.version_info[:2])
"""


@dataclass(frozen=True)
class Built:
    """An image that `build_images` built."""

    name: str
    """The image's name and tag."""
    version_name: str
    """The name, tagged with its versions, of the sagedock image that it is or is built on."""
    mebibytes: int
    """The image's size."""
    sbom: Path | None = None
    """The path of its bill of materials, if one was written."""


def build_images(
    framework: str,
    *,
    job: str | None = None,
    device: str = "cpu",
    framework_version: str | None = None,
    base_image: str | None = None,
    with_compiler: bool = False,
    sbom: Path | str | None = None,
    dockerfile: bool = False,
    requirements: Path | str | None = None,
    apt: Sequence[str] = (),
    tag: str | None = None,
) -> list[Built]:
    """Build a framework's training and inference images, or only the one for `job`.

    The arguments are the options of `sagedock build`. `sbom` names a folder for the bills of
    materials. With `tag`, the packages in `requirements` and `apt` are added to new images with
    that tag, and those are returned. Each result has `name`, `version_name`, `mebibytes` and
    `sbom`.
    """
    roles = [job] if job else JOBS
    images = [choose_image(framework, each, device, framework_version) for each in roles]
    if bool(tag) != bool(requirements or apt):
        raise UserError(
            f"Baking takes {option('tag')} together with {option('requirements')}, "
            f"{option('apt')} or both."
        )
    packages = [apt] if isinstance(apt, str) else apt
    extras = Extras(tag, Path(requirements) if requirements else None, packages) if tag else None
    names = [extras.name_for(image, alone=bool(job)) if extras else image.name for image in images]
    require_engine()
    if sbom:
        prepare_folder(Path(sbom))
    base_image = base_image or ensure_base_image()
    built = []
    for image, name in zip(images, names, strict=True):
        log = BuildLog(f"{framework}-{image.job}-{image.tag}")
        # Not in /tmp, which is often too small for a GPU image's layer.
        with temporary_folder(cache_folder()) as folder:
            with progress(f"Building {image.name}"):
                _build(image, base_image, with_compiler, dockerfile, folder, log)
            version_name = f"{image.repository}:{_version_tag(image)}"
            docker("tag", image.name, version_name)
            if extras:
                with progress(f"Baking {name}"):
                    bake(image, extras, name, folder, log)
        size = int(docker("image", "inspect", "--format={{.Size}}", name))
        bill = write_sbom(name, Path(sbom)) if sbom else None
        built.append(Built(name, version_name, size // 2**20, bill))
    return built


def ensure_image(image: Image) -> None:
    """Build the image unless it is here. Of those who need a row at once, one builds."""
    if has_image(image.name):
        return
    # Built at the same time, a row and its base would each make the layer that they should share.
    row = image.row.base or image.row
    waiting = f"Waiting for another build of {row.framework}'s {row.tag} row"
    with locked(f"build-{row.framework}-{row.tag}", waiting):
        if not has_image(image.name):
            build_images(
                image.framework, job=image.job, device=image.device, framework_version=image.version
            )


def _build(
    image: Image, base: str, with_compiler: bool, dockerfile: bool, folder: Path, log: BuildLog
) -> None:
    arguments = {"BASE_IMAGE": base}
    if with_compiler and image.job == "inference":
        arguments["COMPILER"] = "g++"
    labels = oci_labels(image, base)
    if dockerfile or not layers.can_reuse_layers():
        build_from_dockerfile(image, arguments, labels, folder / "context", log)
        return
    if not (found := inspect_image(base)) or platform_of(found) != PLATFORM:
        log.run(["docker", "pull", f"--platform={PLATFORM}", "--", base])
    Assembly(image, arguments, labels, folder, log).run()


def _version_tag(image: Image) -> str:
    probe = ["python", "-c", _PRINT_VERSIONS, image.distribution]
    options = ["--rm", "--network=none", f"--platform={PLATFORM}"]
    return "-".join([*docker("run", *options, image.name, *probe).split(), image.device])
