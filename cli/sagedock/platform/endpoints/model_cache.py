"""Tracks which models are in the container, and which to evict."""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from sagedock.platform.model_folder import Stamp


@dataclass(eq=False)
class CachedModel:
    name: str
    callers: int = 0
    """The requests that hold it, or await its load. It is not evicted while there are any."""
    on_disk: bool = False
    stamp: Stamp = field(default_factory=dict)
    loaded: bool = False
    loading: asyncio.Task[None] | None = None
    leaving: asyncio.Task[None] | None = None

    @property
    def in_use(self) -> bool:
        return bool(self.callers or self.loaded or self.loading or self.leaving)

    @property
    def key(self) -> str:
        return _key(self.name)


def with_model_name(message: str, name: str) -> str:
    """A container's message, with the model's key replaced by the name that callers use."""
    return message.replace(_key(name), json.dumps(name)[1:-1] if message[:1] == "{" else name)


def _key(name: str) -> str:
    """Its name in the container: safe in a URL or path, and recognisable in a log."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"m{digest}-{re.sub(r'[^a-zA-Z0-9]', '-', name)[-40:]}"


class ModelCache:
    def __init__(self, evict: Callable[[CachedModel, str], None]) -> None:
        """`evict` must set the model's `leaving` at once, and `remove` it when it has left."""
        self._evict = evict
        self._by_last_use: dict[CachedModel, None] = {}
        self._awaiting_idle = 0
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._by_last_use)

    @property
    def loaded(self) -> int:
        """How many are loaded. The rest hold a place while they load."""
        return sum(model.loaded for model in self._by_last_use)

    def add(self, model: CachedModel) -> None:
        self._by_last_use[model] = None

    def remove(self, model: CachedModel) -> None:
        model.loaded = False
        self._by_last_use.pop(model, None)
        self.notify()

    def release(self, model: CachedModel) -> None:
        """Note that a caller has finished with the model."""
        model.callers -= 1
        if model in self._by_last_use:
            del self._by_last_use[model]
            self.add(model)
        self.notify()

    def admits(self, model: CachedModel) -> bool:
        """Whether it takes a new caller. None may starve a load that needs an idle model."""
        return not model.leaving and not (model.loaded and self._awaiting_idle)

    def idle(self) -> CachedModel | None:
        """The least recently used model that nobody is calling."""
        return next(
            (m for m in self._by_last_use if m.loaded and not (m.callers or m.leaving)), None
        )

    async def shrink_to(self, most: int, reason: str) -> None:
        while len(self) > most:
            if sum(not model.leaving for model in self._by_last_use) <= most:
                await self.change()
            elif victim := self.idle():
                self._evict(victim, reason)
                self.notify()
            else:
                await self._await_idle()
        self.notify()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.change()

    async def change(self) -> None:
        await self._changed.wait()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _await_idle(self) -> None:
        self._awaiting_idle += 1
        try:
            await self.change()
        finally:
            self._awaiting_idle -= 1
