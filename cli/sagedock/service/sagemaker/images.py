"""Chooses the image and the GPUs here that stand in for an image URI and an instance type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagedock.containers import Runner, runner_named
from sagedock.images.catalogue import Image, frameworks, read_matrix
from sagedock.service.account import Access, Account
from sagedock.service.errors import invalid
from sagedock_contract import cuda
from sagedock_contract.aws_images import VARIABLE, AwsImage

_ECR = re.compile(r"(\d{12})\.dkr\.ecr[.-][^/]+/([^:@]+)(?::([^@]+))?(@.+)?")
_WITH_GPUS = re.compile(r"ml\.[gp]r?\d")


@dataclass
class Placement:
    """The image and the GPUs that a job or a model gets here."""

    image: str
    sagedock_image: Image | None
    """The row of the catalogue that it is, or is built on."""
    asked: AwsImage | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    gpus: int | None = None
    notices: list[str] = field(default_factory=list)

    def options(
        self, account: Account, environment: Mapping[str, str], isolated: bool
    ) -> dict[str, Any]:
        """The fields of `ContainerOptions`."""
        access = Access({}, ()) if isolated else account.container_access()
        variables = {"AWS_REGION": account.options.region, **access.variables}
        variables |= {VARIABLE: str(self.asked)} if self.asked else {}
        return {
            "image": self.image,
            "runner": account.options.runner,
            "gpus": self.gpus,
            "environment": variables | dict(environment),
            "volumes": access.volumes,
            "network": "none" if isolated else None,
        }


def aws_image(account: Account, uri: str) -> tuple[str, AwsImage] | None:
    """The framework that stands in for it. AWS's accounts vary, so the repository decides."""
    if (match := _ECR.fullmatch(uri)) and match[1] != account.id:
        for framework in frameworks():
            if match[2] in read_matrix()["frameworks"][framework].get("aws-repositories", ()):
                return framework, AwsImage(match[2], match[3] or "latest")
    return None


def place(
    account: Account, uri: str, role: str, instance_type: str = "", hosts: int = 1
) -> Placement:
    """Choose the image and the GPUs. Raises if there is no such image here."""
    runner = runner_named(account.options.runner)
    wants_gpus = bool(_WITH_GPUS.match(instance_type))
    # Each host needs GPUs of its own.
    gpus = cuda.driver().gpus // hosts * hosts if wants_gpus else 0
    if standing_in := aws_image(account, uri):
        placement = _stand_in(runner, *standing_in, role, bool(gpus))
    else:
        placement = _named(runner, uri)
    if gpus and (not placement.sagedock_image or placement.sagedock_image.hardware == "gpu"):
        placement.gpus = gpus
    elif wants_gpus:
        cause = f"{placement.image} is for CPUs" if gpus else "this machine has too few GPUs"
        placement.notices.append(f"{instance_type} runs on the CPU here, since {cause}")
    return placement


def _stand_in(
    runner: type[Runner], framework: str, asked: AwsImage, role: str, has_gpus: bool
) -> Placement:
    rows = read_matrix()["frameworks"][framework]["devices"]
    for device in ("gpu", "cpu") if has_gpus and "gpu" in rows else ("cpu",):
        image = Image(framework, role, device)
        if runner.find_image(image.name):
            library = "scikit-learn" if "scikit-learn" in asked.repository else image.distribution
            version = image.locked_version(library)
            notice = f"{image.name} ({library} {version}) stands in for {asked}"
            return Placement(image.name, image, asked, image.labels, notices=[notice])
    raise invalid(f"{asked} needs {image.name}, which is not built. Run: {image.build_command}")


def _named(runner: type[Runner], uri: str) -> Placement:
    registry, _, rest = uri.partition("/")
    names = [uri, rest] if rest and re.search(r"[.:]|^localhost$", registry) else [uri]
    for name in names:
        if found := runner.find_image(name):
            return Placement(name, found.sagedock_image, labels=found.labels)
    raise invalid(
        f"No image of sagedock's stands in for {uri}, and there is no {' or '.join(names)} here. "
        f"{runner.missing_image_advice}"
    )
