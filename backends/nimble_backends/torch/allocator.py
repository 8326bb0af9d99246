"""Keeps glibc from handing each layer's activations back to the system, only to fault them in again for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_freed_memory(kept_bytes: int = 256 * 2**20) -> None:
    """Let the whole process serve blocks of up to 32 MiB from its heap, and keep up to `kept_bytes` when freed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, kept_bytes)
