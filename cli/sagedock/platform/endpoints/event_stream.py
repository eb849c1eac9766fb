"""AWS's binary framing of a streamed response."""

import json
import struct
from zlib import crc32

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_STRING = 7


def payload_part(payload: bytes) -> bytes:
    return _frame("event", "PayloadPart", "application/octet-stream", payload)


def stream_error(code: str, message: str) -> bytes:
    fields = json.dumps({"ErrorCode": code, "Message": message}).encode()
    return _frame("exception", "ModelStreamError", "application/json", fields)


def _frame(kind: str, name: str, content_type: str, payload: bytes) -> bytes:
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": content_type}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), _STRING, len(text)) + text.encode()
        for key, text in named.items()
    )
    # The lengths and the two checksums take 16 bytes.
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    return _with_checksum(_with_checksum(lengths) + headers + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", crc32(data))
