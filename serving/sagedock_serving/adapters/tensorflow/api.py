"""The models of one artifact, addressed as in TensorFlow Serving's REST API."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote

from sagedock_serving.adapters.tensorflow import layout
from sagedock_serving.adapters.tensorflow.methods import METHODS, Document
from sagedock_serving.adapters.tensorflow.signatures import SavedModel
from sagedock_serving.errors import HttpError, excerpt
from sagedock_serving.handling.handler import Steps

_ATTRIBUTE = re.compile(r"(?:^|[,;])\s*tfs-(model-name|model-version|method)\s*=([^,;]*)")


class Target(NamedTuple):
    name: str | None = None
    version: str | None = None
    method: str = "predict"

    @classmethod
    def from_attributes(cls, attributes: str) -> "Target":
        found = {key: value.strip() or None for key, value in _ATTRIBUTE.findall(attributes)}
        method = (found.get("method") or "predict").lower()
        if method not in METHODS:
            raise HttpError(
                400, f"tfs-method is {excerpt(method)}. Set it to one of: {', '.join(METHODS)}."
            )
        return cls(found.get("model-name"), found.get("model-version"), method)

    @property
    def path(self) -> str:
        version = f"/versions/{quote(self.version, safe='')}" if self.version else ""
        return f"/v1/models/{quote(self.name or '', safe='')}{version}:{self.method}"


class Api:
    def __init__(self, models: dict[str, dict[int, SavedModel]], default: str | None) -> None:
        self.models = models
        self.default = default

    def name(self, target: Target) -> str:
        name = target.name or self.default
        if name is None:
            raise HttpError(
                400, f"{layout.no_default(self.models)}, or the custom attribute tfs-model-name."
            )
        if name not in self.models:
            raise HttpError(
                404, f"There is no model {excerpt(name)}. Name one of: {', '.join(self.models)}."
            )
        return name

    def versions(self, target: Target) -> list[int]:
        """The versions that the target covers, the newest first."""
        known = sorted(self.models[self.name(target)], reverse=True)
        if target.version is None:
            return known
        wanted = target.version.lstrip("0") or "0"
        if matching := [number for number in known if str(number) == wanted]:
            return matching
        raise HttpError(
            404,
            f"There is no version {excerpt(target.version)}. "
            f"Name one of: {', '.join(map(str, known))}.",
        )

    def model(self, target: Target) -> SavedModel:
        return self.models[self.name(target)][self.versions(target)[0]]

    def call(self, target: Target, request: Any) -> Steps[Document]:
        model = self.model(target)
        if not isinstance(request, dict):
            raise HttpError(400, 'The model takes a JSON object. Send {"instances": [...]}.')
        return METHODS[target.method](model, request)

    def status(self, target: Target) -> Document:
        fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        versions = [{"version": str(number), **fine} for number in self.versions(target)]
        return {"model_version_status": versions}

    def metadata(self, target: Target) -> Document:
        version = str(self.versions(target)[0])
        return {
            "model_spec": {"name": self.name(target), "signature_name": "", "version": version},
            "metadata": {"signature_def": {"signature_def": self.model(target).metadata}},
        }
