"""Tells one artifact from a store of them, on disk or in S3, and which code goes with it."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sagedock.containers import ContainerOptions
from sagedock.events import progress, say
from sagedock.images.catalogue import Image, model_suffixes, rows
from sagedock.images.versions import StandIn, require_device
from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_LOG, JOB_MODEL, JOB_RECORD, JobFolder, JobResult
from sagedock.storage.stores import is_archive_name, job_record_beside, unpack
from sagedock.wording import option
from sagedock_contract import archives, aws
from sagedock_contract.artifacts import HANDLER, MODEL_FOLDERS, read_layout
from sagedock_contract.aws_images import AwsImage
from sagedock_contract.errors import UserError
from sagedock_contract.paths import DEFAULT_BASE
from sagedock_contract.scripts import Script, default_script, find_script, has_hooks, list_scripts

PROGRAM = "SAGEMAKER_PROGRAM"
SUBMIT_DIRECTORY = "SAGEMAKER_SUBMIT_DIRECTORY"
HUB_MODEL, HUGGING_FACE = "HF_MODEL_ID", "huggingface"
DEPLOYED_CODE = DEFAULT_BASE / "model/code"
JOBS, ENVIRONMENTS = "jobs", "virtual environments"
BYTECODE, HIDDEN = "bytecode", "hidden and backup files"
# The formats in which models are deployed. Any other archive may as well be part of a model.
_DEPLOYED = (".tar.gz", ".tgz", ".mar")


class _DefaultName(str):
    """A default that can be told from the same word given by the user, which beats a job's."""


DEFAULT_FRAMEWORK = _DefaultName("pytorch")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ContainerOptions):
    """The options of everything that loads a model: an endpoint, a transform or a check."""

    framework: str = DEFAULT_FRAMEWORK
    """The framework whose image to use. For a job folder, the default is the job's framework."""
    code: str | os.PathLike[str] | None = None
    """A folder with the handler, used instead of the artifact's code/ or the job's source."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.code is not None and not os.path.isdir(self.code):
            raise UserError(f"There is no folder {self.code}. Check {option('code')}.")

    @property
    def names_framework(self) -> bool:
        """Whether the caller chose a framework or an image."""
        return bool(self.image) or not isinstance(self.framework, _DefaultName)

    def for_hub_model(self) -> Self:
        """These options with Hugging Face's framework, if the caller chose none."""
        return self if self.names_framework else replace(self, framework=HUGGING_FACE)

    def following(self, job: JobResult | None) -> Self:
        """These options with the job's framework and row, as far as the caller chose none."""
        if job is None or self.image:
            return self
        ours = Image.named(job.image) or Image.identify(job.image)
        if ours is None or (self.names_framework and self.framework != ours.framework):
            return self
        if self.framework_version:
            return replace(self, framework=ours.framework)
        # The job's row may have been the current one in an earlier release.
        older = (row for row in rows(ours.framework) if not row.is_current)
        row = next((row for row in older if row.version == job.row), None)
        image = Image.of(row or ours.row, "inference")
        as_tag = StandIn(image, AwsImage.parse(job.aws_image)).environment if job.aws_image else {}
        followed = replace(
            self, framework=ours.framework, environment={**as_tag, **self.environment}
        )
        if image.version is None:
            return followed
        require_device(image.row, self._device)
        return replace(followed, image=image.name, device=None)


@dataclass(frozen=True)
class Artifact:
    """Where one model is, on disk or in S3."""

    location: str
    packed: bool
    job: str | None = None
    """The job folder that was named in its place."""

    def __str__(self) -> str:
        return f"{self.location} as one {'artifact' if self.packed else 'unpacked artifact'}"

    def folder(self, scratch: Path) -> Path:
        """Where `fetch` leaves the model. A local folder is used where it is."""
        in_place = not self.packed and not s3.is_address(self.location)
        return Path(self.location) if in_place else scratch / "model"

    def fetch(self, scratch: Path, storage: s3.Storage) -> None:
        """Download and unpack the model, as far as it needs either."""
        archive, target = Path(self.location), self.folder(scratch)
        if s3.is_address(self.location):
            storage.download(self.location, scratch / "archive" if self.packed else target)
            archive = scratch / "archive" / archive.name
        if self.packed:
            with progress(f"Unpacking {self.location}"):
                unpack(archive, target, shown_as=self.location)
            if s3.is_address(self.location):
                archive.unlink()

    def fetch_job(self, scratch: Path, storage: s3.Storage) -> JobResult | None:
        """Read the record of the job that was named, downloading it and its source if in S3."""
        if self.job is None:
            return None
        folder = JobFolder(scratch / "job" if s3.is_address(self.job) else Path(self.job))
        if s3.is_address(self.job):
            storage.download(f"{self.job}/{JOB_RECORD}", folder.path)
            storage.download(f"{self.job}/{folder.source.name}/", folder.source, may_be_empty=True)
        try:
            return JobResult.load(folder.path)
        except UserError as error:
            say(f"Using the model alone. {error}")
            return None


