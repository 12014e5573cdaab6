"""Giving freed memory back to the system."""

import ctypes
import sys

# glibc maps a block of this size on its own, and so cannot fit it into what smaller ones have freed.
_MAPPED_BYTES = 32 * 2**20


def make_way_for(size_bytes: int) -> None:
    """Before arrays of this size are made. The peak would otherwise count them on top of activations long freed."""
    if size_bytes >= _MAPPED_BYTES and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
