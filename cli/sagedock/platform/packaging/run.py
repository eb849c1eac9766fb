"""Lays out a model and its code as SageMaker expects them, and writes the archive."""

import os
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from sagedock.events import progress, say
from sagedock.platform import artifacts
from sagedock.platform.artifacts import (
    HUGGING_FACE,
    PROGRAM,
    Artifact,
    Code,
    ModelOptions,
    StoreListing,
)
from sagedock.platform.packaging import huggingface, loaders
from sagedock.platform.packaging.selection import Files, Selection
from sagedock.platform.packaging.wheels import FOLDER, gather_wheels
from sagedock.storage import s3
from sagedock.storage.job_folder import JOB_MODEL, JobResult
from sagedock.storage.leases import temporary_folder
from sagedock.storage.packing import write_archive
from sagedock.wording import option
from sagedock_contract import aws
from sagedock_contract.artifacts import HANDLER, MANIFEST, MODEL_FOLDERS, read_layout
from sagedock_contract.errors import UserError
from sagedock_contract.scripts import default_script, find_script
from sagedock_contract.text import some_of

_CODE = "code/"
_REQUIREMENTS = "requirements.txt"
_NAMES_SHOWN = 8


def pack(
    path: str | Path | None,
    output: str | Path,
    *,
    wheels: bool = False,
    torchserve: bool = False,
    **settings: Any,
) -> str:
    """Write a deployable model.tar.gz, as `sagedock pack` does, and return its path or address.

    `path` is a job folder, an archive or a model's folder, on disk or in S3. None is the model
    that HF_MODEL_ID names. `wheels` adds the requirements' wheels, and `torchserve` adds a manifest
    and a handler for TorchServe. `settings` takes `code` and the container options, such as
    `framework`, `image` and `environment`.
    """
    options, target = ModelOptions(**settings), target_of(str(output))
    selection = Selection(None if s3.is_address(target) else Path(target))
    storage = s3.users_storage()
    found = artifacts.find_model(path, options, storage)
    artifact = found and _one_model(found, target)
    with temporary_folder() as scratch:
        job = artifact.fetch_job(scratch, storage) if artifact else None
        options = options.following(job) if artifact else options.for_hub_model()
        if torchserve and options.framework != "pytorch":
            raise UserError(f"{option('torchserve')} is only for PyTorch's models. Leave it out.")
        if job and job.status != "Completed":
            say(f"This job's status is {job.status}, so its model may be unfinished.")
        artifact = artifact or huggingface.download(options, scratch / "hub")
        artifact.fetch(scratch, storage)
        if selection.output:
            # First, so that it is there in every run if it lies within what is packed.
            selection.output.parent.mkdir(parents=True, exist_ok=True)
        files = lay_out(artifact, job, options, selection, scratch)
        if torchserve and MANIFEST in files:
            say(f"The model has a {MANIFEST} of its own, which is kept.")
        elif torchserve:
            _add_texts(files, loaders.torchserve_files(_requirements_in(files)), scratch)
        if wheels:
            _add_wheels(files, options, scratch)
        write(files, selection, target, scratch, storage)
    return target


def write(
    files: Files, selection: Selection, target: str, scratch: Path, storage: s3.Storage
) -> None:
    archive = selection.output or scratch / JOB_MODEL
    archive.parent.mkdir(parents=True, exist_ok=True)
    _describe(files, selection)
    with progress(f"Packing {target}"):
        write_archive(sorted(files.items()), archive, reproducible=True)
    if not selection.output:
        storage.upload(archive, target)
    say(f"Wrote {target} ({_size(archive.stat().st_size)})")


def target_of(output: str) -> str:
    if s3.is_address(output) and not aws.split_s3_address(output)[1]:
        output = output.rstrip("/") + "/"
    if output.endswith("/") or os.path.isdir(output):
        return os.path.join(output, JOB_MODEL)
    if not output.endswith(".tar.gz"):
        raise UserError(f"SageMaker takes only a .tar.gz. End {option('output')} with that, or /.")
    return output


def identify(path: str | Path, target: str, storage: s3.Storage) -> Artifact:
    return _one_model(artifacts.identify(path, storage), target)


def _one_model(found: Artifact | StoreListing, target: str) -> Artifact:
    if not isinstance(found, Artifact):
        # Jobs and earlier outputs make a project's folder look like a store.
        path, models = found.location, set(found.models)
        if not s3.is_address(path):
            models &= set(Selection(Path(target)).take(Path(path)))
        if models:
            raise UserError(f"Found {found}. Name one of them, or a folder that is one model.")
        return Artifact(path, packed=False)
    if os.path.realpath(found.location) == os.path.realpath(target):
        raise UserError(f"{target} is also the input. Give {option('output')} another file.")
    return found


