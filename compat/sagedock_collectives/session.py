"""What `init()` sets up, and the questions that scripts ask of it."""

from dataclasses import dataclass

from sagedock_collectives import native
from sagedock_collectives.world import World


@dataclass(frozen=True)
class Session:
    world: World
    native_sum: native.NativeSum | None


_session: Session | None = None


def init() -> None:
    global _session
    if _session is None:
        world = World()
        _session = Session(world, native.choose(world))


def shutdown() -> None:
    """MPI cannot start twice, so it is left to end with the process."""


def is_initialized() -> bool:
    return _session is not None


def current() -> Session:
    if _session is None:
        # Libraries such as smdebug catch this very type to learn that Horovod is not in use.
        raise ValueError("The ranks are not initialized. Call init() first.")
    return _session


def rank() -> int:
    return current().world.rank


def size() -> int:
    return current().world.size


def local_rank() -> int:
    return current().world.local_rank


def local_size() -> int:
    return current().world.local_size


def cross_rank() -> int:
    return current().world.cross_rank


def cross_size() -> int:
    return current().world.cross_size
