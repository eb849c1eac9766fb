"""Images as lists of layers, which `docker save` takes apart and `docker load` puts together."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagedock.images.catalogue import PLATFORM
from sagedock.images.engine import docker
from sagedock.wording import option
from sagedock_contract.errors import UserError


@dataclass(frozen=True)
class Layer:
    digest: str
    """Of the tar that holds its files."""
    tar: Path | None = None
    """None where the engine already has it, above the same layers."""

    @classmethod
    def of(cls, tar: Path) -> "Layer":
        with tar.open("rb") as file:
            return cls(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}", tar)


def can_reuse_layers() -> bool:
    """Whether a load may leave out layers that the engine has. With containerd it may not."""
    return "containerd.snapshotter" not in docker("info", "--format={{json .DriverStatus}}")


def layers_of(image: dict[str, Any]) -> list[Layer]:
    return list(map(Layer, image["RootFS"]["Layers"]))


def export_last(image_id: str, folder: Path) -> Layer:
    """The image's top layer, to be put above others."""
    saved, copy = folder / "saved.tar", folder / "last.tar"
    docker("save", f"--output={saved}", image_id)
    with tarfile.open(saved) as archive:
        manifest = archive.extractfile("manifest.json")
        assert manifest, "docker save always writes one"
        layer = archive.extractfile(json.load(manifest)[0]["Layers"][-1])
        assert layer, "its manifest names only its own files"
        with copy.open("wb") as file:
            shutil.copyfileobj(layer, file, 1 << 20)
    saved.unlink()
    return Layer.of(copy)


def load(layers: Sequence[Layer], settings: dict[str, Any], created: str) -> str:
    """Make an image with these settings, such as Env and Cmd, and return its ID."""
    system, architecture = PLATFORM.split("/")
    config = {
        "architecture": architecture,
        "os": system,
        "created": created,
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
        "history": [{"created": created, "created_by": "sagedock build"} for _ in layers],
    }
    names = [f"{number}.tar" for number in range(len(layers))]
    documents = {
        "config.json": json.dumps(config, sort_keys=True).encode(),
        "manifest.json": json.dumps([{"Config": "config.json", "Layers": names}]).encode(),
    }
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["docker", "load", "--quiet"], **pipes) as process:
        with (
            suppress(BrokenPipeError),
            tarfile.open(fileobj=process.stdin, mode="w|", bufsize=1 << 20) as archive,
        ):
            archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
            for name, data in documents.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
            for name, layer in zip(names, layers, strict=True):
                if layer.tar:
                    archive.add(layer.tar, name)
        said = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        raise UserError(
            f"docker load failed: {' '.join(said.split())}. "
            f"Check the engine's disk space, or build with {option('dockerfile', True)}."
        )
    return f"sha256:{hashlib.sha256(documents['config.json']).hexdigest()}"
