"""Make a want of memory an error that can be reported, and recognise the many errors that mean it.

This module imports no library at its top, since an import may be what fails.
"""

import errno
import os
import sys

_SIGNS = (
    "can't allocate memory",  # torch on a CPU
    "not enough memory",
    "out of memory",
    "size calculation overflowed",
    "bad_alloc",
    "cannot allocate memory",
    "could not create a primitive",  # oneDNN
    "failed to map segment",  # the loader of shared libraries
    "cannot map zero-fill pages",
    "can't start new thread",
)
# Address space that the libraries take as they start, a little more than was measured.
_FOR_NUMPY, _FOR_TORCH, _FOR_SCIPY, _FOR_A_THREAD = (megabytes * 2**20 for megabytes in (150, 500, 150, 80))


def address_limit() -> int | None:
    """The bytes of address space that `ulimit -v` leaves this process, if it has set a limit."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def start_libraries(with_torch: bool) -> None:
    """Under `ulimit -v`, start the numerical libraries now, or raise MemoryError.

    OpenBLAS and OpenMP raise nothing if they cannot get their buffers and threads: they hang, or end the process.
    Both keep what they have once been given.
    """
    if address_limit() is None:
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _require_room(_FOR_NUMPY)
    import numpy as np

    square = np.ones((256, 256))
    np.dot(square, square)
    if with_torch:
        _require_room(0 if "torch" in sys.modules else _FOR_TORCH)
        import torch

        _require_room(_FOR_SCIPY + _FOR_A_THREAD * (torch.get_num_threads() - 1))
        from scipy.linalg.blas import dgemm

        dgemm(1.0, square, square)
        torch.ones(2**20).sum()


def _require_room(size: int) -> None:
    import psutil

    if psutil.Process().memory_info().vms + size > (address_limit() or 0):
        raise MemoryError


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a failure to get memory."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if isinstance(error, RuntimeError | ImportError | OSError) and any(s in str(error).lower() for s in _SIGNS):
            return True
        error = error.__cause__ or error.__context__
    return False
