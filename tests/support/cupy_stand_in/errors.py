"""The errors that the emulator and the PTX executor both raise."""


class KernelFault(Exception):
    """A kernel did something that a GPU would not forgive, or that cannot be checked here."""


class DriverError(RuntimeError):
    """The driver refused a call."""
