"""Writes the files, and the parts of files, that follow from the code and docker/matrix.toml.

With --check it writes nothing, names what is out of date, and exits 1 if anything is.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from reference import commands, python_api, settings, table

from sagedock.images.building import dockerfile
from sagedock.images.catalogue import JOBS, Image, frameworks, read_matrix
from sagedock.images.context import context_root, package_folders

ROOT = context_root()


def rows(hardware: str) -> list[Image]:
    found = (
        Image(framework, "inference", device)
        for framework in frameworks()
        for device in read_matrix()["frameworks"][framework]["devices"]
    )
    return [row for row in found if row.hardware == hardware]


def sizes() -> str:
    def line(row: Image) -> list[str]:
        python = "".join(row.locked_version("python").split(".")[:2])
        tag = f"`{row.locked_version(row.distribution)}-py{python}-{row.device}`"
        return [row.section["title"], tag, *(f"{row.row['mebibytes'][job]:,}" for job in JOBS)]

    headings = ["Framework", "Second tag", "Training", "Inference"]
    return table(headings, map(line, rows("cpu") + rows("gpu")))


def contents() -> str:
    def names(*sections: dict[str, dict[str, str]]) -> str:
        listed = (name for s in sections for kind in ("conda", "pypi") for name in s.get(kind, ()))
        return ", ".join(dict.fromkeys(re.split(r"[ \[]", name)[0] for name in listed))

    debian = read_matrix()["debian"]
    lines = [["All", names(read_matrix()["common"])]]
    lines += [[row.section["title"], names(row.row, row.section)] for row in rows("cpu")]
    lines.append(["All, from Debian", ", ".join(debian["inference"])])
    lines.append(["Training images, from Debian", ", ".join(debian["training"])])
    return table(["In", "Packages"], lines)


def cuda() -> str:
    def line(row: Image) -> list[str]:
        versions = (row.locked_version(rf"nvidia-{name}-cu\d+") for name in ("cudnn", "nccl"))
        short = [".".join(version.split(".")[:3]) for version in versions]
        return [f"{row.section['title']} `{row.device}`", row.row["cuda"], *short]

    return table(["Image", "CUDA", "cuDNN", "NCCL"], map(line, rows("gpu")))


def drivers() -> str:
    in_use = {row.row["cuda"].partition(".")[0] for row in rows("gpu")}
    keys = ("min-driver", "inference-ami", "transform-ami")
    lines = (
        [major, *(f"`{facts[key]}`" if key in facts else "none" for key in keys)]
        for major, facts in read_matrix()["cuda"].items()
        if major in in_use
    )
    return table(["CUDA", "Oldest driver", "`InferenceAmiVersion`", "`TransformAmiVersion`"], lines)


def instances() -> str:
    def verdict(row: Image, capability: float) -> str:
        oldest, newest = row.row["capabilities"]
        return "no" if capability < oldest else "yes" if capability < int(newest) + 1 else "warns"

    lines = (
        [gpu["instances"], name, str(gpu["capability"])]
        + [verdict(row, gpu["capability"]) for row in rows("gpu")]
        for name, gpu in read_matrix()["gpus"].items()
    )
    titles = [f"{row.section['title']} `{row.device}`" for row in rows("gpu")]
    return table(["Instance types", "GPU", "Compute capability", *titles], lines)


def builds() -> str:
    return "".join(
        f"    - identifier: {row.framework}_{row.device}\n"
        f"      env: {{privileged-mode: true, "
        f"variables: {{FRAMEWORK: {row.framework}, DEVICE: {row.device}}}}}\n"
        for row in rows("cpu") + rows("gpu")
    )


def with_tables(path: Path) -> str:
    """Each generated part stands between two comments. The first names its function here."""
    writers = (sizes, contents, cuda, drivers, instances, commands, settings, python_api)
    tables = {each.__name__: each for each in writers}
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
    for page in sorted(ROOT.glob("docs/reference/*.md")):
        yield page, with_tables(page)


if __name__ == "__main__":
    stale = [(p, text) for p, text in generated() if not p.exists() or p.read_text() != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Run `make generate` for: {', '.join(str(path) for path, _ in stale)}")
    for path, text in stale:
        path.write_text(text)
