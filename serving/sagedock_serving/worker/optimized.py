"""A worker's part in serving an optimized artifact. It leaves any GPU to the executor."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sagedock_serving import optimization
from sagedock_serving.errors import describe
from sagedock_serving.executor import addresses
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.optimization import stored
from sagedock_serving.protocol import EXECUTOR_PATIENCE, ORDINARY_WAY, STARTING_OVER, Load
from sagedock_serving.settings import Settings
from sagedock_serving.weight_files import Store

if TYPE_CHECKING:
    from sagedock_serving.optimization.guarded import GuardedEngine


class Optimized:
    def __init__(
        self,
        artifact: OpenedArtifact,
        order: Load,
        settings: Settings,
        load_again: Callable[[], NoReturn],
    ) -> None:
        self._artifact, self._order = artifact, order
        self._load_again: Callable[[], NoReturn] | None = load_again if order.first else None
        self._note = Path(order.scratch, ORDINARY_WAY)
        is_wanted = settings.optimized and not self._note.exists()
        self._proofs = optimization.read(artifact, order.name) if is_wanted else []
        self.hides_gpus = any(proof.for_gpu for proof in self._proofs)
        self.uses_executor = any(proof.in_executor for proof in self._proofs)
        self.engines: list[GuardedEngine] = []

    @property
    def joins(self) -> bool:
        """Whether more workers than cores would keep the executor busier."""
        return any(engine.gains_from_callers for engine in self.engines)

    @contextlib.contextmanager
    def hiding_gpus(self) -> Iterator[None]:
        """If the executor is to have them, give the handler the machine that it was proven on."""
        if self.hides_gpus:
            import torch

            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            # Every use of CUDA begins here. It is private, until torch has a hook for that.
            torch.cuda._lazy_init = lambda: self.give_up("its handler uses CUDA itself")
        try:
            yield
        except Exception as error:
            self.give_up(f"it does not load without a GPU ({describe(error)})")
            raise

    def attach(self, handler: object, store: Store, request_timeout: float) -> None:
        address = addresses.choose(Path(self._order.scratch).parent, self._order.serial)
        patience = request_timeout * EXECUTOR_PATIENCE
        executor = stored.ExecutorAccess(address, store, patience, self.give_up)
        self.engines = optimization.attach(
            handler, self._artifact, self._proofs, executor, self._order.name
        )
        self._load_again = None

    def give_up(self, reason: str) -> None:
        """If the GPU was hidden, start over with it.

        After the first load that is left to the front, which must measure the model again.
        """
        if self.hides_gpus:
            log.warning("Model %r is served the ordinary way: %s", self._order.name, reason)
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.touch()
            if self._load_again:
                self._load_again()
            os._exit(STARTING_OVER)
