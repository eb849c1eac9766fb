"""The build context: the checkout, or the copy of it that was installed with the command."""

import functools
import re
import shutil
from pathlib import Path

from sagedock.images.certificates import host_certificates
from sagedock_contract.errors import UserError
from sagedock_contract.rows import Row


@functools.cache
def context_root() -> Path:
    here = Path(__file__).resolve()
    for folder in (here.parents[3], *(parent / "share/sagedock" for parent in here.parents)):
        if (folder / "docker/matrix.toml").is_file():
            return folder
    raise UserError("This installation has no build context. Install sagedock again.")


def package_folders() -> list[str]:
    """Those that are on the import path in every image."""
    return (context_root() / "docker/sources.txt").read_text().split()


def code_files(row: Row) -> list[Path]:
    """The files and folders of our own that go into this row's images."""
    names = [*package_folders(), "docker/matrix.toml", "docker/stages/finish-code"]
    bundled = context_root().glob(f"entrypoints/{row.framework}")
    return [*(context_root() / name for name in names), *bundled]


def lock_files(row: Row) -> list[Path]:
    """The locks of all that the row holds. A later one wins."""
    stem = context_root() / "docker" / row.framework / row.tag
    earlier = lock_files(row.base) if row.base else [Path(f"{stem}.conda.txt")]
    return [*earlier, Path(f"{stem}.pypi.txt")]


def recipe_files(row: Row) -> list[Path]:
    """Every file that decides what goes into this Python prefix, and no other."""
    docker, locks = context_root() / "docker", lock_files(row)
    packages = re.findall(r"^([\w-]+)==", locks[-1].read_text(), re.MULTILINE)
    patches = [path for name in packages for path in sorted(docker.glob(f"patches/{name}/*.*"))]
    if row.base:
        return [*recipe_files(row.base), docker / "recipe/extend.py", locks[-1], *patches]
    recipe = ("__init__.py", "conda.py", "install.py", "pypi.py", "tools.txt")
    return [
        *(docker / "recipe" / name for name in recipe),
        docker / "sources.txt",
        *locks,
        *patches,
    ]


def builder_files(row: Row) -> list[Path]:
    """The recipe's files, plus the scripts that run only when an image is built."""
    scripts = ["recipe/strip.py", "stages/fill-prefix"]
    scripts += ["stages/extend-prefix"] if row.base else []
    return [*recipe_files(row), *(context_root() / "docker" / name for name in scripts)]


def stage(paths: list[Path], folder: Path, *, with_certificates: bool = False) -> Path:
    """Copy only these parts of the context, so that no other change costs a build its cache."""
    caches = shutil.ignore_patterns("__pycache__", ".*_cache")
    for path in paths:
        copy = folder / path.relative_to(context_root())
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy, ignore=caches)
        else:
            shutil.copyfile(path, copy)
    if with_certificates and (certificates := host_certificates()):
        shutil.copyfile(certificates, folder / "docker/host-certificates.pem")
    # Modes count in a cache key, and vary with the umask and the way sagedock was installed.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.read_bytes().startswith(b"#!") else 0o644)
    return folder
