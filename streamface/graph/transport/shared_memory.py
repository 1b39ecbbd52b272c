"""Memory that a run's processes share. It has no name, so it cannot outlive them.

On Linux it is not part of /dev/shm, which Docker limits to 64 MB. Pages are allocated on use.
"""

import ctypes
import mmap
import os
import secrets
import sys

from streamface.errors import StreamfaceError

_MFD_CLOEXEC = 1


class SharedMemory:
    def __init__(self, size: int, handle: int | str | None = None) -> None:
        """Create a block or, given the `handle` of one, attach to it."""
        try:
            if sys.platform == "win32":
                self.handle = handle or f"streamface-{secrets.token_hex(16)}"
                self.buffer = mmap.mmap(-1, size, tagname=str(self.handle))
            else:
                self.handle: int | str = _create_memory_file(size) if handle is None else handle
                self.buffer = mmap.mmap(int(self.handle), size)
        except OSError as error:
            raise StreamfaceError(
                f"Cannot set up {size >> 20} MB of shared memory: {error.strerror}. "
                "Increase the memory limit, or use --pipeline single."
            ) from None

    @property
    def descriptors(self) -> list[int]:
        """The file descriptors that a worker process must inherit."""
        return [self.handle] if isinstance(self.handle, int) else []

    def get_float_view(self, byte_offset: int, count: int) -> memoryview[float]:
        return memoryview(self.buffer)[byte_offset : byte_offset + count * 8].cast("d")

    def close(self) -> None:
        """Close the descriptor. The memory is unmapped when its last view is garbage collected."""
        for descriptor in self.descriptors:
            os.close(descriptor)


def _create_memory_file(size: int) -> int:
    """A descriptor of `size` bytes of RAM. Never a temporary file, which is written to disk."""
    descriptor = _create_memfd() if sys.platform == "linux" else _create_posix_shared_memory()
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _create_memfd() -> int:
    # Through libc, because portable Linux builds of Python lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"streamface", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _create_posix_shared_memory() -> int:
    import _posixshmem  # `multiprocessing.shared_memory` wraps it, but hides the descriptor.

    name = f"/streamface-{secrets.token_hex(8)}"  # macOS allows 31 characters.
    descriptor = _posixshmem.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    _posixshmem.shm_unlink(name)
    return descriptor
