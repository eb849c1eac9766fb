"""The formats of the default input_fn and output_fn."""

from typing import Any

from sagemaker_inference.errors import UnsupportedFormatError

from sagedock_contract.media_types import JSON, essence
from sagedock_serving.codecs.huggingface import (
    DECODERS,
    ENCODERS,
    decode_audio,
    decode_csv,
    decode_image,
    decode_json,
    encode_csv,
    encode_image,
    encode_json,
)

__all__ = [
    "decode",
    "decode_audio",
    "decode_csv",
    "decode_image",
    "decode_json",
    "encode",
    "encode_csv",
    "encode_image",
    "encode_json",
]


def decode(content: Any, content_type: str | None = JSON) -> Any:
    if not (decoder := DECODERS.get(essence(str(content_type)))):
        raise UnsupportedFormatError(content_type)
    return decoder(content)


def encode(content: Any, accept_type: str = JSON) -> str | bytes:
    media_type = essence(str(accept_type))
    if media_type not in ENCODERS:
        raise UnsupportedFormatError(accept_type)
    return ENCODERS[media_type](content, media_type)
