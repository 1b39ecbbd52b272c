"""The CPU count, and the thread pool and allocator settings of worker processes."""

import os

# Workers are the unit of parallelism. Libraries' thread pools would only compete for the cores.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    [
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
        "VECLIB_MAXIMUM_THREADS",
    ],
    "1",
)
"""Environment variables. They take effect only if they are set before the library is imported."""

# By default glibc returns each image-sized array to the kernel, so the next one causes page faults.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


def get_cpu_count() -> int:
    """The number of CPUs that this process may run on."""
    return os.process_cpu_count() or 1
