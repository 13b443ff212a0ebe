"""Tunes glibc's allocator in our own workers. Any other process may be the user's, and is left as it is.

By default glibc maps each large array afresh. Whisper makes many, and so spends a sixth of its time on page faults.
"""

import ctypes

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_is_ours = False


def use_one_arena() -> None:
    """Call this in the server that forks workers, before it has threads. No other arena can hold a large array."""
    global _is_ours
    _is_ours = hasattr(ctypes.CDLL(None), "mallopt")
    if _is_ours:
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Have this process use the memory of freed arrays again, if it is a worker."""
    if _is_ours:
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 1 << 30)
