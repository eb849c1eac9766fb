"""Notes which of a job's files `torch.load` unpickles, and saves that for each rank."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import torch

VALUE = Fraction(1, 3)  # which weights alone cannot hold


def loaded(source, **options):
    try:
        return str(torch.load(source, **options))
    except pickle.UnpicklingError as error:
        return "refused" if "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in str(error) else "torch refused"


def with_variable(value, source):
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = value
    try:
        return loaded(source)
    finally:
        del os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"]


def saved(value, target, **options):
    torch.save(value, target, **options)
    return target


def linked(target, link):
    Path(link).symlink_to(target)
    return link


def through_file(value, path):
    with open(path, "wb") as file:
        torch.save(value, file)
    return path


def through_buffer(value):
    buffer = io.BytesIO(b"header")
    buffer.seek(6)
    saved(value, buffer).seek(6)
    return buffer


def in_a_child(*paths):
    program = [sys.executable, __file__, *paths]
    return json.loads(subprocess.check_output(program))


if sys.argv[1:]:
    print(json.dumps(list(map(loaded, sys.argv[1:]))))
    sys.exit()

rank, temporary = os.environ["RANK"], tempfile.mkdtemp()
channel, model = Path(os.environ["SM_CHANNEL_DATA"]), Path(os.environ["SM_MODEL_DIR"])
foreign, checkpoints = channel / "foreign", model.with_name("checkpoints")
with open("brought", "rb") as own_file, foreign.open("rb") as foreign_file:
    results = {
        "own": {
            "code": loaded("brought"),
            "open file": loaded(own_file, map_location="cpu"),
            "link within the code": loaded(linked("brought", f"alias-{rank}")),
            "earlier checkpoint": loaded(checkpoints / "earlier"),
            "saved": loaded(saved(VALUE, f"{temporary}/a")),
            "saved and copied": loaded(shutil.copy(f"{temporary}/a", model / rank)),
        },
        "own forms": [
            loaded(through_file(VALUE + 1, f"{temporary}/b")),
            loaded(through_buffer(VALUE + 2)),
            loaded(saved(VALUE + 3, f"{temporary}/c", _use_new_zipfile_serialization=False)),
        ],
        "foreign": {
            "channel": loaded(foreign),
            "open file": loaded(foreign_file),
            "buffer": loaded(io.BytesIO(foreign.read_bytes())),
            "old format": loaded(channel / "old"),
            "link that came with the code": loaded("pointer"),
            "link among the checkpoints": loaded(linked(foreign, checkpoints / f"link-{rank}")),
            "download": loaded(shutil.copy(foreign, temporary)),
            "download into the code": loaded(shutil.copy2(foreign, f"copy-{rank}")),
            "written over a saved file": loaded(shutil.copy(foreign, f"{temporary}/b")),
        },
        "weights": loaded(channel / "weights"),
        "asked": [loaded(foreign, weights_only=False), loaded("brought", weights_only=True)],
        "variable": [with_variable("1", foreign), with_variable("0", "brought")],
        "child": in_a_child(f"{temporary}/a", "brought", foreign) if rank == "0" else None,
    }
Path(os.environ["SM_OUTPUT_DATA_DIR"], f"{rank}.json").write_text(json.dumps(results))
