"""A request's body and its type, as input_fn and transform_fn get them."""

from sagedock_contract import media_types
from sagedock_serving import negotiation
from sagedock_serving.adapters import Adapter
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.context import HandlerExchange
from sagedock_serving.settings import Settings

Body = str | bytes | bytearray
BodyType = type[bytes] | type[bytearray]


def read(exchange: HandlerExchange, as_body: BodyType) -> tuple[Body, str | None]:
    """The body and its media type. JSON and CSV arrive as text."""
    header = exchange.headers.get("content-type")
    if not header:
        return as_body(exchange.body), None
    if (essence := media_types.essence(header)) in (media_types.JSON, media_types.CSV):
        try:
            text = negotiation.decode_text(exchange.body, negotiation.parse(header))
        except HttpError:
            # AWS decodes only these exact types, and leaves any other to the hook.
            if header == essence:
                raise
        else:
            if header != essence:
                header = essence + negotiation.drop_parameter(header, "charset")[len(essence) :]
            return text, negotiation.for_hook(header)
    return as_body(exchange.body), negotiation.for_hook(header)


def body_type(adapter: Adapter, settings: Settings) -> BodyType:
    chosen: dict[str, BodyType] = {"bytes": bytes, "bytearray": bytearray}
    return chosen.get(settings.body_type) or adapter.body_type(settings)
