"""Finds faster engines for a model's modules in the inference image, and packs the result."""

import base64
import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sagedock.checking.sample import Sample
from sagedock.containers import Launch, Mount, Runner
from sagedock.containers.logs import relayed
from sagedock.events import progress
from sagedock.images.catalogue import rows
from sagedock.platform.artifacts import HUB_MODEL, HUGGING_FACE, ModelOptions
from sagedock.platform.packaging import run as packaging
from sagedock.platform.packaging.selection import Files, Selection
from sagedock.storage import s3
from sagedock.storage.leases import temporary_folder
from sagedock.storage.links import link_or_copy
from sagedock.wording import command, option
from sagedock_contract.errors import UserError
from sagedock_contract.programs import module_command

ENGINES = ("onnxruntime", "openvino", "pytorch")
PRECISIONS = ("float32", "bfloat16", "float16", "int8")
_ONLY_ENGINE = {"bfloat16": "pytorch", "float16": "pytorch", "int8": "onnxruntime"}
TOLERANCE = 1e-4
_PROGRAM = "sagedock_serving.inspection.optimizing"
_QUOTED_LINES = 10


@dataclass(frozen=True)
class Measurement:
    """How one engine, at one precision, performed on one module."""

    engine: str
    precision: str
    seconds: float | None
    """The module's time on this engine, or None if it was not timed."""
    error: float | None
    """The largest error, as a fraction of the largest output value."""
    fault: str
    """Why this engine cannot be used, or an empty string."""
    joined_seconds: float | None = None
    """The module's time for each call of a batch, or None if calls would not be joined."""


@dataclass(frozen=True)
class ModuleResult:
    """The outcome for one torch.nn.Module that the handler calls."""

    path: str
    kind: str
    eager_seconds: float | None
    measurements: list[Measurement]
    engine: str | None
    """The engine that was kept, or None if the module stays on PyTorch."""
    precision: str | None
    reason: str
    """Why no engine was kept."""
    joins: bool = False
    """Whether calls that wait at the same time are run as one batch."""
    pads: bool = False
    """Whether that includes sequences of different lengths."""
    joining_reason: str = ""
    """Why calls are not joined, or not padded."""


@dataclass(frozen=True)
class OptimizeResult:
    """What `optimize` wrote and measured."""

    output: str
    """The path or S3 address of the new artifact."""
    modules: list[ModuleResult]
    """For each module that the handler called, its measurements and the engine that was kept."""
    eager_seconds: float | None = None
    """The CPU time of a request before optimizing, or None if nothing was optimized."""
    seconds: float | None = None
    """The CPU time of a request after optimizing, or None if nothing was optimized."""
    added_memory: int | None = None
    """The bytes that the engines add to each worker, or None if nothing was optimized."""


def optimize(
    path: str | Path,
    output: str | Path,
    samples: Sequence[Sample],
    *,
    engine: str | None = None,
    precision: str = "float32",
    tolerance: float | None = None,
    **settings: Any,
) -> OptimizeResult:
    """Write an artifact that serves a model faster, as `sagedock optimize` does.

    Each module that the handler calls for `samples` runs on the fastest engine whose results match
    PyTorch's within `tolerance`, if that makes the whole request faster. `settings` takes `code`
    and the container options, such as `framework`, `image` and `environment`. With `device="gpu"`,
    the artifact is for a GPU, which this machine need not have.
    """
    options, target = ModelOptions(**settings), packaging.target_of(str(output))
    if options.gpus or options.device not in (None, "cpu"):
        if engine not in (None, "pytorch") or precision == "int8":
            raise UserError(
                f"A GPU runs only the pytorch engine, and no int8. Leave out {option('engine')}, "
                f"and choose another {option('precision')}."
            )
        engine = "pytorch"
    order = _order(samples, engine, precision, tolerance)
    selection = Selection(None if s3.is_address(target) else Path(target))
    storage = s3.users_storage()
    artifact = packaging.identify(path, target, storage)
    with temporary_folder() as scratch:
        job = artifact.fetch_job(scratch, storage)
        options = options.following(job)
        _require_optimizable(options)
        runner = options.make_runner("inference")
        artifact.fetch(scratch, storage)
        model, base = scratch / "laid-out", scratch / "base"
        _link_all(packaging.lay_out(artifact, job, options, selection, scratch), model)
        for folder in (base, base / "stored"):
            folder.mkdir()
            folder.chmod(0o777)  # for an image that runs as another user
        (base / "order.json").write_text(json.dumps(order))

        with progress(f"Exporting and timing the model's modules in {runner.image}"):
            found = _run(runner, options.framework, "search", model, base)
        result = OptimizeResult(target, list(map(_module, found["modules"])))
        result = _without(result, found["refused"])
        stored = model / found["folder"]
        if any(module.engine for module in result.modules):
            _replace(stored, base / "stored")
            with progress("Loading the result afresh, and comparing whole answers"):
                report = _run(runner, options.framework, "confirm", model, base)
            result = _confirmed(result, report)
        _replace(stored, base / "stored" if result.seconds else None)
        packaging.write(selection.take(model, saved=True), selection, target, scratch, storage)
    return result


