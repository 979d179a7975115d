"""The sizes and limits that every CUDA GPU has."""

WARP = 32
MAX_THREADS = 1024
"""A block has at most so many."""
MAX_BLOCKS = 2**31 - 1
SHARED_BYTES = 48 * 1024
"""A block may have so much shared memory without opting in to more."""
SECTOR_BYTES = 32
"""Memory reads and writes whole sectors."""
CACHE_LINE_BYTES = 128
