"""What an image declares about itself."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from sagedock.checking.report import Finding
from sagedock.images.catalogue import CAPABILITY, Image
from sagedock.images.engine import docker, platform_of

BIND_TO_PORT, MULTI_MODELS = "accept-bind-to-port", "multi-models"
_NEEDED_FOR = {
    BIND_TO_PORT: "pipelines and multi-container endpoints",
    MULTI_MODELS: "multi-model endpoints",
}


@dataclass(frozen=True)
class ImageConfig:
    name: str
    platform: str
    user: str
    command: list[str]
    labels: Mapping[str, str]
    own_image: Image | None
    """The sagedock image that it is, or is built on."""

    @classmethod
    def inspect(cls, image: str) -> Self:
        [found] = json.loads(docker("image", "inspect", "--", image))
        config = found.get("Config") or {}
        return cls(
            image,
            platform_of(found),
            config.get("User") or "root",
            config.get("Cmd") or [],
            config.get("Labels") or {},
            Image.identify(image),
        )

    @property
    def job(self) -> str:
        """A guess at whether it trains or serves, since nothing in an image has to say."""
        if self.command in (["train"], ["serve"]):
            return "training" if self.command == ["train"] else "inference"
        if self.own_image:
            return self.own_image.job
        return "training" if "train" in self.name.rpartition("/")[2] else "inference"

    def claims(self, capability: str) -> bool:
        return self.labels.get(CAPABILITY + capability) == "true"


def check_platform(image: ImageConfig) -> Finding:
    if image.platform != "linux/amd64":
        return Finding(
            "platform",
            "warn" if image.platform == "linux/arm64" else "fail",
            f"It is for {image.platform}. SageMaker runs linux/amd64, and linux/arm64 only on "
            "Graviton instances. Build with: --platform linux/amd64",
        )
    if image.user.partition(":")[0] not in ("root", "0"):
        detail = f"It runs as {image.user}. SageMaker expects root, which owns /opt/ml. Drop USER."
        return Finding("platform", "warn", detail)
    return Finding("platform", "pass", "linux/amd64, as root.")


def check_labels(image: ImageConfig) -> Iterator[Finding]:
    for capability, use in _NEEDED_FOR.items():
        label = CAPABILITY + capability
        value = image.labels.get(label)
        if value == "true":
            yield Finding("labels", "pass", f"{capability}=true")
        elif value in (None, "false"):
            yield Finding("labels", "warn", f"For {use} it needs: LABEL {label}=true")
        else:
            yield Finding("labels", "fail", f"{label} is {value!r}. Spell it true, or remove it.")
