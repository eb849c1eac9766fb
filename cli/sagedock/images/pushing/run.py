"""Pushes images one by one, and stops at the first failure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from sagedock.events import progress
from sagedock.images import catalogue
from sagedock.images.engine import engine_problem, has_image
from sagedock.images.pushing.client import Client, Login, client_for
from sagedock.images.pushing.local import LocalImage, our_images
from sagedock.images.pushing.names import check_tag
from sagedock.images.pushing.registry import DockerRegistry
from sagedock.wording import option
from sagedock_contract.errors import UserError

# SageMaker's CreateModel refuses OCI manifests and indexes.
ACCEPTED_MEDIA_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


@dataclass(frozen=True)
class Pushed:
    """An image that `push_images` pushed."""

    name: str
    """The image's local name."""
    uris: list[str]
    """The image's URI under each tag. By default the version tag comes first."""
    digest: str
    """The digest of the image's manifest, as sha256:HEX."""

    @property
    def pinned_uri(self) -> str:
        """The image's URI by digest, which later pushes cannot change."""
        return f"{self.uris[0].rpartition(':')[0]}@{self.digest}"


class PushTarget(Protocol):
    login: Login | None

    def prepare(self, repository: str) -> str:
        """Make the repository ready for a push, and return its address."""

    def media_type(self, client: Client, address: str, digest: str) -> str:
        """The type of a manifest, as the registry holds it."""


def push_images(
    *frameworks: str,
    job: str | None = None,
    device: str | None = None,
    framework_version: str | None = None,
    image: str | None = None,
    tags: Sequence[str] = (),
    region: str | None = None,
    registry: str | None = None,
    username: str | None = None,
    password: str | None = None,
    on_pushed: Callable[[Pushed], object] = lambda _: None,
) -> list[Pushed]:
    """Push the built images of `frameworks`, or of all frameworks, to Amazon ECR.

    `image` pushes that local image instead, and `registry` pushes to another registry. The other
    arguments are the options of `sagedock push`. `on_pushed` is called after each image.
    """
    if image is not None and (frameworks or job or device or framework_version):
        raise UserError(
            f"{option('image')} takes no framework, version, {option('job')} or "
            f"{option('device')}. Give one or the other."
        )
    if framework_version and len(frameworks) != 1:
        raise UserError(f"Name the one framework whose version is {framework_version}.")
    if registry is None and (username or password):
        raise UserError(
            f"A user and a password need {option('registry')}. ECR takes AWS credentials."
        )
    if registry is not None and region:
        raise UserError(f"{option('region')} is for ECR. Give that or {option('registry')}.")
    if bool(username) != bool(password):
        raise UserError(
            f"Give both {option('username')} and a password, through {option('password')}."
        )
    tags = [tags] if isinstance(tags, str) else list(dict.fromkeys(tags))
    for tag in tags:
        check_tag(tag)
    login = Login(username, password) if username and password else None
    other = None if registry is None else DockerRegistry(registry, login)

    if problem := engine_problem():
        raise UserError(f"{problem}. Set Docker up: the images to push are in its engine.")
    if image is None:
        chosen = frameworks or catalogue.frameworks()
        images = our_images(chosen, job, device or "cpu", framework_version)
    else:
        images = [LocalImage.find(image)]

    destination = other or _ecr(region)
    results = []
    for local in images:
        results.append(_push(local, tags or local.tags, destination))
        on_pushed(results[-1])
    return results


def _ecr(region: str | None) -> PushTarget:
    from sagedock.images.pushing.ecr import Ecr  # boto3 is slow to import

    return Ecr(region)


def _push(image: LocalImage, tags: Sequence[str], destination: PushTarget) -> Pushed:
    if not has_image(image.id):
        raise UserError(f"{image.name} was rebuilt or removed during the push. Push again.")
    address = destination.prepare(image.repository)
    first, *others = uris = [f"{address}:{tag}" for tag in tags]
    with (
        client_for(address.partition("/")[0], destination.login) as client,
        progress(f"Pushing {image.name} to {address}"),
    ):
        digest = client.push(image.id, first)
        # Before the moving tag, which must never lead to an image that SageMaker refuses.
        media_type = destination.media_type(client, address, digest)
        if media_type != ACCEPTED_MEDIA_TYPE:
            raise UserError(
                f"{first} was pushed as {media_type or 'an OCI image'}, but SageMaker needs "
                f"{ACCEPTED_MEDIA_TYPE}. Build it again with --provenance=false "
                "--output type=docker,oci-mediatypes=false, or with Docker's containerd image "
                "store turned off."
            )
        for uri in others:
            client.push(image.id, uri)
    return Pushed(image.name, uris, digest)
