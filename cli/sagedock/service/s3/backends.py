"""The two places where objects can live. Each answers S3's requests, and gives jobs a client."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp
import botocore.session
from aiohttp import web
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError
from yarl import URL

from sagedock.cancellation import check_cancelled
from sagedock.events import ThreadPool
from sagedock.service.account import Account
from sagedock.service.errors import ServiceError
from sagedock.service.protocol.signatures import PRESIGNING, UNSIGNED_PAYLOAD, Signature
from sagedock.service.s3 import api, chunked
from sagedock.service.s3.call import Download, S3Call
from sagedock.service.s3.payloads import Payload
from sagedock.service.state.objects import CHUNK_BYTES, Objects
from sagedock.storage.s3 import Storage
from sagedock.wording import option
from sagedock_contract.errors import UserError

_TRANSFERS_AT_ONCE = 64
_NOT_RELAYED = {"authorization", "connection", "expect", "host", "transfer-encoding", "x-amz-date"}
# The caller knows only the account that the service made up.
_NOT_RELAYED |= {"x-amz-expected-bucket-owner", "x-amz-source-expected-bucket-owner"}


class Backend(Protocol):
    storage: Storage

    async def answer(
        self, request: web.BaseRequest, digest: str, signature: Signature
    ) -> web.StreamResponse:
        """Answer a request to S3. `digest` is what the signature says of the body."""

    async def close(self) -> None: ...


class Embedded:
    """S3 in the home folder."""

    def __init__(self, objects: Objects, url: str, key: Credentials, account: Account) -> None:
        self._objects, self._url, self._key, self._account = objects, url, key, account
        # Its own, since work on other threads waits for these answers.
        self._threads = ThreadPool(_TRANSFERS_AT_ONCE)
        self.storage: Storage = _DirectStorage(self._make_client, objects)

    async def answer(
        self, request: web.BaseRequest, digest: str, signature: Signature
    ) -> web.StreamResponse:
        call = S3Call(self._objects, signature, Payload(signature, digest))
        # Shielded, so that what a download holds is let go even if its caller leaves. Nobody is
        # then left to hear of an error, which asyncio would report as lost.
        sending = asyncio.create_task(self._send(request, call))
        sending.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(sending)

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)

    async def _send(self, request: web.BaseRequest, call: S3Call) -> web.StreamResponse:
        run = functools.partial(asyncio.get_running_loop().run_in_executor, self._threads)
        answer: web.Response | Download = await run(api.answer, self._account, call)
        if isinstance(answer, web.Response):
            return answer
        with answer.held, suppress(ConnectionError):
            await answer.response.prepare(request)
            try:
                while chunk := await run(next, answer.chunks, b""):
                    await answer.response.write(chunk)
            except OSError:  # the caller sees that the body is short
                answer.response.force_close()
        return answer.response

    def _make_client(self) -> Any:
        session = botocore.session.Session({"profile": (None, None, None, None)})
        return session.create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self._url,
            aws_access_key_id=self._key.access_key,
            aws_secret_access_key=self._key.secret_key,
            config=Config(
                proxies={},
                s3={"addressing_style": "path", "use_accelerate_endpoint": False},
                use_fips_endpoint=False,
                use_dualstack_endpoint=False,
            ),
        )


class _DirectStorage(Storage):
    """Copies files without HTTP, which matters for a channel of many small ones."""

    def __init__(self, make_client: Callable[[], Any], objects: Objects) -> None:
        super().__init__(make_client)
        self._objects = objects

    def download_file(self, bucket: str, key: str, path: Path) -> None:
        try:
            with self._objects.reading(bucket, key) as found, path.open("wb") as file:
                for chunk in self._objects.chunks(found):
                    check_cancelled()
                    file.write(chunk)
        except ServiceError as error:
            raise UserError(f"Cannot download s3://{bucket}/{key}: {error}") from None

    def upload_file(
        self, path: Path, bucket: str, key: str, metadata: Mapping[str, str] | None = None
    ) -> None:
        def read() -> bytes:
            check_cancelled()
            return file.read(CHUNK_BYTES)

        headers = {f"x-amz-meta-{name}": value for name, value in (metadata or {}).items()}
        try:
            with path.open("rb") as file:
                self._objects.put(bucket, key, self._objects.write(iter(read, b"")), headers)
        except (ServiceError, UnicodeError) as error:
            raise UserError(f"Cannot upload {path.name!r}: {error}") from None


class Relayed:
    """Another S3. Requests are signed again with the user's credentials, which no client sees."""

    def __init__(self, url: str, region: str) -> None:
        import boto3

        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
            raise UserError(f"Give {option('s3_endpoint')} an address such as https://HOST:PORT.")
        self._url, self._region = url.rstrip("/"), region
        try:
            session = boto3.Session(region_name=region)
            self._credentials = session.get_credentials()
            client = session.client("s3", endpoint_url=self._url)
        except BotoCoreError as error:
            raise UserError(f"Cannot use {url}: {error}.") from None
        if not self._credentials:
            raise UserError(f"There are no credentials for {url}. Set them as for boto3.")
        self._session: aiohttp.ClientSession | None = None
        self._threads = ThreadPool(_TRANSFERS_AT_ONCE)
        self.storage = Storage(lambda: client)

    async def answer(
        self, request: web.BaseRequest, digest: str, signature: Signature
    ) -> web.StreamResponse:
        self._session = self._session or aiohttp.ClientSession(
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(sock_connect=60, sock_read=300),
        )
        headers = _relayed(request.headers)
        body: Any = request.content if request.body_exists else None
        if digest.startswith("STREAMING-"):
            body = _Rechunked(Payload(signature, digest), headers, self._threads)
            headers, digest = body.headers, body.digest
            await body.begin()
        signed = await asyncio.to_thread(self._sign, request, headers, digest)
        response = web.StreamResponse()
        try:
            async with self._session.request(
                request.method,
                URL(signed.url, encoded=True),
                headers=dict(signed.headers),
                data=body,
                allow_redirects=False,
            ) as answer:
                response.set_status(answer.status, answer.reason)
                response.headers.update(_relayed(answer.headers))
                response.headers["Content-Security-Policy"] = "sandbox"
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(body, _Rechunked) and body.refusal:
                raise body.refusal from None
            if not response.prepared:
                message = f"{self._url} did not answer: {error}"
                raise ServiceError("ServiceUnavailable", message, 503) from None
            if request.transport:
                request.transport.close()
        return response

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        await asyncio.to_thread(self._threads.shutdown)

    def _sign(self, request: web.BaseRequest, headers: dict[str, str], digest: str) -> Any:
        path, _, query = request.raw_path.partition("?")
        kept = "&".join(p for p in query.split("&") if p.partition("=")[0] not in PRESIGNING)
        headers["host"] = urlsplit(self._url).netloc
        signed = AWSRequest(request.method, self._url + path + (kept and f"?{kept}"), headers)
        signed.context["digest"] = digest
        _Signer(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(signed)
        return signed


class _Rechunked:
    """An aws-chunked body, checked, and without the signatures that only this service knows."""

    def __init__(self, payload: Payload, headers: dict[str, str], threads: ThreadPool) -> None:
        self._threads, self._pieces = threads, _ending_late(payload.chunks())
        self.refusal: ServiceError | None = None
        """What was wrong with the body. aiohttp reports it as an error of its own."""
        if chunked.TRAILER in headers:
            self._pieces = chunked.encode(self._pieces, payload.trailer)
            self.headers, self.digest = dict(headers), chunked.UNSIGNED
            self.headers.pop("content-length", None)
        else:
            self.headers, self.digest = chunked.without_encoding(headers), UNSIGNED_PAYLOAD
            self.headers["content-length"] = self.headers.pop(chunked.DECODED_LENGTH, "")

    async def begin(self) -> None:
        """Read ahead before anything is sent, since an empty object needs only its headers."""
        await self._advance()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._piece:
            yield self._piece
            try:
                await self._advance()
            except ServiceError as error:
                self.refusal = error
                raise

    async def _advance(self) -> None:
        loop = asyncio.get_running_loop()
        self._piece = await loop.run_in_executor(self._threads, next, self._pieces, b"")


def _ending_late(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Keep the last chunk until all are checked, so that a bad body never arrives whole."""
    held = next(chunks, b"")
    for chunk in chunks:
        yield held
        held = chunk
    yield held


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    """Signs with the digest that the caller gave, since the body is streamed."""

    def payload(self, request: Any) -> str:
        return str(request.context["digest"])


def _relayed(headers: Any) -> dict[str, str]:
    return {n.lower(): value for n, value in headers.items() if n.lower() not in _NOT_RELAYED}
