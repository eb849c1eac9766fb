"""Reads a tar stream once, from start to end: ustar, GNU and PAX, with their sparse files.

`tarfile` reads a header of any size into memory, takes a damaged one for the archive's end, and
spends longer on parsing alone than GNU tar does on unpacking. Tests compare this with both.
"""

import os
import struct
from collections.abc import Iterator
from functools import partial
from typing import IO

from sagedock_contract.archives.members import MAX_HEADER_BYTES, Budget, Member, MemberKind, copy

_BLOCK = 512
_END = bytes(_BLOCK)
# Name, mode, size, checksum, type, link, magic and prefix.
_HEADER = struct.Struct("100s8s16x12s12x8sc100s8s80x155s12x")
_USTAR = b"ustar\0"
_KINDS: dict[bytes, MemberKind] = {
    **dict.fromkeys((b"0", b"\0", b"7", b"S"), "file"),
    b"1": "hardlink",
    b"2": "symlink",
    b"5": "folder",
}
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_EXTENSIONS = (b"x", b"X", b"g", *_LONG_NAMES)
_SPARSE_MAP = b"GNU.sparse.map"
_SPARSE_FIELDS = (_SPARSE_MAP, b"GNU.sparse.name", b"GNU.sparse.size", b"GNU.sparse.realsize")
_USED_FIELDS = {b"path", b"linkpath", b"size", *_SPARSE_FIELDS}
_MAX_EXTENSIONS_IN_A_ROW = 16

_Fields = dict[bytes, bytes]


def read_members(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    """Yield each member. Take a file's contents before asking for the next."""
    fields: _Fields = {}
    extensions = 0
    while (header := stream.read(_BLOCK)) and header != _END:
        if len(header) < _BLOCK:
            raise EOFError("it ends in the middle of a header")
        name, mode, size_field, checksum, code, link, magic, prefix = _HEADER.unpack(header)
        _verify(header, checksum)
        size = _number(size_field)
        if code in _EXTENSIONS:
            if (extensions := extensions + 1) > _MAX_EXTENSIONS_IN_A_ROW:
                raise ValueError("it has header after header, with no file")
            data = _read_metadata(stream, size + -size % _BLOCK, budget)[:size]
            if code in _LONG_NAMES:
                fields[_LONG_NAMES[code]] = _text(data)
            elif code != b"g":  # Global fields hold comments and owners, which we drop.
                fields |= _pax_fields(data)
            continue
        name = _text(name)
        if prefix[0] and magic.startswith(_USTAR):
            name = b"%b/%b" % (_text(prefix), name)
        if fields:
            name = fields.get(b"GNU.sparse.name") or fields.get(b"path") or name
            size = _decimal(fields[b"size"]) if b"size" in fields else size
        kind = "folder" if code == b"\0" and name.endswith(b"/") else _KINDS.get(code, "special")
        if kind != "file":
            size = 0
        padding, copy_to = -size % _BLOCK, partial(copy, stream, size)
        if kind == "file" and (sparse := _sparse_map(header, fields, size, stream, budget)):
            size, numbers = sparse
            copy_to = partial(_copy_sparse, stream, size, numbers)
        target = fields.get(b"linkpath") or _text(link)
        yield Member(os.fsdecode(name), kind, size, _number(mode), os.fsdecode(target), copy_to)
        _read(stream, padding)
        fields, extensions = {}, 0
    if fields:
        raise EOFError("it ends in the middle of a header")
    # A compressed stream's checksum follows the padding.
    while rest := stream.read(1 << 20):
        budget.charge_metadata(len(rest))


def _verify(header: bytes, checksum: bytes) -> None:
    """Check a header's sum, which counts its own field as spaces. Old programs signed the bytes."""
    excess = sum(header) - sum(checksum) + 8 * ord(" ") - _number(checksum)
    if excess and excess != 256 * sum(byte > 127 for byte in header):
        raise ValueError("a header is damaged")


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """A header's number: octal, or big-endian binary where the first bit is set."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    digits = _text(field).strip() or b"0"
    if not digits.isdigit():
        raise ValueError("a header is damaged")
    return int(digits, 8)


def _decimal(text: bytes) -> int:
    if not text.isdigit():
        raise ValueError("a header is damaged")
    return int(text)


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError("it ends too soon")
    return data


def _read_metadata(stream: IO[bytes], size: int, budget: Budget) -> bytes:
    # A header of one block comes with nearly every member of a PAX archive.
    (budget.charge_metadata if size > _BLOCK else budget.charge_bytes)(size)
    return _read(stream, size)


def _pax_fields(data: bytes) -> _Fields:
    """The fields of a PAX header, each written as `LENGTH KEY=VALUE` and a line feed."""
    fields, extents, start = {}, [], 0
    while start < len(data) and data[start]:
        space = data.find(b" ", start, start + 20)
        end = start + _decimal(data[start : max(space, start)])
        if end <= space or data[end - 1 : end] != b"\n":
            raise ValueError("a header is damaged")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):
            extents.append(value)
        elif key in _USED_FIELDS:
            fields[key] = value
        start = end
    return fields | {_SPARSE_MAP: b",".join(extents)} if extents else fields


def _sparse_map(
    header: bytes, fields: _Fields, stored: int, stream: IO[bytes], budget: Budget
) -> tuple[int, list[int]] | None:
    """A sparse file's size, and the offset and length of each stretch that is stored."""
    if header[156:157] == b"S":
        size, table, more = _number(header[483:495]), bytearray(header[386:482]), header[482]
        while more:
            block = _next_map_block(stream, len(table), budget)
            table += block[:504]
            more = block[504]
        numbers = [_number(bytes(table[at : at + 12])) for at in range(0, len(table), 12)]
    elif _SPARSE_MAP in fields:
        size = _decimal(fields.get(b"GNU.sparse.size", b""))
        numbers = list(map(_decimal, fields[_SPARSE_MAP].split(b",")))
    elif b"GNU.sparse.realsize" in fields:
        size = _decimal(fields[b"GNU.sparse.realsize"])
        table = bytearray(_next_map_block(stream, 0, budget))
        count, found = 2 * _decimal(bytes(table.partition(b"\n")[0])), table.count(b"\n")
        while found <= count:
            block = _next_map_block(stream, len(table), budget)
            table += block
            found += block.count(b"\n")
        numbers = list(map(_decimal, bytes(table).split(b"\n", count + 1)[1 : count + 1]))
        stored -= len(table)
    else:
        return None
    extents = zip(numbers[::2], numbers[1::2], strict=True)
    if not stored == sum(numbers[1::2]) <= size or any(sum(each) > size for each in extents):
        raise ValueError("the map of a sparse file is damaged")
    return size, numbers


def _next_map_block(stream: IO[bytes], so_far: int, budget: Budget) -> bytes:
    if so_far > MAX_HEADER_BYTES:
        raise ValueError(f"the map of a sparse file is larger than {MAX_HEADER_BYTES >> 20} MiB")
    budget.charge_metadata(_BLOCK)
    return _read(stream, _BLOCK)


def _copy_sparse(stream: IO[bytes], size: int, numbers: list[int], descriptor: int) -> None:
    for offset, length in zip(numbers[::2], numbers[1::2], strict=True):
        os.lseek(descriptor, offset, os.SEEK_SET)
        copy(stream, length, descriptor)
    os.ftruncate(descriptor, size)