@dataclass(frozen=True)
class StoreListing:
    """A folder or an S3 prefix of archives, for a multi-model endpoint."""

    location: str
    models: list[str]

    def __str__(self) -> str:
        count = f"{len(self.models):,} artifact{'' if len(self.models) == 1 else 's'}"
        example = f", such as {self.models[0]}" if self.models else ""
        return f"{self.location} as a store of {count}{example}"

    def refuse_code(self, options: ModelOptions) -> None:
        if options.code:
            raise UserError(
                f"{option('code')} is for one model, but found {self}. Pack the code in each, "
                f"or name shared code with {SUBMIT_DIRECTORY}."
            )


@dataclass(frozen=True)
class Code:
    """What belongs in an artifact's code/."""

    folder: Path
    program: str
    """The handler, named from the folder."""


def find_model(
    path: str | os.PathLike[str] | None,
    options: ModelOptions,
    storage: s3.Storage,
    store: bool | None = None,
) -> Artifact | StoreListing | None:
    """What is at the path, or None for a model that the container takes from the Hub."""
    is_on_hub = bool(options.environment.get(HUB_MODEL)) and not store
    if path is None and not is_on_hub:
        raise UserError(
            "Give the path of a store."
            if store
            else f"Give the model's path, or set {HUB_MODEL} with {option('environment')}."
        )
    # An empty folder would pass for a store, where the variable has no effect.
    if path is None or (is_on_hub and os.path.isdir(path) and not os.listdir(path)):
        return None
    return identify(os.fspath(path), storage, store)


def empty_artifact(scratch: Path) -> Artifact:
    """What a handler is added to when the model comes from elsewhere."""
    (folder := scratch / "empty").mkdir()
    return Artifact(str(folder), packed=False)


def identify(
    path: str | Path, storage: s3.Storage, store: bool | None = None
) -> Artifact | StoreListing:
    """What is at the path. `store` settles it; otherwise the names of its files do."""
    location = str(path)
    names = (
        _names_in_s3(location, storage) if s3.is_address(location) else _names_on_disk(Path(path))
    )
    if names is None:
        if store:
            raise UserError(f"{location} is one file, not a store. Give the folder that holds it.")
        if not is_archive_name(location):
            raise UserError(
                f"{location} is not named like an archive ({', '.join(archives.SUFFIXES)}). "
                "If it is part of a model, give the model's folder."
            )
        return Artifact(location, packed=True)
    if not names and not store and (store is False or s3.is_address(location)):
        raise UserError(f"There is nothing in {location}. Check the path.")
    models = sorted(name for name in names if _is_model(name, names))
    if store:
        return StoreListing(location, models)
    if JOB_RECORD in names and JOB_MODEL in names:
        job = location.rstrip("/")
        return Artifact(f"{job}/{JOB_MODEL}", packed=True, job=job)
    if JOB_RECORD in names and JOB_LOG in names:
        raise UserError(f"The job in {location} left no {JOB_MODEL}. Its {JOB_LOG} says why.")
    if store is False or (names and not models) or _is_unpacked_model(names, models):
        return Artifact(location, packed=False)
    return StoreListing(location, models)


