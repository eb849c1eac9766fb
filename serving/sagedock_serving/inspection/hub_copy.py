"""python -m sagedock_serving.inspection.hub_copy FOLDER: copies HF_MODEL_ID's files, for `pack`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from sagedock_contract.artifacts import MODEL_FOLDERS
from sagedock_contract.errors import UserError
from sagedock_serving.handling import hub

# Harmless in a download, but a server installs or runs these when they are in an artifact.
_RUN = shutil.ignore_patterns(*MODEL_FOLDERS, "*.mar", "requirements.txt")


def copy(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (links := Path(scratch, "model")).mkdir()
        hub.fetch(os.environ["HF_MODEL_ID"].strip(), links)
        ignore = None if hub.trusts_remote_code() else _RUN
        shutil.copytree(
            links, target, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True
        )


if __name__ == "__main__":
    try:
        copy(Path(sys.argv[1]))
    except UserError as error:
        sys.exit(str(error))