def _require_optimizable(options: ModelOptions) -> None:
    able = list(dict.fromkeys(row.framework for row in rows() if "pytorch" in row.frameworks))
    if options.framework not in able:
        raise UserError(
            f"Only PyTorch's modules can be optimized, and this model is {options.framework}'s. "
            f"{option('framework')} may be {' or '.join(able)}."
        )
    if options.framework == HUGGING_FACE and (name := options.environment.get(HUB_MODEL)):
        packing = command("pack", "-e", shlex.quote(f"{HUB_MODEL}={name}"), output="model.tar.gz")
        raise UserError(
            f"{HUB_MODEL} serves the Hub's files in place of the artifact's. Download them, then "
            f"optimize and deploy that archive without the variable: {packing}"
        )


def _order(
    samples: Sequence[Sample], engine: str | None, precision: str, tolerance: float | None
) -> dict[str, Any]:
    if not samples:
        raise UserError(f"Give at least one typical request with {option('samples')}.")
    if engine not in (None, *ENGINES) or precision not in PRECISIONS:
        raise UserError(
            f"{option('engine')} is {' or '.join(ENGINES)}, and {option('precision')} is "
            f"{' or '.join(PRECISIONS)}. Choose among those."
        )
    if precision != "float32" and tolerance is None:
        raise UserError(
            f"{option('precision', precision)} changes the answers. Say by how much they may "
            f"change, as with {option('tolerance', 0.02)} for 2% of the largest value."
        )
    if engine and (only := _ONLY_ENGINE.get(precision, engine)) != engine:
        raise UserError(f"Only {only} runs {precision} here. Leave out {option('engine')}.")
    if tolerance is not None and not 0 <= tolerance < 1:
        raise UserError(
            f"{option('tolerance')} is a share of the largest value: from 0 to below 1."
        )
    allowed = TOLERANCE if tolerance is None else tolerance
    return {
        "samples": [
            {"body": base64.b64encode(each.body).decode(), "headers": each.headers}
            for each in samples
        ],
        "goal": {"engine": engine, "precision": precision, "tolerance": allowed},
    }


def _link_all(files: Files, folder: Path) -> None:
    """Link the files into one folder, so that the image tests exactly what will be packed."""
    folder.mkdir()
    for name, path in sorted(files.items()):
        if path.is_dir():
            (folder / name).mkdir(parents=True, exist_ok=True)
        else:
            link_or_copy(path.resolve(), folder / name)


def _replace(folder: Path, source: Path | None) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if source:
        shutil.copytree(source, folder)


def _run(runner: Runner, framework: str, step: str, model: Path, base: Path) -> dict[str, Any]:
    report = base / "report.json"
    report.unlink(missing_ok=True)
    arguments = [*module_command(_PROGRAM), step, str(runner.base_as_seen(base))]
    lines: list[bytes] = []
    launch = Launch(arguments, base, [Mount(model, "model")])
    with relayed(runner.start(launch), on_line=lines.append, echo=False) as instance:
        code = instance.wait()
    if not report.exists():
        ending = b"\n".join(lines[-_QUOTED_LINES:]).decode(errors="replace").strip()
        if code == 127 or "No module named" in ending.rpartition("\n")[2]:
            raise UserError(
                f"{runner.image} cannot optimize. Use sagedock's own image, or "
                f"rebuild it: {command('build', framework)}"
            )
        cause = " (killed, perhaps for lack of memory)" if code in (137, -9) else ""
        raise UserError(f"Optimizing ended with code {code}{cause}. Its log ends:\n{ending}")
    found: dict[str, Any] = json.loads(report.read_bytes())
    if "error" in found:
        raise UserError(found["error"])
    return found


def _module(fields: dict[str, Any]) -> ModuleResult:
    fields["measurements"] = [Measurement(**each) for each in fields["measurements"]]
    return ModuleResult(**fields)


def _without(result: OptimizeResult, refused: dict[str, str]) -> OptimizeResult:
    modules = [
        replace(
            each, engine=None, precision=None, joins=False, pads=False, reason=refused[each.path]
        )
        if each.path in refused
        else each
        for each in result.modules
    ]
    return replace(result, modules=modules)


def _confirmed(result: OptimizeResult, report: dict[str, Any]) -> OptimizeResult:
    result = _without(result, report.pop("refused"))
    return replace(result, **report if any(each.engine for each in result.modules) else {})
