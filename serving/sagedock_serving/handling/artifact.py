"""Opens a model for loading: unpacks it, reads its manifest, and fetches any separate code."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sagedock_contract import archives
from sagedock_contract.artifacts import HANDLER, MANIFEST, ArtifactLayout, read_layout
from sagedock_contract.code import fetch_code
from sagedock_contract.errors import UserError
from sagedock_contract.folders import fill_once
from sagedock_contract.paths import Layout
from sagedock_contract.scripts import Script, find_script
from sagedock_serving.handling import hub
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

_MAX_MANIFEST_BYTES = 1 << 20
_MAX_NAME_BYTES = 255
_MANIFEST_NAMES = ("handler", "serializedFile", "modelFile", "requirementsFile", "configFile")
_INVALID_IN_FILE_NAME = re.compile(r"[\x00-\x1f\ud800-\udfff]")


@dataclass(frozen=True)
class OpenedArtifact:
    folder: Path
    manifest: dict[str, Any] | None
    program: Path | None
    """The user's script, if there is one."""
    code: Path
    """The folder that `program` is named from."""
    requirements_folder: Path
    library: Path | None = None
    """Packages that came installed in the artifact."""

    @property
    def import_path(self) -> list[Path]:
        folders = [self.code, *filter(None, [self.library]), self.folder]
        if self.program and self.program.name != "__init__.py":
            folders.insert(0, self.program.parent)
        return list(dict.fromkeys(folders))

    def manifest_entry(self, name: str) -> str:
        return str(self.manifest["model"].get(name) or "") if self.manifest else ""


def open_artifact(path: Path, scratch: Path, settings: Settings) -> OpenedArtifact:
    """Find a model's parts. What must be unpacked or fetched goes under `scratch`, once for all."""
    if settings.hub_model:
        return _open_hub_model(path, scratch, settings)
    if not path.exists():
        raise UserError(f"There is no model at {path}. Mount the unpacked artifact there.")
    layout = _unpacked(path, scratch, settings.program)
    if settings.framework == "pytorch":
        layout = layout.served(separate_code=_is_submitted(settings))
    folder, manifest = layout.folder, _read_manifest(layout.folder / MANIFEST)
    script = layout.script or _separate_script(scratch, settings)
    if not script:
        handler = settings.default_handler or (manifest and manifest["model"].get("handler"))
        script = _do_without_program(folder, scratch, settings, bool(handler))
    code, program = (script.folder, script.path) if script else (layout.code, None)
    if settings.framework == "tensorflow" and (library := code / "lib").is_dir():
        # AWS's TensorFlow images treat code/lib as requirements that are already installed.
        log.info("Using the packages in %s, in place of any requirements.txt", library)
        return OpenedArtifact(folder, manifest, program, code, library, library)
    named = manifest["model"].get("requirementsFile") if manifest else None
    requirements_folder = code
    if named and not (code / "requirements.txt").is_file():
        requirements_folder = _as_requirements_txt(folder, named, scratch)
    return OpenedArtifact(folder, manifest, program, code, requirements_folder)


def _open_hub_model(path: Path, scratch: Path, settings: Settings) -> OpenedArtifact:
    """The Hub's files take the place of the artifact's, whose code is still used."""

    def download(target: Path) -> None:
        log.info("Downloading %s from the Hub", settings.hub_model)
        hub.fetch(settings.hub_model, target)

    # No model of the Hub's has a name that begins with a slash.
    folder = Path(settings.hub_model)
    if not folder.is_absolute():
        folder = _once(scratch / "hub", download)
    own = read_layout(path, settings.program)
    script = own.script or _separate_script(scratch, settings)
    if not script and hub.trusts_remote_code():
        script = find_script(settings.program, [folder / "code"])
    script = script or _do_without_program(path, scratch, settings, has_handler=False)
    code, program = (script.folder, script.path) if script else (own.code, None)
    return OpenedArtifact(folder, None, program, code, code)


def _unpacked(path: Path, scratch: Path, program: str) -> ArtifactLayout:
    archive = path
    if not path.is_file():
        layout = read_layout(path, program)
        if not layout.archives:
            return layout
        archive, *others = layout.archives
        if others:
            names = ", ".join(entry.name for entry in layout.archives)
            raise UserError(f"{path} holds several archives: {names}. Keep one in each folder.")
    folder = _once(scratch / "model", lambda target: archives.unpack(archive, target))
    return read_layout(folder, program)


