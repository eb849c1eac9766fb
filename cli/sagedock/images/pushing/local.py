"""The images on this machine that are to be pushed, and the tags that they go under."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sagedock.images.catalogue import JOBS, rows
from sagedock.images.engine import inspect_image
from sagedock.images.pushing.names import split_host
from sagedock.images.versions import choose_image
from sagedock_contract.errors import UserError

# What Docker leaves out when it lists an image's names.
_DOCKER_HUB = re.compile(r"^(?:(?:index\.)?docker\.io/)?(?:library/(?=[^/]+$))?")


@dataclass(frozen=True)
class LocalImage:
    name: str
    id: str
    repository: str
    """Without a registry's host."""
    tags: Sequence[str]
    """The tag in its name comes last, after the version tag that goes with it."""

    @classmethod
    def find(cls, name: str, fix: str = "Build or pull it first.") -> Self:
        if not (found := inspect_image(name)):
            raise UserError(f"There is no image {name} on this machine. {fix}")
        names = found.get("RepoTags") or []
        full_name = _DOCKER_HUB.sub("", name)
        if ":" not in full_name.rpartition("/")[2]:
            full_name += ":latest"
        if full_name not in names:
            raise UserError(
                f"{name} does not say which repository and tag to push to. "
                f"Name the image first: docker tag {shlex.quote(name)} NAME:TAG"
            )
        repository, _, tag = full_name.rpartition(":")
        device = next((row.device for row in rows() if row.tag == tag), tag)
        version = re.compile(rf"{re.escape(repository)}:(\d.*-py\d+.*-{re.escape(device)})")
        versions = sorted(match[1] for match in map(version.fullmatch, names) if match)
        return cls(full_name, found["Id"], split_host(repository)[1], [*versions, tag])


def our_images(
    frameworks: Sequence[str], job: str | None, device: str, version: str | None
) -> list[LocalImage]:
    roles, chosen = [job] if job else JOBS, dict.fromkeys(frameworks)
    images = [choose_image(each, role, device, version) for each in chosen for role in roles]
    return [LocalImage.find(image.name, f"Build it: {image.build_command}") for image in images]
