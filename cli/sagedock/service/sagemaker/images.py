"""Chooses the image and the GPUs here that stand in for an image URI and an instance type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagedock import events
from sagedock.containers import Runner, runner_named
from sagedock.images.catalogue import Image, rows
from sagedock.images.versions import StandIn, nearest_row, refusal
from sagedock.service.account import Access, Account
from sagedock.service.errors import invalid
from sagedock.service.sagemaker import regions
from sagedock.wording import as_flag
from sagedock_contract import cuda
from sagedock_contract.aws_images import AwsImage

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

    def provide(self, account: Account, *listeners: events.Listener) -> None:
        """Tell the service's user what stands in, and build it if it is ours and is missing.

        `listeners` get the build's steps.
        """
        for notice in self.notices:
            account.say_once(notice)
        if self.asked and (ours := self.sagedock_image) and ours.name == self.image:

            def announce(_: events.Event) -> None:
                account.say_once(f"Building {self.image}, which takes a few minutes, once")

            with events.listening(*listeners, announce):
                runner_named(account.options.runner).provide(ours)

    def options(
        self, account: Account, environment: Mapping[str, str], isolated: bool
    ) -> dict[str, Any]:
        """The fields of `ContainerOptions`."""
        access = Access({}, ()) if isolated else account.container_access()
        # The caller's, or the images and buckets that it passes in would be in another region.
        region = regions.CALLERS.get() or account.options.region
        variables = {**access.variables, "AWS_REGION": region}
        if not isolated:
            variables["AWS_DEFAULT_REGION"] = region
        if self.asked and self.sagedock_image:
            variables |= StandIn(self.sagedock_image, self.asked).environment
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
        for row in rows():
            if match[2] in row.facts["aws-repositories"]:
                return row.framework, AwsImage(match[2], match[3] or "latest")
    return None


def place(
    account: Account, uri: str, role: str, instance_type: str = "", hosts: int = 1
) -> Placement:
    """Choose the image and the GPUs. Raises if there is no such image here, nor one to build."""
    runner = runner_named(account.options.runner)
    wants_gpus = bool(_WITH_GPUS.match(instance_type))
    # Each host needs GPUs of its own.
    gpus = cuda.driver().gpus // hosts * hosts if wants_gpus else 0
    if not (known := aws_image(account, uri)):
        placement = _named(runner, uri)
    elif found := runner.find_image(uri):
        notice = f"{uri} is on this machine, so that image runs and none of sagedock's"
        placement = Placement(uri, found.sagedock_image, known[1], found.labels, notices=[notice])
    else:
        placement = _stand_in(*known, role, bool(gpus), account.options.current_versions)
    if gpus and (not placement.sagedock_image or placement.sagedock_image.hardware == "gpu"):
        placement.gpus = gpus
    elif wants_gpus:
        cause = f"{placement.image} is for CPUs" if gpus else "this machine has too few GPUs"
        placement.notices.append(f"{instance_type} runs on the CPU here, since {cause}")
    return placement


def _stand_in(
    framework: str, asked: AwsImage, role: str, has_gpus: bool, is_upgrade: bool
) -> Placement:
    row = nearest = nearest_row(framework, asked)
    current = {each.device: each for each in rows(framework) if each.is_current}
    if has_gpus and "gpu" in current:
        row = current["gpu"]
    elif is_upgrade:
        row = current["cpu"]
    image = Image.of(row, role)
    notices = [str(StandIn(image, asked))]
    if not (is_upgrade or nearest.is_current or row is nearest):
        notices.append(
            f"An instance with no GPU gets the {nearest.version} row instead. To keep to one "
            f"version, start the service with {as_flag('current_versions')}"
        )
    return Placement(image.name, image, asked, image.labels, notices=notices)


def _named(runner: type[Runner], uri: str) -> Placement:
    registry, _, rest = uri.partition("/")
    names = [uri, rest] if rest and re.search(r"[.:]|^localhost$", registry) else [uri]
    for name in names:
        if found := runner.find_image(name):
            return Placement(name, found.sagedock_image, labels=found.labels)
    if (match := _ECR.fullmatch(uri)) and (reason := refusal(match[2])):
        raise invalid(reason)
    raise invalid(
        f"No image of sagedock's stands in for {uri}, and there is no {' or '.join(names)} here. "
        f"{runner.missing_image_advice}"
    )
