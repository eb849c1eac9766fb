"""Warnings about jobs that will run, though perhaps not as their owner expects."""

from typing import TYPE_CHECKING

from sagedock_contract.config import JobConfig
from sagedock_contract.paths import Layout
from sagedock_contract.runtime import matrix, other_rows
from sagedock_training import log

if TYPE_CHECKING:
    from sagedock_contract.runtime.requirements import Overlay


def about_the_job(layout: Layout, config: JobConfig, framework: str) -> None:
    if lacks := other_rows.describe_lacks():
        log.info(lacks)
    missing = [
        name
        for name, channel in config.channels.items()
        if channel["TrainingInputMode"] != "Pipe" and not (layout.data / name).is_dir()
    ]
    if missing:
        log.warn(f"{layout.data} has no folder for these channels: {', '.join(missing)}.")
    elif not config.channels and any(layout.data.glob("[!.]*")):
        log.warn(
            f"the files in {layout.data} belong to no channel. "
            f"Put them in a folder, such as {layout.data / 'training'}."
        )
    model_dir = config.hyperparameters.get("model_dir")
    if framework == "tensorflow" and model_dir and model_dir.text.startswith("s3://"):
        log.warn(
            "--model_dir is an s3:// address, which TensorFlow in this image cannot write. Pass "
            f"model_dir=False to the estimator, and save to {layout.model} (SM_MODEL_DIR)."
        )


def about_the_overlay(overlay: "Overlay") -> None:
    replaced = overlay.replaced_distributions
    modules = {module for row in matrix.rows() for module in row.modules}
    distributions = {name for name in replaced if name.replace("-", "_") in modules}
    changes = [
        f"{name} {replaced[name]} with {overlay.installed[name]}" for name in sorted(distributions)
    ]
    # One distribution can bring the module of another, as tensorflow does for tensorflow-cpu.
    changes += sorted(
        name
        for name in modules & overlay.replaced_modules
        if name.replace("_", "-") not in replaced
    )
    if changes:
        log.warn(
            f"the requirements replace the image's {', '.join(changes)}. The image's other "
            "packages were not built for that; remove the pin to keep the image's framework."
        )
