"""The stand-in for CuPy that the emulator and the PTX executor share."""

from tests.support.cupy_stand_in.errors import KernelFault
from tests.support.cupy_stand_in.module import CupyStandIn

__all__ = ["CupyStandIn", "KernelFault"]
