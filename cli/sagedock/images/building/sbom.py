"""A CycloneDX bill of materials, read from a built image and not from its locks."""

import json
import re
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sagedock.images.building.inventory import Package
from sagedock.images.building.labels import PREFIX
from sagedock.images.context import context_root
from sagedock.images.engine import docker, platform_of
from sagedock_contract.errors import UserError
from sagedock_contract.requirement_files import normalized

Component = dict[str, Any]

# Some packages put a licence's whole text where its name belongs.
_LONGEST_LICENCE_NAME = 100


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Name another folder.") from None


def write_sbom(name: str, folder: Path) -> Path:
    """Describe the image called `name` in a file named after it."""
    path = folder / (re.sub(r"[/:]", "-", name) + ".cdx.json")
    text = json.dumps(_describe(name), indent=2) + "\n"
    try:
        path.write_text(text)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Name another folder.") from None
    return path


def _describe(name: str) -> dict[str, Any]:
    [image] = json.loads(docker("image", "inspect", name))
    program = Path(__file__).with_name("inventory.py").read_text()
    options = ("--rm", "--network=none", f"--platform={platform_of(image)}")
    found = json.loads(docker("run", *options, image["Id"], "python", "-I", "-c", program))
    system = found["system"]
    packages = [
        *map(_conda, found["conda"]),
        *map(_pypi, found["pypi"]),
        *(_debian(package, "{name}-{version}".format(**system)) for package in found["deb"]),
    ]
    labels = image["Config"]["Labels"] or {}
    if version := labels.get(f"{PREFIX}version"):
        packages.append(_component("generic", {"name": "sagedock", "version": version}))
    by_address = {package["purl"]: package for package in packages}
    repository, _, tag = name.rpartition(":")
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        # The same image always gives the same file.
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"{name}@{image['Id']}").urn,
        "version": 1,
        "metadata": {
            "timestamp": image["Created"],
            "component": {
                "type": "container",
                "name": repository,
                "version": tag,
                "properties": _properties({"sagedock:image-id": image["Id"], **labels}),
            },
        },
        "components": [
            {"type": "operating-system", **system},
            *(by_address[address] for address in sorted(by_address)),
        ],
    }


def _conda(package: Package) -> Component:
    qualifiers = {"build": package["build"], "channel": "conda-forge", "subdir": package["subdir"]}
    hashes = [{"alg": "SHA-256", "content": package["sha256"]}]
    return _component("conda", package, qualifiers) | {"hashes": hashes}


def _pypi(package: Package) -> Component:
    """Describe a Python package, even one from conda-forge, by the name that scanners know."""
    name = normalized(package["name"])
    component = _component("pypi", package | {"name": name})
    if 0 < len(package["licence"]) <= _LONGEST_LICENCE_NAME:
        component["licenses"] = [{"license": {"name": package["licence"]}}]
    if (context_root() / "docker/patches" / name).is_dir():
        notes = f"Rebuilt by sagedock, with what docker/patches/{name} has for this version."
        component["pedigree"] = {"notes": notes}
    return component


def _debian(package: Package, distribution: str) -> Component:
    # Debian's advisories name the source package.
    source = f"{package['source']}@{package['source_version']}"
    qualifiers = {"arch": package["arch"], "distro": distribution, "upstream": source}
    return _component("deb/debian", package, qualifiers)


def _component(kind: str, package: Package, qualifiers: dict[str, str] | None = None) -> Component:
    name, version = package["name"], package["version"]
    address = f"pkg:{kind}/{quote(name)}@{quote(version, safe=':')}"
    if qualifiers:
        address += "?" + "&".join(f"{key}={quote(v, safe=':')}" for key, v in qualifiers.items())
    return {
        "type": "library",
        "bom-ref": address,
        "name": name,
        "version": version,
        "purl": address,
    }


def _properties(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]
