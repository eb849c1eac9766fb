"""Questions about a script's modules. `train` and `serve` do the fetching and installing."""

import importlib.util
import os


def exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # of the package that would hold it
        return False


def has_requirements(path: str) -> bool:
    return os.path.exists(os.path.join(path, "requirements.txt"))
