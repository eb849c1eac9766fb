"""Checks an artifact's format and layout. This needs no image."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sagedock.checking.report import Finding
from sagedock.containers import Mount
from sagedock.events import progress
from sagedock.images.catalogue import read_matrix, rows
from sagedock.platform import artifacts
from sagedock.platform.artifacts import HUB_MODEL, HUGGING_FACE, PROGRAM, Artifact, ModelOptions
from sagedock.platform.model_folder import ModelFolder
from sagedock.storage import s3, stores
from sagedock.storage.job_folder import JobResult
from sagedock.wording import command
from sagedock_contract import archives, model_versions
from sagedock_contract.artifacts import (
    MODEL_FOLDERS,
    ArtifactLayout,
    holds_transformers_model,
    read_layout,
)
from sagedock_contract.errors import UserError

_SAVED_MODEL = "saved_model.pb"
_IMPORT = re.compile(rb"^\s*(?:import|from) (\w+)", re.MULTILINE)
# Signs of a script that installs what it imports, or does without it.
_SELF_RELIANT = re.compile(rb"\b(?:pip3?|sys\.path|ImportError|ModuleNotFoundError)\b")
_READ_BYTES = 1 << 16
_NO_LINKS = (
    "SageMaker is reported to refuse an archive with one. "
    "Pack the files themselves: tar --dereference -czf model.tar.gz -C FOLDER ."
)


@dataclass(frozen=True)
class Contents:
    """An unpacked artifact, or a code folder."""

    folder: Path
    is_code: bool
    environment: Mapping[str, str] = field(default_factory=dict)
    """The variables that point an image at code that was added."""

    def mount(self, target: str = "model", *, writable: bool = False) -> Mount:
        return Mount(self.folder, f"{target}/code" if self.is_code else target, writable)

    def guess_framework(self, has_version: bool = False, program: str | None = None) -> str:
        """The framework that wrote one of the files, or else one that the scripts import."""
        sections, names = read_matrix()["frameworks"], _names(self.folder)
        for framework, section in sections.items():
            if any(name.endswith(tuple(section.get("marker-files", ()))) for name in names):
                return str(framework)
        source = b""
        for folder in (self.folder / "code", self.folder):
            for script in filter(Path.is_file, folder.glob("*.py")):
                with script.open("rb") as file:
                    source += file.read(_READ_BYTES) + b"\n"
        imported = {name.decode() for name in _IMPORT.findall(source)}
        found = [name for name, section in sections.items() if imported & set(section["modules"])]
        is_imported = HUGGING_FACE in found and not _SELF_RELIANT.search(source)
        if self._needs_transformers(program, is_imported=is_imported):
            return HUGGING_FACE
        others = (name for name in found if name != HUGGING_FACE)
        # Every image has scikit-learn, but only the tabular ones are chosen by its version.
        is_tabular = has_version and any(model_versions.writers_in(self.folder))
        return str(next(others, "tabular" if is_tabular else next(iter(sections))))

    def _needs_transformers(self, program: str | None, *, is_imported: bool) -> bool:
        """Whether only Hugging Face's image could serve it. PyTorch's installs what is required."""
        suffixes = tuple(read_matrix()["frameworks"]["pytorch"]["model-files"])
        if any(path.name.endswith(suffixes) for path in self.folder.iterdir()):
            return False
        layout = read_layout(self.folder, self.environment.get(PROGRAM, program))
        folders = (self.folder, self.folder / "code", layout.code)
        brought = ("requirements.txt", "transformers")
        if is_imported and not any((each / name).exists() for each in folders for name in brought):
            return True
        return holds_transformers_model(self.folder) and not layout.has_handler


def hub_contents(
    options: ModelOptions, scratch: Path, storage: s3.Storage
) -> tuple[Contents, list[Finding]]:
    """What a container is given when its model is on the Hub: any code, and nothing else."""
    folder = ModelFolder(artifacts.empty_artifact(scratch), None, options, scratch, storage)
    folder.update()
    detail = (
        "Every start downloads the model, which fails under network isolation. For an archive "
        f"that holds it, give the same {HUB_MODEL} to {command('pack')}."
    )
    contents = Contents(folder.path, is_code=False, environment=folder.environment)
    return contents, [Finding("download", "warn", detail)]


def examine(
    source: Artifact,
    job: JobResult | None,
    options: ModelOptions,
    scratch: Path,
    storage: s3.Storage,
) -> tuple[Contents | None, list[Finding]]:
    """Check the files, and correct any bad layout, so that one run shows every problem."""
    local = Path(source.location)
    if s3.is_address(source.location):
        storage.download(source.location, scratch / "download")
        local = scratch / "download" / local.name if source.packed else scratch / "download"
    findings = []
    if source.packed:
        try:
            with progress(f"Unpacking {source.location}"):
                unportable = stores.unpack(local, scratch / "unpacked", shown_as=source.location)
        except UserError as error:
            return None, [Finding("archive", "fail", str(error))]
        findings.append(_format(local, unportable))
        local = scratch / "unpacked"
    elif not options.code and artifacts.is_code_alone(local):
        return Contents(local, is_code=True), []
    elif link := next((path for path in local.rglob("*") if path.is_symlink()), None):
        detail = f"{link.relative_to(local)} is a symbolic link. {_NO_LINKS}"
        findings.append(Finding("archive", "warn", detail))

    names = _names(local)
    if not names:
        fix = "Save the model under SM_MODEL_DIR when training."
        return None, [*findings, Finding("layout", "fail", f"It holds no file. {fix}")]
    if len(names) == 1 and names[0].endswith((".tar.gz", ".tgz")):
        detail = f"It holds only {names[0]}, which SageMaker will not unpack. Deploy that instead."
        return None, [*findings, Finding("layout", "fail", detail)]
    layout = read_layout(local, options.environment.get(PROGRAM))
    served = layout.served(separate_code=True)
    extra = _innermost(layout, names).relative_to(local)
    try:
        code = artifacts.choose_code(local, job, options.code, options.environment)
    except UserError as error:
        return None, [*findings, Finding("handler", "fail", str(error))]
    if served is not layout:
        findings.append(Finding("layout", "pass", f"TorchServe's, inside {served.folder.name}/."))
    elif code and extra.parts:
        detail = f"Everything is inside {extra}/. Unless model_fn looks there, pack it from within."
        findings.append(Finding("layout", "warn", detail))
        extra = Path()
    else:
        findings.append(_layout(extra, names))
    findings += _saved_models(_names(local / extra))
    contents = Contents(local / extra, is_code=False)
    if code and not options.code:
        detail = (
            f"The artifact has no handler, so the job's {code.program} is added, as "
            f"estimator.deploy() would. For one archive with both: {command('pack')}"
        )
        findings.append(Finding("code", "pass", detail))
    if code:
        unpacked = Artifact(str(contents.folder), packed=False)
        whole = ModelFolder(unpacked, job, options, scratch, storage)
        whole.update()
        contents = Contents(whole.path, is_code=False, environment=whole.environment)
    return contents, [*findings, *_versions(contents, options.following(job))]


def _names(folder: Path) -> list[str]:
    return sorted(
        name for name in artifacts.visible_files(folder) if not name.startswith("__MACOSX")
    )


def _format(archive: Path, unportable: archives.UnportableMembers) -> Finding:
    """Check an archive by SageMaker's rules, which are stricter than our unpacker's."""
    repack = "Unpack it, then: tar -czf model.tar.gz -C FOLDER ."
    if not archives.is_gzipped(archive):
        detail = f"SageMaker unpacks only a gzipped tar, and this is another format. {repack}"
        return Finding("archive", "fail", detail)
    if unportable.symlinks:
        return Finding(
            "archive", "fail", f"{unportable.symlinks[0]} is a symbolic link. {_NO_LINKS}"
        )
    if name := unportable.absolute_name:
        detail = f"It holds the absolute name {name}, which SageMaker may not unpack. {repack}"
        return Finding("archive", "warn", detail)
    return Finding("archive", "pass", "It is a valid gzipped tar.")


def _innermost(layout: ArtifactLayout, names: list[str]) -> Path:
    """The folder that should be the artifact's top, inside any that only enclose it."""
    inner = layout
    # A link may lead back up.
    while (deeper := inner.inside()) and not deeper.folder.is_symlink():
        inner = deeper
    # A SavedModel is found at any depth. Only code beside it has to be at the top.
    has_code = inner.has_handler or any((inner.folder / name).is_dir() for name in MODEL_FOLDERS)
    is_saved_model = any(PurePosixPath(name).name == _SAVED_MODEL for name in names)
    return layout.folder if is_saved_model and not has_code else inner.folder


