"""A pool of shared memory blocks: one worker writes a block, and its last reader releases it.

A block starts with the serial number of its lease. The reader sets that to zero, so releasing a
block needs no message.
"""

import mmap
import secrets
import struct
from collections import defaultdict
from time import monotonic

_SERIAL_NUMBER = struct.Struct("Q")
_HEADER_BYTES = 64
_MIN_BLOCK_BYTES = 1 << 16

type Lease = tuple[int, int]
"""The offset of a block's payload, and the lease's serial number."""


class RingBuffer:
    """The writer's side of one region. Free lists are LIFO, as recent blocks are still cached."""

    def __init__(self, buffer: mmap.mmap, offset: int, size: int, lease_timeout_s: float) -> None:
        """A lease expires after `lease_timeout_s`, because a killed reader never releases it."""
        self._buffer = buffer
        self._start_offset = self._unallocated_offset = offset
        self._end_offset = offset + size
        self._lease_timeout_s = lease_timeout_s
        # Random, because readers may still hold leases from before a restart of the writer.
        self._serial_number = secrets.randbits(62)
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)
        """The offsets of the free blocks, by capacity."""
        self._leased_blocks: list[tuple[int, int, float]] = []
        """The offset, capacity and expiry time of each leased block."""

    def acquire_lease(self, size: int) -> Lease | None:
        """Lease a block for `size` bytes. Returns None if the region is full."""
        capacity = max(_MIN_BLOCK_BYTES, 1 << (size + _HEADER_BYTES - 1).bit_length())
        if not self._free_offsets[capacity]:
            self._reclaim_blocks()
        if not self._free_offsets[capacity] and not self._allocate_block(capacity):
            return None
        offset = self._free_offsets[capacity].pop()
        self._serial_number += 1
        _SERIAL_NUMBER.pack_into(self._buffer, offset, self._serial_number)
        self._leased_blocks.append((offset, capacity, monotonic() + self._lease_timeout_s))
        return offset + _HEADER_BYTES, self._serial_number

    def _reclaim_blocks(self) -> None:
        blocks, self._leased_blocks, now_s = self._leased_blocks, [], monotonic()
        for block in blocks:
            offset, capacity, expiry_s = block
            if now_s < expiry_s and _SERIAL_NUMBER.unpack_from(self._buffer, offset)[0]:
                self._leased_blocks.append(block)
            else:
                self._free_offsets[capacity].append(offset)

    def _allocate_block(self, capacity: int) -> bool:
        if not self._leased_blocks:  # The image size changed, so repartition the same pages.
            self._free_offsets.clear()
            self._unallocated_offset = self._start_offset
        if self._unallocated_offset + capacity > self._end_offset:
            return False
        self._free_offsets[capacity].append(self._unallocated_offset)
        self._unallocated_offset += capacity
        return True


def release_lease(buffer: mmap.mmap, lease: Lease) -> None:
    payload_offset, serial_number = lease
    block_offset = payload_offset - _HEADER_BYTES
    if _SERIAL_NUMBER.unpack_from(buffer, block_offset)[0] == serial_number:
        _SERIAL_NUMBER.pack_into(buffer, block_offset, 0)
