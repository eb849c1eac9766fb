"""Packs a trained model with the code that serves it.

model.pth, MAR-INF/MANIFEST.json, torchserve_handler.py    what TorchServe starts from
code/inference.py and the modules that it imports          what SageMaker images start from
"""

import inspect
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .scorer import FILE_NAME, Scorer, save

SOURCE = Path(__file__).parent
# The two handlers have other places in the artifact.
NOT_IN_COMMON = shutil.ignore_patterns("__pycache__", "inference.py", "torchserve_handler.py")


def write_artifact(model: Scorer, model_dir: Path) -> None:
    # From here a stop could only lose the model. The archiver inherits this.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        save(model, scratch)
        code = scratch / "extra" / "code"
        shutil.copytree(SOURCE.parent, code / "common", ignore=NOT_IN_COMMON)
        shutil.copy(SOURCE / "inference.py", code)
        shutil.copy(inspect.getfile(type(model)), code / "model.py")
        (scratch / "archive").mkdir()
        subprocess.run(
            [
                "torch-model-archiver",
                "--model-name=classifier",
                "--version=1",
                f"--serialized-file={FILE_NAME}",
                f"--handler={SOURCE / 'torchserve_handler.py'}",
                "--extra-files=extra",
                "--archive-format=no-archive",
                "--export-path=archive",
            ],
            cwd=scratch,
            # It wipes $TMPDIR/<model name>, which another job may be using.
            env={**os.environ, "TMPDIR": name},
            check=True,
        )
        # Entry by entry, since copytree would try to set the mode of a folder we may not own.
        for entry in (scratch / "archive" / "classifier").iterdir():
            if entry.is_dir():
                shutil.copytree(entry, model_dir / entry.name, dirs_exist_ok=True)
            else:
                shutil.copy(entry, model_dir)