def _is_submitted(settings: Settings) -> bool:
    """Whether there is separate code. The SDK names /opt/ml/model/code even if that is absent."""
    return "://" in settings.submit_directory or os.path.exists(settings.submit_directory)


def _shared_code(scratch: Path, settings: Settings) -> list[Path]:
    """Where AWS's TensorFlow image finds one script for all the models of an endpoint."""
    if settings.framework != "tensorflow" or not settings.multi_model:
        return []
    layout = Layout.from_environment()
    places = [place for place in (layout.model / "code", layout.models / "code") if place.is_dir()]
    if places or not settings.shared_code:
        return places
    fetched = _once(scratch / "shared", lambda target: fetch_code(settings.shared_code, target))
    return [fetched, fetched / "code"]


def _separate_script(scratch: Path, settings: Settings) -> Script | None:
    """The script in the code that is deployed apart from the model."""
    found = None
    if _is_submitted(settings):
        code = _submitted_code(scratch, settings)
        found = find_script(settings.program, [code, code / "code"])
    return found or find_script(settings.program, _shared_code(scratch, settings))


def _submitted_code(scratch: Path, settings: Settings) -> Path:
    local = Path(settings.submit_directory.removeprefix("file://"))
    # Copying a whole project would take longer than the rest of a reload.
    if settings.reload and local.is_dir():
        return local.absolute()
    return _once(scratch / "code", lambda target: fetch_code(settings.submit_directory, target))


def _do_without_program(
    folder: Path, scratch: Path, settings: Settings, has_handler: bool
) -> Script | None:
    """The script to use when the named one is missing. It raises unless the model may need none."""
    submitted, own = settings.submit_directory, folder / "code"
    # The SDK names this one for every model of an endpoint, and beside a manifest's handler.
    usual = Path(submitted) == Layout.from_environment().model / "code"
    where = f"{own} or {submitted}" if submitted and Path(submitted) != own else str(own)
    excused = usual and (settings.multi_model or has_handler)
    if submitted and not (_is_submitted(settings) or excused):
        raise UserError(
            f"SAGEMAKER_SUBMIT_DIRECTORY ({submitted}) does not exist, and the model has no "
            f"{settings.program} of its own. Put the code there, or correct the variable."
        )
    if settings.program_is_named:
        missing = f"SAGEMAKER_PROGRAM is {settings.program!r}, which is not in {where}."
        if not (settings.multi_model or (has_handler and settings.program == HANDLER)):
            searched = _submitted_code(scratch, settings) if _is_submitted(settings) else own
            present = ", ".join(sorted(script.name for script in searched.glob("*.py")))
            raise UserError(f"{missing} Correct or unset it (scripts there: {present or 'none'}).")
        found = read_layout(folder).script
        log.warning("%s Using %s instead.", missing, found.path if found else "no script")
        return found
    if submitted:
        log.warning("There is no %s in %s, so no script is used.", HANDLER, where)
    return None


def _read_manifest(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    fix = "Make the artifact again with torch-model-archiver."
    if not path.is_file():
        raise UserError(f"{path} is not a file. {fix}")
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise UserError(f"{path} is larger than {_MAX_MANIFEST_BYTES} bytes. {fix}")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. {fix}") from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("model"), dict):
        raise UserError(f'{path} has no "model" object. {fix}')
    for name in _MANIFEST_NAMES:
        value = manifest["model"].get(name) or ""
        if not isinstance(value, str):
            raise UserError(f'"{name}" in {path} must be text. {fix}')
        if _INVALID_IN_FILE_NAME.search(value) or len(value.encode()) > _MAX_NAME_BYTES:
            raise UserError(
                f'"{name}" in {path} must be a file name of at most {_MAX_NAME_BYTES} bytes. {fix}'
            )
    return manifest


def _as_requirements_txt(folder: Path, named: str, scratch: Path) -> Path:
    """A folder in which the manifest's requirements file has the usual name."""
    listing = folder / PurePosixPath(named).name
    if not listing.is_file():
        raise UserError(f"The manifest names {named!r}, which is not in {folder}. Add it there.")
    if listing.name == "requirements.txt":
        return folder

    def link_all(target: Path) -> None:
        entries = {entry.name: entry for entry in folder.iterdir()}
        for name, entry in (entries | {"requirements.txt": listing}).items():
            (target / name).symlink_to(entry)

    return _once(scratch / "requirements", link_all)


def _once(target: Path, fill: Callable[[Path], object]) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir()
        fill(folder)

    return fill_once(target, make)
