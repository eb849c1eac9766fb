"""`asyncio.timeout`, which Python 3.10 lacks. Its `wait_for` can swallow a cancellation."""

import sys

__all__ = ["timeout"]

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    import asyncio
    from collections.abc import AsyncIterator
    from contextlib import asynccontextmanager

    import async_timeout

    @asynccontextmanager
    async def timeout(seconds: float | None) -> AsyncIterator[None]:
        try:
            async with async_timeout.timeout(seconds):
                yield
        except asyncio.TimeoutError:
            raise TimeoutError from None
