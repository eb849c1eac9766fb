"""The OCI labels. None depends on the clock, so a build that changes nothing keeps its image."""

import importlib.metadata
import shutil
import subprocess
from pathlib import Path

from sagedock.images.catalogue import Image
from sagedock.images.context import code_files, context_root

PREFIX = "org.opencontainers.image."


def oci_labels(image: Image, base_image: str) -> dict[str, str]:
    hardware = f"CUDA {image.row.facts['cuda']}" if image.hardware == "gpu" else "CPU"
    labels = {
        "title": image.repository,
        "description": f"Amazon SageMaker {image.job} image for {image.framework} on {hardware}",
        "version": importlib.metadata.version("sagedock"),
        "base.name": base_image,
        **last_change(context_root(), [*code_files(image.row), Path("docker")]),
    }
    return {PREFIX + name: value for name, value in labels.items()}


def last_change(root: Path, paths: list[Path]) -> dict[str, str]:
    """The last commit to touch these paths, and its time. Nothing unless `root` is a checkout."""
    if not (root / ".git").exists() or not shutil.which("git"):
        return {}

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments, "--", *map(str, paths)]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout

    found = git("log", "-1", "--no-show-signature", "--format=%H %cI").split()
    if not found:
        return {}
    commit, time = found
    return {
        "revision": commit + ("-dirty" if git("status", "--porcelain") else ""),
        "created": time,
    }
