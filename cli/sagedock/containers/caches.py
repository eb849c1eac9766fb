"""Adds the caches of requirements and downloads to a launch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from sagedock.containers.runner import Launch
from sagedock.containers.volumes import Volume
from sagedock.events import say
from sagedock.images.catalogue import Image
from sagedock.storage.run_cache import DOWNLOADS, REQUIREMENTS, RunCache
from sagedock_contract.cache_entries import FOLDER_VARIABLE

_REQUIREMENTS_AS_SEEN = PurePosixPath("/var/cache/sagedock/requirements")
_HOME = PurePosixPath("/root")


@contextmanager
def with_caches(launch: Launch, image: str, *, in_container: bool) -> Iterator[Launch]:
    """Add the caches to a launch that asks for them. This lasts as long as its instance."""
    with ExitStack() as stack:
        if launch.cached and (not in_container or Image.identify(image)):
            cache = RunCache.from_environment()
            try:
                stack.enter_context(cache.in_use())
            except OSError as error:
                say(
                    f"Cannot use the cache in {cache.folder}: {error.strerror}. "
                    "Point SAGEDOCK_RUN_CACHE_DIR at a folder that you can write."
                )
            else:
                launch = _mounted(launch, cache, image) if in_container else _named(launch, cache)
        yield launch


def _named(launch: Launch, cache: RunCache) -> Launch:
    """Name the cache of requirements. A local process keeps downloads in the user's home."""
    offer = {FOLDER_VARIABLE: str(cache.folder / REQUIREMENTS)}
    return replace(launch, environment={**offer, **launch.environment})


def _mounted(launch: Launch, cache: RunCache, image: str) -> Launch:
    """Mount the caches where libraries look by default, so any setting of the user's wins."""
    targets = {REQUIREMENTS: _REQUIREMENTS_AS_SEEN}
    # An image that extends ours may have models of its own there, which a mount would hide.
    if image.startswith("sagedock/"):
        targets |= {kind: _HOME / place for kind, place in DOWNLOADS.items()}
    volumes = {
        kind: Volume(cache.folder / kind, target)
        for kind, target in targets.items()
        if not any(_overlap(target, own.target) for own in launch.volumes)
    }
    offer = {FOLDER_VARIABLE: str(_REQUIREMENTS_AS_SEEN)} if REQUIREMENTS in volumes else {}
    return replace(
        launch,
        volumes=[*launch.volumes, *volumes.values()],
        environment={**offer, **launch.environment},
    )


def _overlap(one: PurePosixPath, other: PurePosixPath) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
