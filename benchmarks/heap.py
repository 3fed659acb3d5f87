"""Reads the heap usage of glibc's allocator."""

import ctypes

_HEAP = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Heap(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _HEAP.split())


def allocated_bytes() -> int:
    """Returns the bytes in use. Unlike resident memory, this excludes cached free memory."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    heap = mallinfo2()
    return int(heap.uordblks + heap.hblkhd)