def lay_out(
    artifact: Artifact,
    job: JobResult | None,
    options: ModelOptions,
    selection: Selection,
    scratch: Path,
) -> Files:
    model = _unwrapped(artifact.folder(scratch), options, separate_code=bool(job or options.code))
    take_model = partial(selection.take, model, saved=artifact.packed)
    code = artifacts.choose_code(model, job, options.code, options.environment)
    code = code or _own_code(model, options)
    if code is None:
        prefix, files = "", take_model()
    elif not code.folder.samefile(model):
        prefix, files = _CODE, take_model(apart=[model / _CODE, code.folder])
        files |= {"code": code.folder.resolve(), **selection.take(code.folder, _CODE, [model])}
    elif artifacts.is_code_alone(model):
        prefix, files = _CODE, {"code": model.resolve(), **take_model(_CODE)}
    else:
        # Weights and code lie together, and the code may count on that.
        prefix, files = "", take_model()
    if not any(path.is_file() for path in files.values()):
        raise UserError("There is no model and no handler to pack. Check the path.")
    if code and (script := _script_of(code)) != HANDLER:
        if prefix + HANDLER in files:
            raise UserError(
                f"The handler is {script}, but a server would take the {HANDLER} beside it. "
                f"Rename that, or leave out {PROGRAM}."
            )
        _add_texts(files, {prefix + HANDLER: loaders.forwarder(script)}, scratch)
        say(f"The handler is {script}, so an {HANDLER} that imports it is added.")
    if options.framework == HUGGING_FACE:
        return huggingface.without_checkpoints(files, selection)
    return files


def _unwrapped(model: Path, options: ModelOptions, *, separate_code: bool) -> Path:
    """The model without a top folder that was archived by mistake, with its code in it."""
    inner = read_layout(model, options.environment.get(PROGRAM)).inside()
    if inner and any((inner.folder / name).is_dir() for name in MODEL_FOLDERS):
        return inner.folder
    return inner.folder if inner and inner.script and not separate_code else model


def _own_code(model: Path, options: ModelOptions) -> Code | None:
    """The handler that the model already holds. A named one must be there."""
    named = options.environment.get(PROGRAM)
    folders = [folder for folder in (model / _CODE, model) if folder.is_dir()]
    choices: list[tuple[Path, str | None]] = [(folder, None) for folder in folders]
    # TorchServe's handler comes before a script that only happens to be there.
    if not (model / MANIFEST).exists():
        choices += [(folder, default_script(folder)) for folder in folders]
    for folder, script in choices:
        if program := artifacts.handler_in(folder, named, script):
            return Code(folder, program)
    if named:
        raise UserError(f"{PROGRAM} is {named}, which the model lacks. Give {option('code')}.")
    return None


def _script_of(code: Code) -> str:
    script = find_script(code.program, [code.folder])
    assert script, "a handler is chosen only if it is there"
    return script.name


def _requirements_in(files: Files) -> str | None:
    """The name of the requirements.txt that a server would install: beside the handler."""
    at_top = _CODE + HANDLER not in files and (HANDLER in files or MANIFEST in files)
    names = [_REQUIREMENTS, _CODE + _REQUIREMENTS] if at_top else [_CODE + _REQUIREMENTS]
    return next((name for name in names if name in files), None)


def _add_wheels(files: Files, options: ModelOptions, scratch: Path) -> None:
    if not (listing := _requirements_in(files)):
        say(f"There is no {_REQUIREMENTS} beside a handler, so no wheels are added.")
        return
    prefix = listing.removesuffix(_REQUIREMENTS)
    code = {name[len(prefix) :]: path for name, path in files.items() if name.startswith(prefix)}
    wheels = gather_wheels(code, options, scratch / "gathering")
    for wheel in wheels:
        _add(files, f"{prefix}{FOLDER}/{wheel.name}", wheel)
    say(f"Added {_count(len(wheels), 'wheel')}. The requirements now need no package index.")


def _add_texts(files: Files, texts: dict[str, str], scratch: Path) -> None:
    for name, text in texts.items():
        path = scratch / "written" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        _add(files, name, path)


def _add(files: Files, name: str, path: Path) -> None:
    folder = str(PurePosixPath(name).parent)
    if folder != "." and not files.setdefault(folder, path.parent).is_dir():
        raise UserError(f"{name} cannot be added, since {folder} is a file. Rename that.")
    files[name] = path


def _describe(files: Files, selection: Selection) -> None:
    sizes = {name: path.stat().st_size for name, path in sorted(files.items()) if path.is_file()}
    code = {name[len(_CODE) :]: sizes.pop(name) for name in list(sizes) if name.startswith(_CODE)}
    for title, part in (("Model", sizes), (f"In {_CODE}", code)):
        tops = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in part))
        total = f"{_count(len(part), 'file')}, {_size(sum(part.values()))}"
        listing = f"{some_of(tops, _NAMES_SHOWN)} ({total})"
        say(f"{title}: {listing if part else 'no files'}")
    for reason, names in selection.left_out.items():
        say(f"Left out {reason}: {some_of(names)}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:,.1f} KiB"
