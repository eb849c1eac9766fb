"""Writes the files, and the parts of files, that follow from the code and docker/matrix.toml.

With --check it writes nothing, names what is out of date, and exits 1 if anything is.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from reference import commands, python_api, settings, table

from sagedock.images import catalogue
from sagedock.images.building import dockerfile
from sagedock.images.catalogue import JOBS, Image, frameworks, read_matrix
from sagedock.images.context import context_root, package_folders
from sagedock.platform.endpoints.routes import RUNTIME_API
from sagedock.service import identity, other_services, service
from sagedock.service.protocol.shapes import model_of
from sagedock.service.s3 import api as s3_api
from sagedock_contract.rows import package_of

ROOT = context_root()


def rows(hardware: str) -> list[Image]:
    found = (Image.of(row, "inference") for row in catalogue.rows())
    return [row for row in found if row.hardware == hardware]


def cuda_rows() -> list[Image]:
    """The rows for GPUs, but not those that have another's CUDA."""
    return [image for image in rows("gpu") if not image.row.base]


def sizes() -> str:
    def line(row: Image) -> list[str]:
        python = "".join(row.locked_version("python").split(".")[:2])
        tag = f"`{row.locked_version(row.distribution)}-py{python}-{row.device}`"
        facts = row.row.facts
        return [facts["title"], f"`{row.tag}`", tag, *(f"{facts['mebibytes'][j]:,}" for j in JOBS)]

    headings = ["Framework", "Tag", "Second tag", "Training", "Inference"]
    return table(headings, map(line, rows("cpu") + rows("gpu")))


def versions() -> str:
    def line(image: Image) -> list[str]:
        facts = image.row.facts
        libraries = [*image.row.libraries, "numpy", "pandas"]
        served = (f"{name} up to {tags[-1]}" for name, tags in image.row.serves.items())
        return [
            f"{facts['title']} `{image.tag}`",
            "; ".join(served) or "the rest",
            image.row.python,
            ", ".join(f"{name} {image.locked_version(name)}" for name in libraries),
            ", ".join(image.row.lacks),
        ]

    return table(["Row", "AWS's tags", "Python", "Libraries", "Lacks"], map(line, rows("cpu")))


def contents() -> str:
    def names(section: Mapping[str, Any]) -> list[str]:
        return [package_of(line) for kind in ("conda", "pypi") for line in section[kind]]

    debian, common = read_matrix()["debian"], names(read_matrix()["common"])
    lines = [["All", ", ".join(common)]]
    for row in (image.row for image in rows("cpu") if not image.version):
        below = names(row.base.facts) if row.base else common
        own = [name for name in names(row.facts) if name not in below]
        first = [f"all of {row.base.facts['title']}'s"] if row.base else []
        lines.append([row.facts["title"], ", ".join([*first, *own])])
    lines.append(["All, from Debian", ", ".join(debian["inference"])])
    lines.append(["Training images, from Debian", ", ".join(debian["training"])])
    return table(["In", "Packages"], lines)


def cuda() -> str:
    def line(row: Image) -> list[str]:
        versions = (row.locked_version(rf"nvidia-{name}-cu\d+") for name in ("cudnn", "nccl"))
        short = [".".join(version.split(".")[:3]) for version in versions]
        return [f"{row.row.facts['title']} `{row.device}`", row.row.facts["cuda"], *short]

    return table(["Image", "CUDA", "cuDNN", "NCCL"], map(line, cuda_rows()))


def drivers() -> str:
    in_use = {row.row.facts["cuda"].partition(".")[0] for row in cuda_rows()}
    keys = ("min-driver", "inference-ami", "transform-ami")
    lines = (
        [major, *(f"`{facts[key]}`" if key in facts else "none" for key in keys)]
        for major, facts in read_matrix()["cuda"].items()
        if major in in_use
    )
    return table(["CUDA", "Oldest driver", "`InferenceAmiVersion`", "`TransformAmiVersion`"], lines)


def instances() -> str:
    def verdict(row: Image, capability: float) -> str:
        oldest, newest = row.row.facts["capabilities"]
        return "no" if capability < oldest else "yes" if capability < int(newest) + 1 else "warns"

    lines = (
        [gpu["instances"], name, str(gpu["capability"])]
        + [verdict(row, gpu["capability"]) for row in cuda_rows()]
        for name, gpu in read_matrix()["gpus"].items()
    )
    titles = [f"{row.row.facts['title']} `{row.device}`" for row in cuda_rows()]
    return table(["Instance types", "GPU", "Compute capability", *titles], lines)


def operations() -> str:
    def title(name: str) -> str:
        return str(model_of(name).service_id)

    runtime = model_of("sagemaker-runtime")
    invocations = [
        name
        for name in runtime.operation_names
        if runtime.operation_model(name).http["requestUri"].rpartition("/")[2] in RUNTIME_API
    ]
    ours = {**service.OPERATIONS, "sagemaker-runtime": invocations, "s3": s3_api.OPERATIONS}
    lines = [[title(name), ", ".join(sorted(ours[name]))] for name in sorted(ours, key=title)]
    whole = sorted(other_services.SERVICES.keys() - {"monitoring"})
    lines += [
        ["STS and IAM", ", ".join(identity.OPERATIONS)],
        ["CloudWatch, with moto", ", ".join(other_services.ALARMS)],
        [", ".join(map(title, whole)), "Those that moto has"],
    ]
    return table(["Service", "Operations"], lines)


def builds() -> str:
    def entry(row: Image) -> str:
        version = f', FRAMEWORK_VERSION: "{row.version}"' if row.version else ""
        return (
            f"    - identifier: {row.framework}_{re.sub('[.-]', '_', row.tag)}\n"
            f"      env: {{privileged-mode: true, "
            f"variables: {{FRAMEWORK: {row.framework}, DEVICE: {row.device}{version}}}}}\n"
        )

    return "".join(map(entry, rows("cpu") + rows("gpu")))


def with_tables(path: Path) -> str:
    """Each generated part stands between two comments. The first names its function here."""
    of_images = (sizes, versions, contents, cuda, drivers, instances)
    tables = {f.__name__: f for f in (*of_images, commands, settings, python_api, operations)}
    pattern = r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}\n{tables[m[2]]()}\n\n{m[3]}", path.read_text())


def generated() -> Iterator[tuple[Path, str]]:
    for framework in frameworks():
        yield ROOT / "docker" / framework / "Dockerfile", dockerfile.render(framework)
    kept = sorted([*package_folders(), "docker", "entrypoints"])
    lines = ["# Made by `make generate`.", "*", *(f"!{name}" for name in kept), "**/__pycache__"]
    yield ROOT / ".dockerignore", "\n".join(lines) + "\n"
    spec = ROOT / "buildspec.yml"
    yield (
        spec,
        re.sub(r"(?s)(  build-list:\n).*?\n\n", rf"\1{builds()}\n", spec.read_text(), count=1),
    )
    for page in sorted(ROOT.glob("docs/**/*.md")):
        yield page, with_tables(page)


if __name__ == "__main__":
    stale = [(p, text) for p, text in generated() if not p.exists() or p.read_text() != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Run `make generate` for: {', '.join(str(path) for path, _ in stale)}")
    for path, text in stale:
        path.write_text(text)
