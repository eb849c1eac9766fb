"""docker/matrix.toml, as the code in an image finds it."""

import functools
import os
from pathlib import Path
from typing import Any


@functools.cache
def read() -> dict[str, Any]:
    # Most starts need nothing of it.
    import tomllib

    return tomllib.loads((Path(__file__).parents[3] / "docker/matrix.toml").read_text())


def own_framework() -> dict[str, Any]:
    return dict(read()["frameworks"].get(os.environ.get("SAGEDOCK_FRAMEWORK"), {}))
