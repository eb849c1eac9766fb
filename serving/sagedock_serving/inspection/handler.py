"""Loads the model as a worker does, and tells from a failure's traceback which step is at fault."""

import os
import sys
import traceback
from pathlib import Path

import msgspec

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import sklearn_versions
from sagedock_contract.runtime.absent_modules import fix_for
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import describe
from sagedock_serving.handling import scripts
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.hooks import ALL_HOOKS, LOAD_HOOKS
from sagedock_serving.inspection import imports
from sagedock_serving.inspection.findings import Findings
from sagedock_serving.protocol import Load
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, process

# The user's and the adapter's functions that need the model's files.
_LOADERS = {*LOAD_HOOKS, "initialize", "handle", "find_models", "load_model", "prepare_model"}


def inspect(findings: Findings, has_model: bool, order: Load) -> bool:
    """Whether the model loads."""
    settings = Settings.from_environment()
    artifact, overlay = environment.provide(order, settings)
    if overlay:
        environment.activate(overlay)
    worker = process.prepare(settings)
    error = None
    try:
        worker.load(artifact, order)
    except (Exception, SystemExit) as raised:
        error = raised
    reason = _explain(error, artifact, worker.adapter) if error else ""
    named = artifact.manifest_entry("handler") or settings.default_handler
    entries = scripts.entries(artifact, settings.default_handler)

    if error and not _arose_in_loader(error):
        fault = reason
    elif named:
        fault = ""
    elif artifact.program:
        fault = _lack_of_hooks(artifact.program, artifact, reason) if error else ""
    else:
        fault = _lack_of_script(artifact, settings, reason)
    findings.add("handler", "fail" if fault else "pass", fault or _describe(artifact, named))
    if entries:
        imports.report(findings, entries, artifact)
    try:
        sklearn_versions.require_loadable(artifact.folder)
    except UserError as refusal:
        findings.add("load", "fail", str(refusal))
        return False
    if not error:
        findings.add("load", "pass", "The model loads.")
    elif fault:
        findings.add("load", "skip", "Fix the handler first.")
    elif has_model:
        findings.add("load", "fail", reason)
    else:
        findings.add("load", "skip", "There is no model here. Use: check ARTIFACT --code FOLDER")
    return not error


def _arose_in_loader(error: BaseException) -> bool:
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            return False
        if frame.name in _LOADERS:
            return True
    return False


def _explain(error: BaseException, artifact: OpenedArtifact, adapter: Adapter) -> str:
    if isinstance(error, UserError):
        return str(error)
    cause = adapter.explain_load_error(error) or f"{describe(error).rstrip('.')}."
    fix = fix_for(cause) or ""
    if "Read-only file system" in cause:
        fix = "The model's folder is read-only on SageMaker. Write under /tmp."
    elif not _arose_in_loader(error) and not fix:
        fix = (
            "The script must import cleanly. Put whatever only training needs under: "
            'if __name__ == "__main__":'
            if not isinstance(error, SyntaxError | ImportError)
            else "Correct that line."
        )
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if scripts.belongs_to(Path(frame.filename), artifact)
    ]
    place = f"{scripts.shown(Path(own[-1].filename), artifact)}:{own[-1].lineno}: " if own else ""
    return f"{place}{cause} {fix}".strip()


def _lack_of_hooks(program: Path, artifact: OpenedArtifact, reason: str) -> str:
    if _hooks_in(program):
        return ""
    script = scripts.shown(program, artifact)
    return f"{script} defines no hook, such as model_fn, and the default handler fails: {reason}"


def _lack_of_script(artifact: OpenedArtifact, settings: Settings, reason: str) -> str:
    missing = f"There is no code/{settings.program}"
    if stray := scripts.find_handler(artifact):
        fix = f"Move it to code/{settings.program}"
        if stray.is_relative_to(artifact.code):
            program = stray.relative_to(artifact.code)
            fix += f", or deploy and check with SAGEMAKER_PROGRAM={program}"
        return f"{missing}, so the hooks in {scripts.shown(stray, artifact)} are unused. {fix}."
    return f"{missing}, and the default handler fails: {reason}" if reason else ""


def _describe(artifact: OpenedArtifact, named: str) -> str:
    parts = [f"The manifest or SAGEMAKER_HANDLER names {named}."] if named else []
    if artifact.program:
        hooks = ", ".join(_hooks_in(artifact.program)) or "no hook"
        parts.append(f"{scripts.shown(artifact.program, artifact)} defines {hooks}.")
    return " ".join(parts) or "There is no script, so the framework's defaults apply."


def _hooks_in(program: Path) -> list[str]:
    """The hooks of the imported script, which may have taken them from another module."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(program):
            return [name for name in ALL_HOOKS if callable(vars(module).get(name))]
    return []


if __name__ == "__main__":
    path, kind, order = sys.argv[1:]
    loaded = inspect(
        Findings(Path(path)), kind == "artifact", msgspec.json.decode(order, type=Load)
    )
    # The handler's threads must not keep the process alive.
    os._exit(0 if loaded else 1)
