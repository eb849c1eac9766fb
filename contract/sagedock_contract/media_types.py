"""The media types that the command and `serve` both know."""

from functools import lru_cache

JSON = "application/json"
CSV = "text/csv"
LIBSVM_TYPES = ("text/libsvm", "text/x-libsvm")
NPY = "application/x-npy"
TEXT = "text/plain"
EVENTS = "text/event-stream"
JSON_LINES = "application/jsonlines"
JSON_LINES_TYPES = (JSON_LINES, "application/jsonl", "application/jsons", "application/x-ndjson")
IMAGE_TYPES = tuple(
    f"image/{kind}" for kind in ("jpeg", "png", "tiff", "bmp", "gif", "webp", "x-image")
)
AUDIO_TYPES = tuple(
    f"audio/{kind}"
    for kind in ("x-flac", "flac", "mpeg", "wave", "wav", "x-wav", "ogg", "webm", "x-audio")
)


@lru_cache(maxsize=256)
def essence(text: str) -> str:
    """The type without its parameters, in lower case, whether or not it is well formed."""
    return text.partition(";")[0].strip().lower()
