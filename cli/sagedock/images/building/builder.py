"""Runs `docker build`, with BuildKit or the classic builder."""

import functools
import os
from pathlib import Path

from sagedock.images import context
from sagedock.images.building import dockerfile
from sagedock.images.building.log import MIRROR_SETTINGS, BuildLog
from sagedock.images.catalogue import PLATFORM, Image
from sagedock.images.engine import run_docker

# SageMaker rejects OCI manifests, and the OCI index that an attestation would bring.
_BUILDKIT_OPTIONS = ["--output=type=docker,oci-mediatypes=false", "--provenance=false"]


def docker_build(
    text: str, folder: Path, arguments: dict[str, str], log: BuildLog, *options: str
) -> str:
    """Build a Dockerfile's text in a staged context, and return the image's ID."""
    (folder / "Dockerfile").write_text(text)
    (folder / ".dockerignore").write_text("Dockerfile\n.dockerignore\n")
    id_file = folder.with_name(f"{folder.name}.id")
    command = ["docker", "build", f"--platform={PLATFORM}", f"--iidfile={id_file}", *options]
    command += [f"--build-arg={key}" for key in arguments]
    command += _BUILDKIT_OPTIONS if _has_buildkit() else ["--force-rm"]
    # Values go by environment, because a mirror's address may hold a password.
    log.run([*command, folder], environment=arguments)
    return id_file.read_text().strip()


def build_from_dockerfile(
    image: Image, arguments: dict[str, str], labels: dict[str, str], folder: Path, log: BuildLog
) -> None:
    framework = image.framework
    files = [*context.code_files(image.row), *context.builder_files(image.row)]
    files.append(context.context_root() / "docker/stages/apt-install")
    stages = dockerfile.split_stages(dockerfile.render(framework))
    # Last, where they cost no layer its cache. With --label the classic builder takes a step each.
    stages[image.job] += dockerfile.instruction("LABEL", labels) + "\n"
    mirrors = {key: os.environ[key] for key in MIRROR_SETTINGS if os.environ.get(key)}
    docker_build(
        "".join(stages.values()),
        context.stage(files, folder, with_certificates=True),
        arguments | mirrors | {"ROW": image.tag},
        log,
        f"--tag={image.name}",
        f"--target={image.job}",
    )


@functools.cache
def _has_buildkit() -> bool:
    return run_docker("buildx", "version").returncode == 0
