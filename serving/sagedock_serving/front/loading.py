"""Forks a worker and loads a model in it, or explains why that failed."""

import errno

from sagedock_contract.runtime import limits
from sagedock_serving.errors import HttpError
from sagedock_serving.front.cards import Card
from sagedock_serving.front.exits import ProcessDied
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.sizing import memory_reserve
from sagedock_serving.front.timeouts import timeout
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.protocol import Load, Loaded, ZygoteWanted
from sagedock_serving.settings import MIB, Settings

_EXHAUSTION = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


async def start_worker(
    factory: WorkerFactory, order: Load, settings: Settings
) -> tuple[WorkerHandle, Loaded]:
    earlier_kills = factory.oom_kills.count()
    try:
        async with timeout(settings.load_timeout):
            with factory.cards.loading_on(order.serial):
                return await _fork_and_load(factory, order)
    except TimeoutError:
        raise HttpError(
            504,
            f"Loading took more than {settings.load_timeout:g} s. "
            "Raise SAGEMAKER_STARTUP_TIMEOUT to allow it.",
        ) from None
    except OSError as error:
        status = 507 if error.errno in _EXHAUSTION else 500
        raise HttpError(status, f"Its worker could not start: {error}.") from None
    except ProcessDied as error:
        if factory.oom_kills.explain(error.ending):
            raise _out_of_memory("Memory ran out") from None
        raise
    except HttpError as error:
        # The worker survived, but one of its children, such as pip, may have been killed.
        if factory.oom_kills.count() > earlier_kills:
            raise _out_of_memory(f"{error.message.rstrip('.')}. Memory ran out") from None
        raise


def require_memory_reserve(available: int) -> None:
    reserve = memory_reserve(limits.memory_limit())
    if available < reserve:
        raise _out_of_memory(f"Less than {reserve // MIB} MiB would be left for requests")


def require_gpu_reserve(gpu: int, card: Card) -> None:
    reserve = memory_reserve(card.total)
    if card.free < reserve:
        raise HttpError(
            507,
            f"Less than {reserve // MIB} MiB of GPU {gpu} would be left for requests "
            f"(it has {card.total // MIB} MiB). Unload a model, or use a larger GPU.",
        )


async def _fork_and_load(
    factory: WorkerFactory, order: Load, retry: bool = True
) -> tuple[WorkerHandle, Loaded]:
    worker = await factory.take()
    try:
        loaded = await worker.load(order)
        if isinstance(loaded, ZygoteWanted):
            if forked := await factory.derived.fork(loaded, order, worker):
                original, worker = worker, forked
                try:
                    await original.stop()
                finally:
                    await factory.release(original)
            needs, loaded = loaded, await worker.load(order)
            assert isinstance(loaded, Loaded)
            if loaded.imported:
                factory.derived.import_in_background(needs, order, worker, loaded.imported)
        await factory.memory.count(worker.pid)
        return worker, loaded
    except BaseException as error:
        await worker.stop()
        await factory.release(worker)
        # A spare that had just died says nothing about the model.
        if not (retry and worker.left_order_unread and isinstance(error, HttpError)):
            raise
    return await _fork_and_load(factory, order, retry=False)


def _out_of_memory(cause: str) -> HttpError:
    limit = limits.memory_limit() // MIB
    return HttpError(507, f"{cause} (the limit is {limit} MiB). Unload a model, or add memory.")
