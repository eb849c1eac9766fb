"""What `sagedock optimize` adds to an artifact: each module's graph, and what was proven."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sagedock_serving.executor.plan import GraphPlan
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.weight_files import Store

FORMAT = 2
FOLDER = "sagedock-optimized"
_MANIFEST = "manifest.json"

calls: Counter[str] = Counter()
"""This process's calls of optimized modules, by the engine that answered, or "eager"."""
batches: list[tuple[int, bool]] = []
"""For those that the executor answered, the calls in the batch and whether it was captured."""


class CannotOptimize(Exception):
    """Why a module, or one call of it, is left to PyTorch. A clause, for the user to read."""


class Trace(msgspec.Struct, frozen=True):
    """The user's code that a module's calls were seen to run."""

    functions: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    """The globals, attributes and imports that those functions mention."""

    def __or__(self, other: "Trace") -> "Trace":
        return Trace(self.functions | other.functions, self.names | other.names)


class Proof(GraphPlan, frozen=True, kw_only=True):
    path: str
    graph: str
    """A file beside the manifest. It names the module's large weights, and does not hold them."""
    weights: str
    attributes: str
    """Like `weights`, a digest."""
    arguments: str
    scales: list[float]
    """The largest value seen in each output."""
    tolerance: float
    trace: Trace | None = None
    """Format 1 has none, and its graphs were not checked for exactness."""
    in_executor: bool = False
    for_gpu: bool = False
    """Whether the graphs do nearly all of the model's work, so that workers need no GPU."""


@dataclass(frozen=True)
class ExecutorAccess:
    """What a worker needs to use the executor."""

    address: Path
    store: Store
    patience: float
    """The seconds without progress after which the executor is taken to hang."""
    on_failure: Callable[[str], None]
    """Is told why a graph is of no use here."""


class _Header(msgspec.Struct):
    format: int


class _Manifest(_Header):
    code: str
    modules: list[Proof]


def write(folder: Path, artifact: OpenedArtifact, proofs: list[Proof]) -> None:
    manifest = _Manifest(FORMAT, _code_digest(artifact), proofs)
    text = msgspec.json.encode(manifest, order="deterministic")
    (folder / _MANIFEST).write_bytes(msgspec.json.format(text) + b"\n")


def read(artifact: OpenedArtifact) -> list[Proof]:
    path = artifact.folder / FOLDER / _MANIFEST
    if not os.path.exists(path):
        return []
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=_Header).format) not in (1, FORMAT):
            raise CannotOptimize(
                f"{FOLDER} has format {found}, and this image reads up to {FORMAT}"
            )
        manifest = msgspec.json.decode(text, type=_Manifest)
        if manifest.code != _code_digest(artifact):
            raise CannotOptimize("its code has changed since it was optimized")
    except (OSError, ValueError, RecursionError) as error:
        raise CannotOptimize(f"{FOLDER}/{_MANIFEST} cannot be checked ({error})") from None
    return manifest.modules


def _code_digest(artifact: OpenedArtifact) -> str:
    """A digest of the handler and each script near it, wherever the artifact is unpacked."""
    scripts = {
        (str(path.relative_to(root)), hashlib.sha256(path.read_bytes()).hexdigest())
        for root in (artifact.folder, artifact.code)
        for path in root.rglob("[!.]*.py")
        if path.is_file()
    }
    return hashlib.sha256(repr(sorted(scripts)).encode()).hexdigest()
