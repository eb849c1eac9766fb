"""What packing does for Hugging Face's models alone."""

import re
from pathlib import Path

from sagedock.events import progress, say
from sagedock.platform.artifacts import HUB_MODEL, Artifact, ModelOptions
from sagedock.platform.packaging.programs import run_program
from sagedock.platform.packaging.selection import Files, Selection

_CHECKPOINT = re.compile(r"(checkpoint-\d+)/trainer_state\.json")
_WEIGHTS = re.compile(r"(model\.safetensors|pytorch_model\.bin)(\.index\.json)?")


def download(options: ModelOptions, base: Path) -> Artifact:
    """The files that the inference image would load from the Hub."""
    runner, name = options.make_runner("inference"), options.environment[HUB_MODEL]
    (base / "download").mkdir(parents=True)
    with progress(f"Downloading {name}"):
        module = "sagedock_serving.inspection.hub_copy"
        run_program(runner, module, base, ["download"], "download a model")
    say(f"Deploy the archive without {HUB_MODEL}, and with any other HF_ variables that it needs.")
    return Artifact(str(base / "download"), packed=False)


def without_checkpoints(files: Files, selection: Selection) -> Files:
    """Leave out a Trainer's checkpoints, if the final model is there and no code may read them."""
    is_whole = "config.json" in files and any(map(_WEIGHTS.fullmatch, files))
    if not is_whole or any(name.endswith(".py") for name in files):
        return files
    folders = sorted(found[1] for found in map(_CHECKPOINT.fullmatch, files) if found)
    if folders:
        selection.left_out["the Trainer's checkpoints, which serving does not read"] = folders
    return {name: path for name, path in files.items() if name.partition("/")[0] not in folders}
