"""What an unpacked artifact holds, as both the command and the images read it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from sagedock_contract.scripts import Script, find_script

HANDLER = "inference.py"
MANIFEST = "MAR-INF/MANIFEST.json"
MODEL_FOLDERS = ("code", "MAR-INF")
"""What a loader looks for at the top of an artifact."""
_LARGEST_CONFIG = 1 << 24


@dataclass(frozen=True)
class ArtifactLayout:
    """Where the parts of an artifact are, going by the names at the top of one folder."""

    folder: Path
    program: str
    """The script that was looked for."""
    script: Script | None
    has_manifest: bool
    archives: list[Path]
    """The .mar files that stand for the folder, if it has neither a script nor a manifest."""
    top_folder: Path | None
    """The one folder that holds everything, unless a loader expects it to be there."""

    @property
    def has_handler(self) -> bool:
        return bool(self.script or self.has_manifest or self.archives)

    @property
    def code(self) -> Path:
        """The folder of the script and its requirements.txt. It may not exist."""
        return self.script.folder if self.script else self.folder / "code"

    def inside(self) -> "ArtifactLayout | None":
        """What the top folder holds."""
        return read_layout(self.top_folder, self.program) if self.top_folder else None

    def served(self, *, separate_code: bool) -> "ArtifactLayout":
        """What the PyTorch image loads. It looks inside a top folder, as TorchServe does.

        A model_fn that is deployed separately may expect that folder to be there, unless it is
        the one that torch-model-archiver's tgz format adds.
        """
        inner = self.inside()
        return inner if inner and (inner.has_manifest or not separate_code) else self


def read_layout(folder: Path, program: str | None = None) -> ArtifactLayout:
    """Find the parts of an artifact, opening no file. `program` is SAGEMAKER_PROGRAM, if set."""
    program = program or HANDLER
    # torch-model-archiver puts a single extra file in the root.
    script = find_script(program, [folder / "code", folder])
    has_manifest = os.path.exists(folder / MANIFEST)
    if script or has_manifest:
        return ArtifactLayout(folder, program, script, has_manifest, [], None)
    entries = sorted(entry for entry in folder.glob("[!.]*") if entry.name != "__MACOSX")
    archives = [entry for entry in entries if entry.suffix == ".mar" and not entry.is_dir()]
    is_wrapped = len(entries) == 1 and entries[0].is_dir() and entries[0].name not in MODEL_FOLDERS
    top_folder = entries[0] if is_wrapped else None
    return ArtifactLayout(folder, program, None, False, archives, top_folder)


def holds_transformers_model(folder: Path) -> bool:
    """Whether `save_pretrained` wrote a model there, going by its config.json."""
    try:
        with open(folder / "config.json", "rb") as file:
            config = json.loads(file.read(_LARGEST_CONFIG))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(config, dict) and "model_type" in config and "architectures" in config
