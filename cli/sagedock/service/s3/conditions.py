"""What a request demands of an object before it is read, copied, replaced or deleted."""

from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from sagedock.service.errors import ServiceError
from sagedock.service.state.objects import StoredObject, no_such_key

_ONLY_VERSION = "null"


def is_wanted(headers: Mapping[str, str], found: StoredObject, prefix: str = "") -> bool:
    """Whether the reader lacks this object. Raises if it has changed against the reader's wish.

    As in HTTP, a condition on the ETag overrules its twin on the time.
    """
    if etags := headers.get(f"{prefix}if-match"):
        require_match(etags, found)
    elif _is_newer(found, headers.get(f"{prefix}if-unmodified-since", "")):
        raise failed()
    if etags := headers.get(f"{prefix}if-none-match"):
        return not _matches(etags, found)
    return _is_newer(found, headers.get(f"{prefix}if-modified-since", "")) is not False


def require_writable(headers: Mapping[str, str], present: StoredObject | None) -> None:
    require_match(headers.get("if-match"), present)
    if present and "if-none-match" in headers:
        raise failed()


def require_match(etags: str | None, found: StoredObject | None) -> None:
    if etags is None:
        return
    if not found:
        raise no_such_key()
    if not _matches(etags, found):
        raise failed()


def require_version(version: str | None, code: str = "InvalidArgument") -> None:
    """Answer as S3 does in a bucket that has never kept versions."""
    if version not in (None, _ONLY_VERSION):
        message = "Invalid version id specified. sagedock keeps no versions, so leave it out."
        raise ServiceError(code, message)


def failed() -> ServiceError:
    return ServiceError("PreconditionFailed", "A condition of the request does not hold.", 412)


def _matches(etags: str, found: StoredObject) -> bool:
    return any(each.strip(' "') in ("*", found.etag) for each in etags.split(","))


def _is_newer(found: StoredObject, date: str) -> bool | None:
    """None if there is no date that can be read, which HTTP takes as no condition."""
    try:
        parsed = parsedate_tz(date)
        return int(found.modified) > mktime_tz(parsed) if parsed else None
    except (ValueError, OverflowError):
        return None
