"""Checks that a request was signed with one of our keys. botocore computes the signatures."""

import calendar
import hashlib
import hmac
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from aiohttp import web
from botocore import auth
from botocore.awsrequest import AWSRequest, HTTPHeaders
from botocore.credentials import Credentials
from botocore.utils import normalize_url_path

from sagedock.service.errors import ServiceError
from sagedock.service.protocol import rules

UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"
PRESIGNING = {"AWSAccessKeyId", "Expires", "Signature", "X-Amz-Algorithm", "X-Amz-Credential"}
PRESIGNING |= {"X-Amz-Date", "X-Amz-Expires", "X-Amz-Signature", "X-Amz-SignedHeaders"}
"""The parameters that sign an address."""
_FIX = "Use the variables that `sagedock up` prints."


@dataclass(frozen=True)
class Signature:
    """The signature that a request carries. It proves nothing until `verify` has returned."""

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
        """Raise unless it is right. `digest` is the body's SHA-256, or what S3 allows for it."""
        try:
            expected = self._version_4(digest) if self.headers else self._version_2()
        except ValueError:  # text that is not UTF-8
            expected = None
        _require_same(self.value, expected)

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
            rules.check("s3 presigned address", {"seconds": int(fields["Expires"])})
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
        signed.context["timestamp"] = self.timestamp
        signer = auth.SigV4Auth(self.key, self.service, self.region)
        # botocore's own canonical request would choose the headers, and hash the body itself.
        canonical = [
            request.method,
            path if self.service == "s3" else quote(normalize_url_path(path), safe="/~"),
            signer.canonical_query_string(signed),
            signer.canonical_headers(signed.headers) + "\n",
            signer.signed_headers(signed.headers),
            digest,
        ]
        return str(signer.signature(signer.string_to_sign(signed, "\n".join(canonical)), signed))

    def _version_2(self) -> str:
        request, signer = self.request, auth.HmacV1Auth(self.key)
        amz = signer.canonical_custom_headers(HTTPHeaders.from_pairs(request.headers.items()))
        lines = [
            request.method,
            *(request.headers.get(name, "").strip() for name in ("Content-MD5", "Content-Type")),
            request.query["Expires"],
            *([amz] if amz else []),
            signer.canonical_resource(urlsplit(f"http://service{request.raw_path}")),
        ]
        return str(signer.sign_string("\n".join(lines)))


class ChunkSignatures:
    """Checks an aws-chunked body, in which each signature also covers the one before it."""

    def __init__(self, first: Signature) -> None:
        self._previous, self._timestamp = first.value, first.timestamp
        self._signer = auth.SigV4Auth(first.key, first.service, first.region)
        self._request = AWSRequest()
        self._request.context["timestamp"] = first.timestamp

    def verify_chunk(self, digest: str, signature: str) -> None:
        self._verify(signature, "PAYLOAD", auth.EMPTY_SHA256_HASH, digest)

    def verify_trailer(self, headers: Mapping[str, str], signature: str) -> None:
        text = "".join(f"{name}:{value}\n" for name, value in sorted(headers.items()))
        self._verify(signature, "TRAILER", hashlib.sha256(text.encode()).hexdigest())

    def _verify(self, signature: str, kind: str, *digests: str) -> None:
        scope = self._signer.credential_scope(self._request)
        lines = [f"AWS4-HMAC-SHA256-{kind}", self._timestamp, scope, self._previous, *digests]
        _require_same(signature, self._signer.signature("\n".join(lines), self._request))
        self._previous = signature


def _require_same(signature: str, expected: str | None) -> None:
    if not expected or not _same(signature, expected):
        message = f"The signature does not match the request and the secret key. {_FIX}"
        raise ServiceError("SignatureDoesNotMatch", message, 403)


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
