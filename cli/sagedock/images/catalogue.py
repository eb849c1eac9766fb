"""The images that docker/matrix.toml describes, and their names."""

import functools
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock.images.context import context_root
from sagedock.images.engine import inspect_image
from sagedock.wording import command
from sagedock_contract.errors import UserError

JOBS = ("training", "inference")
PLATFORM = "linux/amd64"
COMMANDS = {"training": "train", "inference": "serve"}
PORT = 8080
CAPABILITY = "com.amazonaws.sagemaker.capabilities."
_IDENTITY = {"framework": "sagedock.framework", "job": "sagedock.role", "device": "sagedock.row"}


@functools.cache
def read_matrix() -> dict[str, Any]:
    return tomllib.loads((context_root() / "docker/matrix.toml").read_text())


def frameworks() -> list[str]:
    return list(read_matrix()["frameworks"])


def devices() -> list[str]:
    """The rows that any framework has: cpu, gpu, and any further CUDA variant."""
    sections = read_matrix()["frameworks"].values()
    return list(dict.fromkeys(device for section in sections for device in section["devices"]))


@functools.cache
def model_suffixes(*, doubtful: bool = False) -> tuple[str, ...]:
    """How the names of files that hold a model end. Doubtful ones often hold something else."""
    sections = [read_matrix()["common"], *read_matrix()["frameworks"].values()]
    keys = ["model-files", "marker-files", *(["doubtful-model-files"] if doubtful else [])]
    return tuple(name for section in sections for key in keys for name in section.get(key, ()))


@dataclass(frozen=True)
class Image:
    """One of our images."""

    framework: str
    job: str
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.framework not in frameworks():
            raise UserError(
                f"There is no framework {self.framework!r}. Choose from {', '.join(frameworks())}."
            )
        rows = read_matrix()["frameworks"][self.framework]["devices"]
        if self.device not in rows:
            raise UserError(
                f"{self.framework} has no {self.device!r} image. Choose from {', '.join(rows)}."
            )

    @classmethod
    def named(cls, name: str) -> "Image | None":
        """The image that `sagedock build` gives this name or version tag to."""
        pattern = rf"sagedock/([\w-]+)-({'|'.join(JOBS)}):(?:\d[\w.]*-py\d+-)?([\w.-]+)"
        if match := re.fullmatch(pattern, name):
            with suppress(UserError):
                return cls(*match.groups())
        return None

    @classmethod
    def identify(cls, name: str) -> "Image | None":
        """The sagedock image that this one is, or is built on. If it is absent, go by its name."""
        found = inspect_image(name)
        return cls.labelled(found) if found else cls.named(name)

    @classmethod
    def labelled(cls, inspected: dict[str, Any]) -> "Image | None":
        """The sagedock image that an inspected one's labels name."""
        labels = (inspected.get("Config") or {}).get("Labels") or {}
        try:
            return cls(**{field: labels[key] for field, key in _IDENTITY.items()})
        except (KeyError, UserError):
            return None

    @property
    def repository(self) -> str:
        return f"sagedock/{self.framework}-{self.job}"

    @property
    def name(self) -> str:
        return f"{self.repository}:{self.device}"

    @property
    def build_command(self) -> str:
        return command(
            "build", self.framework, device=None if self.device == "cpu" else self.device
        )

    @property
    def distribution(self) -> str:
        """The package whose version is the framework's."""
        return str(self.row["version_of"])

    def locked_version(self, package: str) -> str:
        """The package's version in either of the row's locks."""
        stem = context_root() / "docker" / self.framework / self.device
        text = "".join(Path(f"{stem}.{kind}.txt").read_text() for kind in ("pypi", "conda"))
        pattern = rf"(?m)^(?:{package}==|[\w-]+/(?:py)?{package}-)(\d[\d.]*)"
        return str(re.findall(pattern, text)[0])

    @property
    def hardware(self) -> str:
        return "gpu" if "cuda" in self.row else "cpu"

    @property
    def labels(self) -> dict[str, str]:
        """The labels that identify the image, however it is built."""
        return {
            **{CAPABILITY + name: "true" for name in ("accept-bind-to-port", "multi-models")},
            **{label: getattr(self, field) for field, label in _IDENTITY.items()},
        }

    @property
    def environment(self) -> dict[str, str]:
        """Every variable that the image sets, except PATH."""
        sections = [read_matrix()["common"], self.section, self.row]
        sections += [read_matrix()["gpu"]] if self.hardware == "gpu" else []
        tables = (section.get("environment", {}) for section in sections)
        found = {name: value for table in tables for name, value in table.items()}
        return found | {"SAGEDOCK_FRAMEWORK": self.framework, "SAGEDOCK_DEVICE": self.device}

    @property
    def section(self) -> dict[str, Any]:
        """What the matrix says of this framework."""
        return dict(read_matrix()["frameworks"][self.framework])

    @property
    def row(self) -> dict[str, Any]:
        """What the matrix says of this framework on this device."""
        return dict(self.section["devices"][self.device])
