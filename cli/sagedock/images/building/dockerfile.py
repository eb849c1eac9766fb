"""Each framework's Dockerfile, from the one template and the matrix."""

import re
import string

from sagedock.images.catalogue import COMMANDS, PORT, Image, read_matrix, rows
from sagedock.images.context import context_root

PYTHON_PATH = "/opt/python/bin"


class _Template(string.Template):
    delimiter = "@"  # The Dockerfile has its own use for $.


def render(framework: str) -> str:
    inference, training = (Image(framework, job) for job in ("inference", "training"))
    training_steps = [
        instruction("LABEL", dict(training.labels.items() - inference.labels.items())),
        f'CMD ["{COMMANDS["training"]}"]',
    ]
    return _Template((context_root() / "docker/Dockerfile.in").read_text()).substitute(
        framework=framework,
        tags=", ".join(row.tag for row in rows(framework)),
        rows="\n".join(_row(Image.of(row, "inference")) for row in rows(framework)),
        training_settings="\n".join(training_steps),
        **{f"{job}_packages": " ".join(names) for job, names in read_matrix()["debian"].items()},
    )


def split_stages(text: str) -> dict[str, str]:
    """Each stage by its name, with what comes before the first under an empty one."""
    preamble, *stages = re.split(r"(?m)^(?=FROM )", text)
    return {"": preamble} | {stage.partition("\n")[0].split()[-1]: stage for stage in stages}


def instruction(name: str, pairs: dict[str, str]) -> str:
    escaped = {key: re.sub(r'[\\"$]', r"\\\g<0>", value) for key, value in sorted(pairs.items())}
    joined = " \\\n    ".join(f'{key}="{value}"' for key, value in escaped.items())
    return f"{name} {joined}" if pairs else ""


def _row(image: Image) -> str:
    variables = instruction(f"ENV PATH={PYTHON_PATH}:${{PATH}} \\\n   ", image.environment)
    steps = [
        f"FROM system AS for-{image.tag}",
        # hadolint takes a name such as USERNAME for a secret's.
        "# hadolint ignore=DL3064",
        variables,
        instruction("LABEL", image.labels),
        f"EXPOSE {PORT}",
        f'CMD ["{COMMANDS[image.job]}"]',
    ]
    return "\n".join(steps) + "\n"
