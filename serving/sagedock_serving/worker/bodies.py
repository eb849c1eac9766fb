"""A request's body and its type, as input_fn and transform_fn get them.

AWS gives hooks a `bytearray`, and many test for that class. Others rely on `bytes`, which can be
hashed and which some libraries insist on. No object is exactly both, so the handler's code decides.
"""

import ast
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sagedock_contract import media_types
from sagedock_serving import negotiation
from sagedock_serving.errors import HttpError
from sagedock_serving.handling.artifact import Artifact
from sagedock_serving.handling.context import Exchange
from sagedock_serving.handling.hooks import Hooks
from sagedock_serving.settings import Settings

Body = str | bytes | bytearray
BodyType = Callable[[bytes], bytes | bytearray]
_CLASSES = {"bytes", "bytearray"}
_last_module_before_handler = ""


class _BytesAndBytearray(bytes):
    """Passes `isinstance` for both classes, for a handler that tests for each by itself."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return bytearray

    def __reduce_ex__(self, protocol: Any) -> tuple[type, tuple[bytes]]:
        return bytes, (self[:],)


def mark_start_of_handler() -> None:
    """Whatever is imported after this may be the handler's own."""
    global _last_module_before_handler
    _last_module_before_handler = next(reversed(sys.modules))


def read(exchange: Exchange, as_body: BodyType) -> tuple[Body, tuple[str | None, ...]]:
    """The body, and the spellings of its type to offer. JSON and CSV arrive as text."""
    header = exchange.headers.get("content-type")
    if not header:
        return as_body(exchange.body), (None,)
    if (essence := media_types.essence(header)) in (media_types.JSON, media_types.CSV):
        try:
            text = negotiation.decode_text(exchange.body, negotiation.parse(header))
        except HttpError:
            # AWS decodes only these exact types, and leaves any other to the hook.
            if header == essence:
                raise
        else:
            if header != essence:
                header = essence + negotiation.drop_parameter(header, "charset")[len(essence) :]
            return text, negotiation.spellings(header)
    return as_body(exchange.body), negotiation.spellings(header)


def body_type(hooks: Hooks, artifact: Artifact, settings: Settings) -> BodyType:
    if settings.body_type != "auto":
        return bytes if settings.body_type == "bytes" else bytearray
    if not (reader := hooks.get("transform_fn") or hooks.get("input_fn")):
        return bytes
    sources = [path.read_bytes() for path in _source_files(reader, artifact) if path.is_file()]
    if not any(b"bytearray" in source for source in sources):
        return bytes
    tested = {name for source in sources for name in _classes_tested_alone(source)}
    return (
        _BytesAndBytearray if tested == _CLASSES else bytearray if "bytearray" in tested else bytes
    )


def _source_files(hook: Callable[..., Any], artifact: Artifact) -> set[Path]:
    """The hook's own file, which may be a library's, and the handler's modules."""
    folders = tuple(f"{folder}/" for folder in artifact.import_path)
    names = {getattr(inspect.unwrap(hook), "__globals__", {}).get("__file__")}
    # Newest first, since touching the zygote's modules would copy their pages.
    for name in itertools.takewhile(
        lambda name: name != _last_module_before_handler, reversed(sys.modules)
    ):
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(folders):
            names.add(file)
    return {Path(name) for name in names if name and name.endswith(".py")}


def _classes_tested_alone(source: bytes) -> Iterator[str]:
    """Yields "bytes" or "bytearray" for each type test that accepts only that one of the two."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            operands = node.args[1:]
        elif isinstance(node, ast.Compare):
            operands = node.comparators
        elif isinstance(node, ast.MatchClass):
            operands = [node.cls]
        else:
            continue
        names = (each for operand in operands for each in ast.walk(operand))
        if len(named := {each.id for each in names if isinstance(each, ast.Name)} & _CLASSES) == 1:
            yield from named
