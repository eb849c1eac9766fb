"""The files that let a server find an artifact's handler with no variable set."""

import json
from pathlib import PurePosixPath

from sagedock_contract.artifacts import MANIFEST

TORCHSERVE_HANDLER = "sagedock_torchserve_handler.py"

# By path, since a script may have a name that cannot be imported, or that a library has taken.
_FORWARDER = '''\
"""Written by `sagedock pack`, so that the handler needs no SAGEMAKER_PROGRAM."""

import importlib.util
import pathlib
import sys

_path = pathlib.Path(__file__).parent / {path!r}
sys.path.insert(0, str(_path.parent))
_spec = importlib.util.spec_from_file_location({module!r}, _path)
_handler = importlib.util.module_from_spec(_spec)
sys.modules.setdefault(_spec.name, _handler)
_spec.loader.exec_module(_handler)
globals().update({{name: each for name, each in vars(_handler).items() if name[0] != "_"}})
'''

_TORCHSERVE_HANDLER = '''\
"""Written by `sagedock pack`. Lets TorchServe run model_fn and its fellows, as on SageMaker."""

import json
import pathlib
import sys

from sagemaker_pytorch_serving_container.handler_service import HandlerService

sys.path.insert(0, str(pathlib.Path(__file__).parent / "code"))
_service = HandlerService()


def handle(batch, context):
    if batch is None:
        return _service.initialize(context)
    return _service.handle([{"body": _as_sent(request)} for request in batch], context)


def _as_sent(request):
    """TorchServe decodes text and JSON unless it is told not to. The hooks expect neither."""
    body = request.get("body", request.get("data", b""))
    if isinstance(body, (bytes, bytearray)):
        return body
    return bytearray(body if isinstance(body, str) else json.dumps(body), "utf-8")
'''


def forwarder(script: str) -> str:
    """An inference.py that has the hooks of the script at this path beside it."""
    module = ".".join(PurePosixPath(script).with_suffix("").parts).removesuffix(".__init__")
    return _FORWARDER.format(path=script, module=module)


def torchserve_files(requirements: str | None) -> dict[str, str]:
    """The manifest and the handler for TorchServe, by name. They hold no time of day."""
    model = {"modelName": "model", "modelVersion": "1", "handler": TORCHSERVE_HANDLER}
    model |= {"requirementsFile": requirements} if requirements else {}
    manifest = json.dumps({"runtime": "python", "model": model}, indent=2)
    return {MANIFEST: manifest + "\n", TORCHSERVE_HANDLER: _TORCHSERVE_HANDLER}
