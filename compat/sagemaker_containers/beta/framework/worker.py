"""What output_fn may return."""

from collections.abc import Iterable, Mapping


class Response(tuple[object, str]):
    """To `serve` it is the usual pair of a body and its type, with a status and headers."""

    status_code: int
    headers: dict[str, str]

    def __new__(
        cls,
        response: object = None,
        accept: str = "application/json",
        status: int = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
        mimetype: str | None = None,
        direct_passthrough: bool = False,
    ) -> "Response":
        made = super().__new__(cls, (b"" if response is None else response, mimetype or accept))
        made.status_code, made.headers = int(status), dict(headers or {})
        return made
