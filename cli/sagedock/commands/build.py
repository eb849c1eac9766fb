from pathlib import Path
from typing import Any

import click

from sagedock.commands import options
from sagedock.images import catalogue
from sagedock.images.building.images import build_images
from sagedock.images.prefix import ensure_prefix
from sagedock.images.versions import choose_image
from sagedock_contract.errors import UserError


@click.command()
@options.any_frameworks
@click.option(
    "--job",
    type=click.Choice(catalogue.JOBS),
    help="Build only the training or the inference image.",
)
@click.option(
    "--device",
    type=click.Choice(catalogue.devices()),
    default="cpu",
    show_default=True,
    help="Build the images for this device.",
)
@options.framework_version
@click.option("--base-image", metavar="NAME", help="Build on this Debian 12 image.")
@click.option(
    "--with-compiler", is_flag=True, help="Add g++ to the inference image, for torch.compile."
)
@click.option(
    "--sbom",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each image's CycloneDX bill of materials into this folder.",
)
@click.option(
    "--requirements",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Add these Python packages to new images, named by --tag.",
)
@click.option(
    "--apt",
    metavar="PACKAGE",
    multiple=True,
    help="Add this Debian package to new images, named by --tag. Repeatable.",
)
@click.option(
    "--tag",
    metavar="NAME",
    help="The tag of the images with added packages. With --job, it may be a full image name.",
)
@click.option(
    "--dockerfile", is_flag=True, help="Run every step with `docker build`, which is slower."
)
@options.runner
def build(frameworks: tuple[str, ...], runner: str, **settings: Any) -> None:
    """Build the training and inference images of each FRAMEWORK, or of all frameworks.

    With `--runner process`, install the same packages into a local prefix instead.

    \b
    Examples:
      sagedock build pytorch --device gpu
      sagedock build tabular --framework-version 1.7-1
      sagedock build pytorch --requirements src/requirements.txt --apt ffmpeg --tag mine
    """
    for name in ("sbom", "requirements", "apt", "tag") if runner == "process" else ():
        if settings[name]:
            raise UserError(f"--{name} needs an image, and --runner process builds none. Drop one.")
    if settings["tag"] and len(frameworks) != 1:
        raise UserError("Name one framework to bake into, as in: sagedock build pytorch --tag mine")
    if (version := settings["framework_version"]) and len(frameworks) != 1:
        raise UserError(f"Name the one framework whose version is {version}.")
    for framework in frameworks or catalogue.frameworks():
        if runner == "process":
            row = choose_image(framework, "training", settings["device"], version)
            click.echo(ensure_prefix(framework, row.device, row.version).bin.parent)
            continue
        for built in build_images(framework, **settings):
            version = f"on {built.version_name}" if settings["tag"] else built.version_name
            click.echo(f"{built.name}  {version}  {built.mebibytes:,} MiB")
            if built.sbom:
                click.echo(built.sbom)
