"""Recognise the many errors that mean "out of memory". It needs no library, since an import may be what fails."""

import errno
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


def address_limit() -> int | None:
    """The bytes of address space that `ulimit -v` leaves this process, if it has set a limit."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, is a failure to get memory."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if isinstance(error, RuntimeError | ImportError | OSError) and any(s in str(error).lower() for s in _SIGNS):
            return True
        error = error.__cause__ or error.__context__
    return False
