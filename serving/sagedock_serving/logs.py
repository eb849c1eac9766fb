"""One log format for the front and the workers."""

import logging

log = logging.getLogger("sagedock")


def configure(level: int) -> None:
    """Set up the root logger, as handlers written for TorchServe expect to find it."""
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
