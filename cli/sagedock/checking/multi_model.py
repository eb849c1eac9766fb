"""Checks an image's multi-model routes by loading, invoking and unloading two models."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

from sagedock.checking.harness import outcome, why_unhealthy
from sagedock.checking.report import Finding
from sagedock.checking.sample import Sample
from sagedock.checking.serving import NO_SUCH_ROUTE, ServingChecks
from sagedock.containers import quotas
from sagedock.containers.client import TARGET_MODEL, Reply
from sagedock.containers.server import Container

_NAMES = ("first", "second")
_QUICK_REQUEST = Sample(b"[[0]]", "application/json")


class _Violation(Exception):
    """A route's breach of the contract: what it did, and what it should have done."""


def check_multi_model(serving: ServingChecks) -> Iterator[Finding]:
    mounts = [serving.model.mount(f"models/{name}/model") for name in _NAMES]
    environment = serving.environment | {"SAGEMAKER_MULTI_MODEL": "true"}
    with serving.harness.start(["serve"], mounts=mounts, environment=environment) as container:
        if not container.await_health(serving.harness.startup_seconds):
            fix = "With SAGEMAKER_MULTI_MODEL=true it must be healthy before any model is loaded."
            yield Finding("models: start", "fail", f"{why_unhealthy(container)} {fix}")
            return
        yield Finding("models: start", "pass", "It is healthy with no model.")
        routes = _Routes(container, serving.sample)
        steps: dict[str, Callable[[], str]] = {
            "load": routes.load,
            "list": routes.list_and_describe,
            "invoke": routes.invoke,
            "unload": routes.unload,
        }
        for step, run in steps.items():
            try:
                yield Finding(f"models: {step}", "pass", run())
            except _Violation as violation:
                hint = "" if routes.loaded else serving.hint
                yield Finding(f"models: {step}", "fail", f"{violation} {hint}".strip())
                if not routes.loaded:
                    return


class _Routes:
    """The steps of the check. Each returns what it saw, or raises _Violation."""

    def __init__(self, container: Container, sample: Sample | None) -> None:
        self._container, self._sample = container, sample
        self.loaded = False

    def load(self) -> str:
        for name in _NAMES:
            _expect(self._load(name), 200, "POST /models")
        self.loaded = True
        _expect(self._load(_NAMES[0]), 409, "POST /models for a model that is loaded")
        return "200, and 409 for a model that is loaded."

    def list_and_describe(self) -> str:
        if (listed := self._listed()) != sorted(_NAMES):
            raise _Violation(f"GET /models lists {listed}. It must list {list(_NAMES)}.")
        route = f"/models/{_NAMES[0]}"
        described = _document(self._container.ask("GET", route), f"GET {route}")
        if not isinstance(described, dict) or described.get("modelName") != _NAMES[0]:
            raise _Violation(f'GET {route} must answer {{"modelName": ..., "modelUrl": ...}}.')
        _expect(
            self._container.ask("GET", "/models/absent"), 404, "GET for a model that is not loaded"
        )
        return "Both models are listed, and an unknown one gets 404."

    def invoke(self) -> str:
        reply = self._invoke(_NAMES[1])
        # A made-up request shows only that the route exists.
        if self._sample or reply.status in NO_SUCH_ROUTE:
            _expect(reply, 200, f"POST /models/{_NAMES[1]}/invoke")
        _expect(self._invoke("absent"), 404, "Invoking a model that is not loaded")
        return f"{reply.status}, and 404 for a model that is not loaded."

    def unload(self) -> str:
        gone, kept = _NAMES
        route = f"/models/{gone}"
        _expect(self._container.ask("DELETE", route), 200, f"DELETE {route}")
        _expect(self._invoke(gone), 404, "Invoking a model after its DELETE")
        _expect(self._container.ask("DELETE", route), 404, "DELETE for a model that is not loaded")
        if (reply := self._invoke(kept)).status in NO_SUCH_ROUTE:
            _expect(reply, 200, "Invoking a model after another's DELETE")
        _expect(self._load(gone), 200, "POST /models for a model that was unloaded")
        return "The model is gone, the other stays, and it can be loaded again."

    def _load(self, name: str) -> Reply:
        order = json.dumps({"model_name": name, "url": f"/opt/ml/models/{name}/model"})
        headers = {"Content-Type": "application/json"}
        return self._container.ask(
            "POST", "/models", order.encode(), headers, quotas.MODEL_LOAD_SECONDS
        )

    def _invoke(self, name: str) -> Reply:
        target = {TARGET_MODEL: f"{name}.tar.gz"}
        return (self._sample or _QUICK_REQUEST).send(
            self._container, f"/models/{name}/invoke", target
        )

    def _listed(self) -> list[str]:
        names: list[str] = []
        query = ""
        for _ in range(len(_NAMES) + 1):
            page = _document(self._container.ask("GET", f"/models{query}"), "GET /models")
            try:
                names += [str(model["modelName"]) for model in page["models"]]
            except (KeyError, TypeError):
                raise _Violation(
                    'GET /models must answer {"models": [{"modelName": ..., "modelUrl": ...}]}.'
                ) from None
            if not page.get("nextPageToken"):
                return sorted(names)
            query = "?" + urlencode({"next_page_token": page["nextPageToken"]})
        raise _Violation("GET /models never ends. Leave nextPageToken out of the last page.")


def _expect(reply: Reply, status: int, action: str) -> None:
    if reply.status != status:
        raise _Violation(f"{action} {outcome(reply)}. SageMaker expects {status}.")


def _document(reply: Reply, action: str) -> Any:
    _expect(reply, 200, action)
    try:
        return reply.json()
    except (ValueError, RecursionError):
        raise _Violation(f"{action} {outcome(reply)}. SageMaker expects JSON.") from None
