"""Keeps freed tensors in the heap. glibc hands large ones back, and every step then faults them in anew."""

import ctypes
import platform
import sys

TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
# Other threads allocate in heaps of 64 MB, which only the pad keeps.
REUSING = {MMAP_THRESHOLD: 2**30, TRIM_THRESHOLD: 2**31 - 1, TOP_PAD: 2**27}
# Once set, glibc's thresholds no longer adapt. These are the values at which they would have stopped rising.
USUAL = {MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26, TOP_PAD: 2**17}

_is_on = False


def reuse_freed_memory(on: bool) -> None:
    """This holds for the whole process."""
    global _is_on
    # Elsewhere libc_ver reads Python's own executable, which the Microsoft Store's does not allow.
    if on != _is_on and sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        libc, _is_on = ctypes.CDLL(None), on
        for option, value in (REUSING if on else USUAL).items():
            libc.mallopt(option, value)
        if not on:
            libc.malloc_trim(0)