def _layout(extra: Path, names: list[str]) -> Finding:
    if extra.parts:
        return Finding(
            "layout",
            "fail",
            f"Everything is inside an extra top folder, {extra}/, where AWS's images do not "
            f"find a script. Pack it from within: "
            f"tar -czf model.tar.gz -C {shlex.quote(str(extra))} .",
        )
    tops = sorted({"".join(name.partition("/")[:2]) for name in names})
    return Finding("layout", "pass", ", ".join(tops[:8]) + (", ..." if tops[8:] else ""))


def _saved_models(names: list[str]) -> Iterator[Finding]:
    folders = [path.parent for path in map(PurePosixPath, names) if path.name == _SAVED_MODEL]
    versioned = [folder for folder in folders if re.fullmatch("[0-9]+", folder.name)]
    if versioned:
        yield Finding("saved-model", "pass", f"Version folders: {', '.join(map(str, versioned))}")
    elif folders:
        yield Finding(
            "saved-model",
            "fail",
            f"AWS's TensorFlow image will not find {folders[0] / _SAVED_MODEL}, though sagedock's "
            "does. Move it, with variables/ and assets/, into a numbered folder such as "
            f"{folders[0] / '1'}/.",
        )


def _versions(contents: Contents, options: ModelOptions) -> Iterator[Finding]:
    """Which scikit-learn and XGBoost saved the model. Only the files' bytes are searched."""
    found = list(model_versions.writers_in(contents.folder))
    files = {writer: name for name, writer in reversed(found)}
    if files:
        saved = "; ".join(f"{name} was saved by {writer}" for writer, name in files.items())
        is_named = options.names_framework and not options.image
        framework = options.framework if is_named else contents.guess_framework(has_version=True)
        detail = f"{saved}. {model_versions.advice(files, rows(), framework)}"
        if model_versions.fitting_row(files, rows(), framework):
            yield Finding("version", "pass", detail)
        else:
            fix = "Pin that version in requirements.txt if it has a build, or else train it again."
            yield Finding("version", "warn", f"{detail} {fix}")
