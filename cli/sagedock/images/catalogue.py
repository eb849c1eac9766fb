"""The images that docker/matrix.toml describes, and their names."""

import functools
import re
import tomllib
from dataclasses import dataclass
from typing import Any

from sagedock.images.context import context_root, lock_files
from sagedock.images.engine import inspect_image
from sagedock.wording import command
from sagedock_contract.errors import UserError
from sagedock_contract.rows import Row, read_rows

JOBS = ("training", "inference")
PLATFORM = "linux/amd64"
COMMANDS = {"training": "train", "inference": "serve"}
PORT = 8080
CAPABILITY = "com.amazonaws.sagemaker.capabilities."
_IDENTITY = {"framework": "sagedock.framework", "job": "sagedock.role", "tag": "sagedock.row"}


@functools.cache
def read_matrix() -> dict[str, Any]:
    return tomllib.loads((context_root() / "docker/matrix.toml").read_text())


def frameworks() -> list[str]:
    return list(read_matrix()["frameworks"])


def rows(framework: str | None = None) -> list[Row]:
    """A framework's rows, or all. Its current row for CPUs comes first."""
    return [row for row in _all_rows() if framework in (None, row.framework)]


@functools.cache
def _all_rows() -> list[Row]:
    return read_rows(read_matrix())


def devices() -> list[str]:
    """Those that any framework has a row for: cpu, gpu, and any further CUDA variant."""
    return list(dict.fromkeys(row.device for row in rows()))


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
    version: str | None = None
    """An older row's version, or None for the current row."""

    def __post_init__(self) -> None:
        if self.framework not in frameworks():
            raise UserError(
                f"There is no framework {self.framework!r}. Choose from {', '.join(frameworks())}."
            )
        tags = [row.tag for row in rows(self.framework) if self.version or row.is_current]
        if self.tag not in tags:
            raise UserError(
                f"{self.framework} has no {self.tag!r} image. Choose from {', '.join(tags)}."
            )

    @classmethod
    def of(cls, row: Row, job: str) -> "Image":
        return cls(row.framework, job, row.device, None if row.is_current else row.version)

    @classmethod
    def named(cls, name: str) -> "Image | None":
        """The image that `sagedock build` gives this name or version tag to."""
        pattern = rf"sagedock/([\w-]+)-({'|'.join(JOBS)}):(?:(\d+\.\d+)[\w.]*-py\d+-)?([\w.-]+)"
        if not (match := re.fullmatch(pattern, name)):
            return None
        framework, job, version, tag = match.groups()
        return cls._tagged(framework, job, f"{version}-{tag}") or cls._tagged(framework, job, tag)

    @classmethod
    def identify(cls, name: str) -> "Image | None":
        """The sagedock image that this one is, or is built on. If it is absent, go by its name."""
        found = inspect_image(name)
        return cls.labelled(found) if found else cls.named(name)

    @classmethod
    def labelled(cls, inspected: dict[str, Any]) -> "Image | None":
        """The sagedock image that an inspected one's labels name."""
        labels = (inspected.get("Config") or {}).get("Labels") or {}
        return cls._tagged(*(labels.get(key, "") for key in _IDENTITY.values()))

    @classmethod
    def _tagged(cls, framework: str, job: str, tag: str) -> "Image | None":
        return next((cls.of(row, job) for row in rows(framework) if row.tag == tag), None)

    @property
    def repository(self) -> str:
        return f"sagedock/{self.framework}-{self.job}"

    @property
    def tag(self) -> str:
        return f"{self.version}-{self.device}" if self.version else self.device

    @property
    def name(self) -> str:
        return f"{self.repository}:{self.tag}"

    @property
    def build_command(self) -> str:
        device = None if self.device == "cpu" else self.device
        return command("build", self.framework, device=device, framework_version=self.version)

    @property
    def distribution(self) -> str:
        """The package whose version is the framework's."""
        return str(self.row.facts["version-of"])

    def locked_version(self, package: str) -> str:
        """The version of a package, or of its CPU build, in the row's locks."""
        text = "".join(lock.read_text() for lock in reversed(lock_files(self.row)))
        pattern = rf"(?m)^(?:{package}(?:-cpu)?==|[\w-]+/(?:py)?{package}-)(\d[\d.]*)"
        return str(re.findall(pattern, text)[0])

    @property
    def hardware(self) -> str:
        return "gpu" if "cuda" in self.row.facts else "cpu"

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
        return {
            **self.row.facts["environment"],
            "SAGEDOCK_FRAMEWORK": self.framework,
            "SAGEDOCK_DEVICE": self.device,
            "SAGEDOCK_ROW": self.tag,
        }

    @property
    def row(self) -> Row:
        return next(row for row in rows(self.framework) if row.tag == self.tag)
