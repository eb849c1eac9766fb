"""Notices every write to some memory, however it is made, without reading all of that memory.

Linux copies a page of a private file mapping when it is first written, counts that as a page fault,
and marks the copy in /proc/self/pagemap. So whole pages are mapped from a file that never changes.
All other bytes are compared with a copy, and so is everything on a kernel that hides those signs.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Iterable, Iterator
from pathlib import Path

from sagedock_serving import weight_files

_PAGE = mmap.PAGESIZE
# Fewer pages are quicker to compare than to look up.
_FEWEST_PAGES = 4
_FILE_NAME = "sagedock-weights"
_ENTRY_BYTES = 8
# The last byte of a page's entry says whether it is in memory, in swap, and still the file's.
_RESIDENT_OR_SWAPPED, _OF_FILE = 0xC0, 0x20
_UNWRITTEN = bytes(n for n in range(256) if n & _OF_FILE or not n & _RESIDENT_OR_SWAPPED)


class WriteWatch:
    """Watches ranges of addresses, which the caller keeps allocated."""

    def __init__(self, spans: Iterable[range]) -> None:
        self._mapped: list[range] = []
        compared = []
        mappings = list(_mappings()) if _kernel_shows_writes() else []
        for span in _merged(spans):
            pages = range(span.start + -span.start % _PAGE, span.stop - span.stop % _PAGE)
            if len(pages) >= _FEWEST_PAGES * _PAGE and _back_with_file(pages, mappings):
                self._mapped.append(pages)
                compared += [range(span.start, pages.start), range(pages.stop, span.stop)]
            else:
                compared.append(span)
        self._views = [memory_at(span) for span in compared if span]
        self._copies = list(map(bytes, self._views))
        self._faults = -1

    def is_unchanged(self) -> bool:
        if self._mapped and (faults := _page_faults()) != self._faults:
            if _any_written(self._mapped):
                return False
            self._faults = faults
        # Unlike ==, this is a memcmp.
        return all(map(bytes.startswith, self._copies, self._views))


def memory_at(span: range) -> memoryview:
    return memoryview((ctypes.c_char * len(span)).from_address(span.start))


def _merged(spans: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for span in sorted(spans, key=lambda each: each.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def _mappings() -> Iterator[tuple[range, bool, bool]]:
    """Each one's addresses, whether it is private, and whether its file is known not to change."""
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")[:-1]:
        addresses, access, _ = line.split(maxsplit=2)
        start, stop = (int(edge, 16) for edge in addresses.split("-"))
        is_fixed_file = f"/memfd:{_FILE_NAME} " in line or weight_files.is_weight_file(line)
        yield range(start, stop), access.endswith("p"), is_fixed_file


def _back_with_file(pages: range, mappings: list[tuple[range, bool, bool]]) -> bool:
    """Make these an unwritten mapping of a file, if they are not one yet and safely can be."""
    kinds = [kind for at, *kind in mappings if at.start < pages.stop and pages.start < at.stop]
    # Another process may write to shared memory.
    if not (kinds and all(is_private for is_private, _ in kinds)):
        return False
    if all(is_fixed_file for _, is_fixed_file in kinds) and not _any_written([pages]):
        return True
    if not weight_files.has_other_threads():
        with contextlib.suppress(OSError):
            _move_into_file(pages)
            return True
    return False


def _move_into_file(pages: range) -> None:
    """The pages keep their address, so every view and alias of them stays valid."""
    descriptor = weight_files.memory_file(_FILE_NAME)
    with open(descriptor, "wb") as file:
        file.write(memory_at(pages))
        file.flush()
        weight_files.map_privately(descriptor, len(pages), at=pages.start)


def _any_written(spans: list[range]) -> bool:
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for span in spans:
            size, offset = (n // _PAGE * _ENTRY_BYTES for n in (len(span), span.start))
            entries = os.pread(pagemap.fileno(), size, offset)
            flags = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
            if len(entries) != size or flags.translate(None, _UNWRITTEN):
                return True
    return False


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


@functools.cache
def _kernel_shows_writes() -> bool:
    """Whether the kernel shows a write to a trial page. gVisor, for one, does not."""
    with contextlib.suppress(OSError), mmap.mmap(-1, _PAGE) as scratch:
        start = ctypes.addressof(ctypes.c_char.from_buffer(scratch))
        _move_into_file(page := range(start, start + _PAGE))
        value = scratch[0]
        was_written, faults = _any_written([page]), _page_faults()
        scratch[0] = value + 1
        return _page_faults() > faults and not was_written and _any_written([page])
    return False
