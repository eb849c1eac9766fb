"""The context that handlers receive. It has the shape of TorchServe's."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sagedock_contract.tables import LAYOUT_HEADER
from sagedock_serving import logs
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.protocol import HttpRequest


class RequestHeaders(Mapping[str, str]):
    """A request's headers. Lookups ignore case, and names are listed as SageMaker spells them."""

    def __init__(self, request: HttpRequest) -> None:
        self._values: dict[str, str] = {}
        for raw_name, raw_value in request.headers:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self._values[name] = f"{self._values[name]}, {value}" if name in self._values else value

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name.lower(), default)

    def __iter__(self) -> Iterator[str]:
        return (name.title().replace("-Sagemaker-", "-SageMaker-") for name in self._values)

    def __len__(self) -> int:
        return len(self._values)


class HandlerExchange:
    """One request, and the status and headers that the handler has set for its response."""

    def __init__(self, request: HttpRequest) -> None:
        self.id = request.id
        self.body = request.body
        self.headers = RequestHeaders(request)
        self.status = 200
        self.phrase = ""
        self.response_headers: dict[str, str] = {}

    def file_layout(self, in_transform: bool) -> str | None:
        """What is known of the file that the request was cut from. None if it stands alone."""
        layout: str | None = self.headers.get(LAYOUT_HEADER, "" if in_transform else None)
        return layout

    def get_request_property(self, key: str) -> Any:
        return self.headers.get(key)

    def get_request_properties(self) -> dict[str, str]:
        return dict(self.headers)

    def add_response_property(self, key: str, value: str) -> None:
        self.response_headers[key.lower()] = value

    def report_status(self, code: int, reason_phrase: str | None = None) -> None:
        self.status, self.phrase = code, reason_phrase or ""


class _DiscardedMetrics:
    """Takes the timings that TorchServe's base handler reports, which nothing collects here."""

    def __getattr__(self, name: str) -> Callable[..., "_DiscardedMetrics"]:
        if name.startswith(("add_", "get_metric")):
            return lambda *arguments, **options: self
        raise AttributeError(name)


class Context:
    def __init__(
        self, name: str, artifact: OpenedArtifact, gpu: int | None, batch_size: int, config: Any
    ) -> None:
        self.model_name = name
        self.manifest = artifact.manifest
        self.system_properties = {
            "model_dir": str(artifact.folder),
            "gpu_id": gpu,
            "batch_size": batch_size,
            "server_name": "sagedock",
            "limit_max_image_pixels": True,
        }
        self.model_yaml_config = config
        self.metrics = _DiscardedMetrics()
        self.request_ids: dict[int, str] = {}
        self.request_processor: list[HandlerExchange] = []

    def set_current_requests(self, exchanges: list[HandlerExchange]) -> None:
        """Make these the requests that indexes, and log lines, refer to."""
        if exchanges != self.request_processor:
            self.request_processor = exchanges
            self.request_ids = {index: each.id for index, each in enumerate(exchanges)}
            logs.subject["request_id"] = ",".join(self.request_ids.values())

    def get_request_id(self, idx: int = 0) -> str | None:
        return self.request_ids.get(idx)

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.request_processor[idx].get_request_property(key)

    def get_all_request_header(self, idx: int) -> dict[str, str]:
        return self.request_processor[idx].get_request_properties()

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.request_processor[idx].add_response_property(key, value)

    def get_response_headers(self, idx: int) -> dict[str, str]:
        return self.request_processor[idx].response_headers

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_content_type(self, idx: int) -> str | None:
        return self.get_response_headers(idx).get("content-type")

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        if self.request_processor:
            self.request_processor[idx].report_status(code, phrase)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        for exchange in self.request_processor:
            exchange.report_status(code, phrase)

    def get_response_status(self, idx: int) -> tuple[int, str]:
        exchange = self.request_processor[idx]
        return exchange.status, exchange.phrase
