"""Chooses a model's handler: its framework's own kind, the model_fn family, or TorchServe's."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path, PurePosixPath
from types import ModuleType

from sagedock_contract.errors import UserError
from sagedock_serving.adapters import Adapter
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.context import Context
from sagedock_serving.handling.handler import Handler
from sagedock_serving.handling.hooks import hooks_of, summarize
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings
from sagedock_serving.worker import functions, torchserve

_TOOLKIT_SERVICE = "sagemaker_pytorch_serving_container.handler_service"


def load_handler(
    artifact: OpenedArtifact, context: Context, adapter: Adapter, settings: Settings
) -> Handler:
    script = _import_file(artifact.program, artifact.code) if artifact.program else None
    if native := adapter.native_handler(script, artifact, context, settings):
        return native
    named = artifact.manifest_entry("handler") or settings.default_handler
    if named and not hasattr(script, "model_fn"):
        module_name, _, function = named.partition(":")
        if module := _import_handler(module_name, artifact):
            if function or hasattr(module, "handle") or not hooks_of(module):
                log.info("Model %r: TorchServe handler %s", context.model_name, module.__file__)
                return torchserve.TorchServeHandler(module, function, context, settings)
            script = module
    hooks = hooks_of(script)
    source = script.__file__ if script else f"no {settings.program}"
    log.info("Model %r: %s; %s", context.model_name, source, summarize(hooks))
    return functions.FunctionHandler(hooks, artifact, context, adapter, settings)


def _import_handler(name: str, artifact: OpenedArtifact) -> ModuleType | None:
    """Import a TorchServe handler. None for the toolkit's, which only calls the model_fn family."""
    if name == _TOOLKIT_SERVICE:
        return None
    stem = PurePosixPath(name).name.removesuffix(".py")
    for path in (artifact.folder / f"{stem}.py", artifact.code / f"{stem}.py", Path(name)):
        if path.is_file() and path.suffix == ".py":
            return None if _is_toolkit_service(path) else _import_file(path, path.parent)
    for module in (stem, f"ts.torch_handler.{stem}"):
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            # What is missing may be something that the handler imports.
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    raise UserError(
        f"The handler {name!r} is neither in {artifact.folder} nor one of TorchServe's own. "
        "Add the file, or correct the name."
    )


def _is_toolkit_service(path: Path) -> bool:
    """Whether it is a copy of the installed toolkit's, but for comments. Any other is run."""
    package, _, module = _TOOLKIT_SERVICE.partition(".")
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin):
        return False
    files = (path, Path(spec.origin).with_name(f"{module}.py"))
    return len({ast.dump(ast.parse(file.read_bytes(), file)) for file in files}) == 1


def _import_file(path: Path, root: Path) -> ModuleType:
    """Import this very file, even if a module such as `code` or `test` already has its name."""
    relative = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
    name = ".".join(relative.with_suffix("").parts).removesuffix(".__init__")
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    if name in sys.modules:
        name = f"{name}_handler"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec, "a .py file always has a spec"
    assert spec.loader, "a .py file always has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _stand_in_for_main(module)
    spec.loader.exec_module(module)
    return module


def _stand_in_for_main(script: ModuleType) -> None:
    """Let `__main__` give the script's classes, which belonged to it when training pickled them.

    The script itself cannot take that name, or each process that it spawns would run it again.
    """

    def look_up(name: str) -> object:
        if name.startswith("__") or not hasattr(script, name):
            raise AttributeError(f"{script.__file__} does not define {name!r}")
        return getattr(script, name)

    # It stays for as long as pickle looks a class up by its module's name.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__getattr__"] = look_up
