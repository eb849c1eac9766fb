"""Content-Type and Accept, as RFC 9110 defines them."""

import codecs
import encodings.aliases
import pkgutil
import re
from functools import cache, lru_cache
from typing import NamedTuple

from sagedock_contract.media_types import CSV, JSON, NPY, essence
from sagedock_contract.text import decode, is_gzip
from sagedock_serving.errors import HttpError, excerpt

MAX_HEADER_LENGTH = 1024

_TOKEN = r"[\w!#$%&'*+.^`|~-]+"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ESSENCE = re.compile(f"{_TOKEN}/{_TOKEN}", re.ASCII)
_PARAMETER = re.compile(rf';\s*({_TOKEN})\s*=\s*({_QUOTED}|[^;"\s]*)', re.ASCII)
_ANY_PARAMETER = re.compile(rf'\s*;\s*({_TOKEN})?(?:[^;"]|{_QUOTED})*', re.ASCII)
_LIST_ITEM = re.compile(rf'(?:[^,"]|{_QUOTED})+')
# Python calls these text encodings, but no document is in one, and some take quadratic time.
_NOT_CHARSETS = {"idna", "punycode", "raw_unicode_escape", "unicode_escape", "undefined"}


class MediaType(NamedTuple):
    essence: str
    parameters: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return "; ".join([self.essence, *(f"{name}={value}" for name, value in self.parameters)])

    def parameter(self, name: str) -> str:
        return dict(self.parameters).get(name, "").strip('"')

    def without(self, *names: str) -> "MediaType":
        return MediaType(self.essence, tuple(p for p in self.parameters if p[0] not in names))


@lru_cache(maxsize=256)
def parse(text: str) -> MediaType:
    """Parse a media type. Names become lower case, but not values, such as a multipart boundary."""
    if not _ESSENCE.fullmatch(text.partition(";")[0].strip()):
        raise HttpError(415, f"{excerpt(text)} is not a media type. Send one such as {JSON}.")
    if len(text) <= MAX_HEADER_LENGTH:
        parameters = tuple((name.lower(), value) for name, value in _PARAMETER.findall(text))
        media = MediaType(essence(text), parameters)
        # Callers write it out and parse it again, which adds a space for each parameter.
        if len(str(media)) <= MAX_HEADER_LENGTH:
            return media
    raise HttpError(415, f"Content-Type is longer than {MAX_HEADER_LENGTH} characters. Shorten it.")


def drop_parameter(text: str, name: str) -> str:
    """Remove one parameter, and leave the rest as it was written."""
    return _ANY_PARAMETER.sub(lambda m: "" if (m[1] or "").lower() == name else m[0], text).strip()


class _WrittenType(str):
    """A media type as the caller wrote it, which also equals its plainer forms.

    A hook's `==` could otherwise fall through to the wrong branch, without an error.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in _forms(str(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        # A table finds only one form, and the toolkits' tables hold these three in the plainest.
        written, *_, plainest = _forms(str(self))
        return hash(plainest if plainest in (JSON, CSV, NPY) else written)


def for_hook(text: str) -> str:
    """The media type as a hook gets it."""
    return _WrittenType(text) if len(_forms(text)) > 1 else text


@lru_cache(maxsize=256)
def _forms(text: str) -> tuple[str, ...]:
    """A type as the caller wrote it, then in lower case, then without its charset."""
    try:
        media = parse(text)
    except HttpError:
        return (text,)
    return tuple(dict.fromkeys([text, str(media), str(media.without("charset"))]))


@lru_cache(maxsize=256)
def acceptable(accept: str, default: str) -> tuple[str, ...]:
    """The types that a caller will take, best first, as written but for their weights.

    A wildcard stands for the default type and then for the built-in ones. One that covers none
    of those, such as image/*, is left for the handler to read. So is a header that names no type.
    """
    if len(accept) > MAX_HEADER_LENGTH:
        raise HttpError(406, f"Accept is longer than {MAX_HEADER_LENGTH} characters. Shorten it.")
    ranges = _weighted_ranges(accept.strip() or "*/*")
    weights = {essence(text): weight for text, weight in ranges}
    ranked: list[str] = []
    for text, weight in sorted(ranges, key=lambda r: (-r[1], essence(r[0]).count("*"))):
        if weight == 0:
            break
        covered = [
            known
            for known in (default, JSON, CSV, NPY)
            if _closest_range(essence(known), weights) == essence(text)
        ]
        ranked += covered if "*" in essence(text) and covered else [text]
    if ranges and not ranked:
        raise HttpError(406, f"Accept: {excerpt(accept)} allows no media type. Ask for {default}.")
    return tuple(dict.fromkeys(ranked)) or (accept.strip(),)


def decode_text(body: bytes, media: MediaType) -> str:
    declared = media.parameter("charset") if media.parameters else ""
    try:
        return decode(body, declared and _codec_name(declared))
    except UnicodeDecodeError as error:
        if is_gzip(body):
            raise HttpError(400, "The body is compressed with gzip. Send it unpacked.") from None
        raise HttpError(
            400,
            f"The body is not valid {error.encoding} at byte {error.start}. "
            f"Send UTF-8, or name the charset: {media.essence}; charset=windows-1252",
        ) from None
    except (LookupError, ValueError):
        raise HttpError(415, f"The charset {excerpt(declared)} is unknown. Send UTF-8.") from None


@lru_cache(maxsize=64)
def _codec_name(charset: str) -> str:
    """The codec for a charset. Unknown names are refused first, since Python caches each lookup."""
    name = encodings.normalize_encoding(charset.lower())
    aliases = encodings.aliases.aliases
    module = aliases.get(name) or aliases.get(name.replace(".", "_")) or name
    if not (charset.isascii() and charset.isprintable() and module in _charset_modules()):
        raise LookupError(charset)
    return codecs.lookup(module).name


@cache
def _charset_modules() -> set[str]:
    return {module.name for module in pkgutil.iter_modules(encodings.__path__)} - _NOT_CHARSETS


def _closest_range(name: str, weights: dict[str, float]) -> str:
    return next((r for r in (name, f"{name.split('/')[0]}/*") if r in weights), "*/*")


def _weighted_ranges(accept: str) -> list[tuple[str, float]]:
    """The items of an Accept header, without malformed ones, such as Java's bare `*`."""
    ranges = []
    for item in _LIST_ITEM.findall(accept):
        try:
            weight = float(parse(item).parameter("q") or 1)
        except (HttpError, ValueError):
            continue
        if 0 <= weight <= 1:
            ranges.append((drop_parameter(item, "q"), weight))
    return ranges
