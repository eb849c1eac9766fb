"""Checks that a request was signed with one of our keys. botocore computes the signatures."""

import calendar
import hmac
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from botocore import auth
from botocore.awsrequest import AWSRequest, HTTPHeaders
from botocore.credentials import Credentials

from sagedock.service.errors import ServiceError

UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"
PRESIGNING = {"AWSAccessKeyId", "Expires", "Signature", "X-Amz-Algorithm", "X-Amz-Credential"}
PRESIGNING |= {"X-Amz-Date", "X-Amz-Expires", "X-Amz-Signature", "X-Amz-SignedHeaders"}
"""The parameters that sign an address."""
_FIX = "Use the variables that `sagedock up` prints."


class Version4(auth.SigV4Auth):  # type: ignore[misc]
    """It signs the headers that it is given, and takes the body's digest on trust."""

    def headers_to_sign(self, request: Any) -> Any:
        return request.headers

    def payload(self, request: Any) -> str:
        return str(request.context["digest"])

    def _normalize_url_path(self, path: str) -> str:
        return path if self._service_name == "s3" else str(super()._normalize_url_path(path))


class _Version2(auth.HmacV1QueryAuth):  # type: ignore[misc]
    def _get_date(self) -> str:
        return str(self._expires)


@dataclass(frozen=True)
class Signature:
    """What a request claims. Making one proves only that its sender knows the key's id."""

    request: web.BaseRequest
    key: Credentials
    value: str
    service: str = "s3"
    region: str = ""
    timestamp: str = ""
    headers: tuple[str, ...] = ()
    """Those that it covers. Version 2 names none."""

    @classmethod
    def of(cls, request: web.BaseRequest, keys: Sequence[Credentials]) -> "Signature":
        try:
            key_id, expires, claims = cls._parse(request)
        except (KeyError, ValueError):
            message = f"The request has no signature that can be read. {_FIX}"
            raise ServiceError("AccessDenied", message, 403) from None
        if not (key := next((each for each in keys if _same(key_id, each.access_key)), None)):
            message = f"This service did not make that access key. {_FIX}"
            raise ServiceError("InvalidAccessKeyId", message, 403)
        if expires is not None and time.time() > expires:
            raise ServiceError("AccessDenied", "Request has expired. Sign it again.", 403)
        return cls(request, key, *claims)

    def verify(self, digest: str) -> None:
        """`digest` is the body's SHA-256 in hexadecimal, or what S3 allows in its place."""
        try:
            expected = self._version_4(digest) if self.headers else self._version_2()
        except ValueError:  # text that is not UTF-8
            expected = None
        if not expected or not _same(self.value, expected):
            message = f"The signature does not match the request and the secret key. {_FIX}"
            raise ServiceError("SignatureDoesNotMatch", message, 403)

    @staticmethod
    def _parse(request: web.BaseRequest) -> tuple[str, int | None, tuple[Any, ...]]:
        """The key's id, when the request expires, and the fields from `value` on."""
        query, expires = request.query, None
        if header := request.headers.get("Authorization"):
            listed = header.removeprefix("AWS4-HMAC-SHA256 ").split(",")
            fields = dict(each.strip().split("=", 1) for each in listed)
            fields["Date"] = request.headers["X-Amz-Date"]
        elif "AWSAccessKeyId" in query:
            return query["AWSAccessKeyId"], int(query["Expires"]), (query["Signature"],)
        else:
            fields = {name.removeprefix("X-Amz-"): value for name, value in query.items()}
            signed = calendar.timegm(time.strptime(fields["Date"], auth.SIGV4_TIMESTAMP))
            expires = signed + int(fields["Expires"])
        key_id, _, region, service, _ = fields["Credential"].split("/")
        headers = tuple(fields["SignedHeaders"].split(";"))
        return key_id, expires, (fields["Signature"], service, region, fields["Date"], headers)

    def _version_4(self, digest: str) -> str:
        request = self.request
        path, _, query = request.raw_path.partition("?")
        kept = "&".join(p for p in query.split("&") if not p.startswith("X-Amz-Signature="))
        signed = AWSRequest(request.method, f"http://service{path}?{kept}")
        for name in self.headers:
            for value in request.headers.getall(name, [""]):
                signed.headers[name] = value
        signed.context.update(timestamp=self.timestamp, digest=digest)
        signer = Version4(self.key, self.service, self.region)
        text = signer.string_to_sign(signed, signer.canonical_request(signed))
        return str(signer.signature(text, signed))

    def _version_2(self) -> str:
        request = self.request
        headers = HTTPHeaders.from_pairs(request.headers.items())
        signer = _Version2(self.key, request.query["Expires"])
        address = urlsplit(f"http://service{request.raw_path}")
        return str(signer.get_signature(request.method, address, headers))


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
