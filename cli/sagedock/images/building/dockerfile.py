"""Each framework's Dockerfile, from the one template and the matrix."""

import re
import string

from sagedock.images.catalogue import COMMANDS, PORT, Image, read_matrix, rows
from sagedock.images.context import context_root

PYTHON_PATH = "/opt/python/bin"
_STAGES = "/build/stages"
_ADDITION = """\
FROM builder AS addition
ARG ROW
ARG PIP_INDEX_URL
RUN /build/stages/extend-prefix {} "${{ROW}}\""""
_COPY_ADDITION = """
COPY --from=addition /addition /
RUN xargs --no-run-if-empty rm -r </removed && rm /removed"""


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
        **_prefix_steps(framework),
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


def _prefix_steps(framework: str) -> dict[str, str]:
    """How /opt/python is made: from the row's locks, or from its base's and then its own."""
    bases = {row.tag: row.base for row in rows(framework) if row.base}
    if not bases:
        return {
            "fill_prefix": f'RUN {_STAGES}/fill-prefix {framework} "${{ROW}}"',
            "copy_addition": "",
        }
    cases = (
        f"    {tag}) {_STAGES}/fill-prefix {base.framework} {base.tag};; \\\n"
        for tag, base in bases.items()
    )
    return {
        "fill_prefix": f'RUN case "${{ROW}}" in \\\n{"".join(cases)}    esac\n\n'
        + _ADDITION.format(framework),
        "copy_addition": _COPY_ADDITION,
    }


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
