"""The one exception of our own."""


class BackendError(RuntimeError):
    """A backend cannot run. The message names the cause and the remedy."""
