"""Each thread's current device and context, by the rules of CUDA 12 and later."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

DEVICE_COUNT = 2
NO_CONTEXT = 0
# Far from the device numbers, so that mistaking one for the other shows.
FIRST_HANDLE = 0x1000


class ThreadState(threading.local):
    context = NO_CONTEXT
    last_set_device = 0


class Contexts:
    """`created` holds the numbers of the devices whose primary context exists."""

    def __init__(self):
        self.created = set()
        self._thread = ThreadState()

    def install(self, cuda):
        cuda.Device = self._on_device
        cuda.runtime.getDevice = self.get_device
        cuda.runtime.setDevice = self._set_device
        cuda.runtime.getDeviceCount = lambda: DEVICE_COUNT
        cuda.driver = SimpleNamespace(
            ctxGetCurrent=lambda: self._thread.context, ctxSetCurrent=self._set_context
        )

    def reset(self):
        self.created.clear()
        self._thread = ThreadState()

    def get_device(self):
        if self._thread.context == NO_CONTEXT:
            return self._thread.last_set_device
        return self._thread.context - FIRST_HANDLE

    def activate(self):
        """What every call that needs a context does first. Returns the current device."""
        device = self.get_device()
        self.created.add(device)
        self._thread.context = FIRST_HANDLE + device
        return device

    def _set_device(self, device):
        if device not in range(DEVICE_COUNT):
            raise OSError("cudaErrorInvalidDevice")
        self._thread.last_set_device, self._thread.context = device, NO_CONTEXT
        self.activate()

    def _set_context(self, context):
        if context != NO_CONTEXT and context - FIRST_HANDLE not in self.created:
            raise OSError("CUDA_ERROR_INVALID_CONTEXT")
        self._thread.context = context

    @contextmanager
    def _on_device(self, device):
        earlier = self.get_device()
        self._set_device(device)
        try:
            yield
        finally:
            self._set_device(earlier)
