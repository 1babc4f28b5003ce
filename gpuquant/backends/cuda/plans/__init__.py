"""Launch plans: which kernel, on how many blocks, with what fields. Pure functions.

Each module here plans the kernel file of the same name.
"""

from gpuquant.backends.cuda.plans.blocks import plan_blocks
from gpuquant.backends.cuda.plans.histogram import plan_histogram
from gpuquant.backends.cuda.plans.image import plan_images
from gpuquant.backends.cuda.plans.kernel import Plan, Request
from gpuquant.backends.cuda.plans.many import plan_many
from gpuquant.backends.cuda.plans.map import plan_map, plan_pitched
from gpuquant.backends.cuda.plans.reduce import plan_reduce
from gpuquant.geometry import Blocks, Geometry, Histogram, Images, Pitched

__all__ = ["Plan", "Request", "plan", "plan_many"]


def plan(request: Request, geometry: Geometry) -> Plan:
    match geometry:
        case Pitched():
            return plan_pitched(request, geometry)
        case Blocks():
            return plan_blocks(request, geometry)
        case Histogram():
            return plan_histogram(request, geometry)
        case Images():
            return plan_images(request, geometry)
        case _:
            return (plan_reduce if request.scheme.tally_size else plan_map)(request, geometry)