def choose_code(
    model: Path,
    job: JobResult | None,
    code: str | os.PathLike[str] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Code | None:
    """The code to put in an unpacked model's code/, or None to leave the model as it is.

    That is `code` or, as with `estimator.deploy()`, the job's source if the model has no handler.
    The handler is SAGEMAKER_PROGRAM, or else inference.py, or else the training script.
    """
    named, entry_point = (environment or {}).get(PROGRAM), job.entry_point if job else None
    if code is not None:
        folder = Path(code)
        if program := handler_in(folder, named, entry_point or default_script(folder)):
            return Code(folder, program)
        raise UserError(
            f"There is no {named or HANDLER} in {folder}. Add it, or set {PROGRAM} to "
            f"the handler's name: {list_scripts(folder)}."
        )
    if job is None or _has_handler(model, environment or {}):
        return None
    program = handler_in(job.folder.source, named, entry_point)
    return Code(job.folder.source, program) if program else None


def handler_in(folder: Path, named: str | None, script: str | None) -> str | None:
    """The program to serve from a code folder: the named one, inference.py, or else `script`."""
    if find_script(named or HANDLER, [folder]):
        return named or HANDLER
    if named or not script or not script.endswith(".py") or not (folder / script).is_file():
        return None
    # One without hooks would add nothing to the default handler, and might train when imported.
    return None if has_hooks(Script(folder, script)) is False else script


def is_code_alone(folder: Path) -> bool:
    """Whether it holds scripts and no model."""
    suffixes = (*model_suffixes(doubtful=True), ".mar")
    return (
        any(folder.glob("*.py"))
        and not any((folder / name).is_dir() for name in MODEL_FOLDERS)
        and not any(name.lower().endswith(suffixes) for name in visible_files(folder, jobs=False))
    )


def ignored_kind(name: str, entries: Collection[str] = ()) -> str | None:
    """Why a file, or a folder with these entries, is no part of a model or its code, if so."""
    if "pyvenv.cfg" in entries or "conda-meta" in entries:
        return ENVIRONMENTS
    if name == "__pycache__":
        return BYTECODE
    if name.startswith(".") or name.endswith("~"):
        return HIDDEN
    return JOBS if JOB_RECORD in entries and JOB_LOG in entries else None


def ignored_kind_at(path: Path) -> str | None:
    try:
        return ignored_kind(path.name, os.listdir(path))
    except OSError:  # most often, it is a file
        return ignored_kind(path.name)


def visible_files(folder: Path, *, jobs: bool = True) -> Iterator[str]:
    """The relative names of the files that are not ignored. A store may be made of `jobs`."""
    wanted = (None, JOBS) if jobs else (None,)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if ignored_kind_at(Path(parent, name)) in wanted]
        for name in files:
            if not ignored_kind(name):
                yield os.path.relpath(os.path.join(parent, name), folder)


def _is_model(name: str, names: set[str]) -> bool:
    return is_archive_name(name) and job_record_beside(name) not in names


def _is_unpacked_model(names: Collection[str], models: Collection[str]) -> bool:
    """Whether a folder that also holds archives is one model, going by its top-level names."""
    tops = {name.partition("/")[0] for name in names}
    if any(
        top in (*MODEL_FOLDERS, HANDLER) or top.lower().endswith(model_suffixes()) for top in tops
    ):
        return True
    # These lie beside a store's archives too, as labels.pkl or client.py might.
    suffixes = (*model_suffixes(doubtful=True), ".py")
    doubtful = [top for top in map(str.lower, tops) if top.endswith(suffixes)]
    if any(re.search(r"(model|weights)\.(?!py$)\w+$", top) for top in doubtful):
        return True
    return bool(doubtful) and not any(name.lower().endswith(_DEPLOYED) for name in models)


def _has_handler(model: Path, environment: Mapping[str, str]) -> bool:
    layout = read_layout(model, environment.get(PROGRAM)).served(separate_code=True)
    # The SDK's own setting only names the artifact's code/.
    apart = environment.get(SUBMIT_DIRECTORY, "").rstrip("/") not in ("", str(DEPLOYED_CODE))
    return apart or bool(environment.get("SAGEMAKER_HANDLER")) or layout.has_handler


def _names_on_disk(path: Path) -> set[str] | None:
    """The files below the path, or None if it is itself a file."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an artifact, or a folder.")
    return set(visible_files(path)) if path.is_dir() else None


def _names_in_s3(address: str, storage: s3.Storage) -> set[str] | None:
    with aws.explained(f"list {address}"):
        objects = dict(aws.list_objects(storage.client, address))
    return None if aws.split_s3_address(address)[1] in objects else set(map(str, objects.values()))
