"""The one exception that means "the input is wrong", as opposed to "probvc is wrong"."""


class InputError(ValueError):
    """A user's mistake. The command line prints its message, without a traceback, and exits 2."""
