"""From a fork to a worker that holds a model, or to the reason why not."""

import asyncio
import errno

from sagedock_contract.runtime import limits
from sagedock_serving.errors import HttpError
from sagedock_serving.front.forks import Forks
from sagedock_serving.front.sizing import memory_reserve
from sagedock_serving.front.worker import Worker
from sagedock_serving.protocol import Load, Loaded
from sagedock_serving.settings import MIB, Settings

_EXHAUSTION = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


async def start_worker(forks: Forks, order: Load, settings: Settings) -> tuple[Worker, Loaded]:
    try:
        async with asyncio.timeout(settings.load_timeout):
            return await _fork_and_load(forks, order)
    except TimeoutError:
        raise HttpError(
            504,
            f"Loading took more than {settings.load_timeout:g} s. "
            "Raise SAGEMAKER_STARTUP_TIMEOUT to allow it.",
        ) from None
    except OSError as error:
        status = 507 if error.errno in _EXHAUSTION else 500
        raise HttpError(status, f"Its worker could not start: {error}.") from None
    except HttpError as error:
        # The victim may have been the worker or a child of it, such as pip.
        if "SIGKILL" in error.message and forks.oom_kills.just_happened():
            raise _out_of_memory("Memory ran out") from None
        raise


def require_memory_reserve() -> None:
    reserve = memory_reserve()
    if limits.memory_available() < reserve:
        raise _out_of_memory(f"Less than {reserve // MIB} MiB would be left for requests")


async def _fork_and_load(forks: Forks, order: Load, retry: bool = True) -> tuple[Worker, Loaded]:
    worker = await forks.take()
    try:
        return worker, await worker.load(order)
    except BaseException as error:
        await worker.stop()
        # A spare that had just died says nothing about the model.
        if not (retry and worker.left_order_unread and isinstance(error, HttpError)):
            raise
    return await _fork_and_load(forks, order, retry=False)


def _out_of_memory(cause: str) -> HttpError:
    limit = limits.memory_limit() // MIB
    return HttpError(507, f"{cause} (the limit is {limit} MiB). Unload a model, or add memory.")
