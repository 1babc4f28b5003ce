"""Every private name of torch that gpuquant uses, each with a public way to the same result.

The public ways are slower. They serve a release in which a private name has moved.
"""

import pkgutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from gpuquant.core.versions import require_version

require_version("torch", torch.__version__, (2, 6))
IS_RECENT = bool(torch.__version__ >= "2.8")
"""Whether Dynamo can follow a change of class, and give a reason for a break in the graph."""


def _private(name: str) -> Any:
    """The object with that private name, or None if this release has moved it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


_guards = _private("torch._C:_dynamo.guards")
_EMPTY = {kind: getattr(_guards, f"_empty_strided_{kind}", None) for kind in ("cpu", "cuda")}
_TensorGuards = getattr(_guards, "TensorGuards", None)
_raw_stream = _private("torch._C:_cuda_getCurrentRawStream")
_current_gpu = _private("torch._C:_cuda_getDevice")
_no_subclasses = _private("torch._C:DisableTorchFunctionSubclass")
_dispatch_modes = _private("torch._C:_len_torch_dispatch_stack")
_has_function_mode = _private("torch._C:_is_torch_function_mode_enabled")
_early_modes = _private("torch._ops:_len_torch_dispatch_stack_pre_dispatch")
_has_functorch = _private("torch._C:_are_functorch_transforms_active")
_is_tracing = _private("torch._C:_is_tracing") or torch.jit.is_tracing
_is_legacy_batch = _private("torch._C:_functorch.is_legacy_batchedtensor")
_HAS_DUAL_LEVEL = hasattr(forward_ad, "_current_level")

SEES_TRANSFORMS = all(
    (_dispatch_modes, _has_function_mode, _early_modes, _has_functorch, _HAS_DUAL_LEVEL)
)
"""Whether active transforms can be detected. If not, every call goes through torch's dispatcher,
which is right under any transform."""


def allocator(
    place: torch.device, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> Callable[[], torch.Tensor]:
    public = partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)
    if (empty := _EMPTY[place.type]) is None:
        return public
    # torch.compile's code allocates this way. It parses no arguments, and takes half the time.
    quick = partial(empty, shape, strides, dtype)
    if place.type == "cpu" or torch.cuda.device_count() == 1:
        return quick
    return partial(_on_own_gpu, place.index, quick, public) if _current_gpu else public


def _on_own_gpu(device: int, quick: Callable[[], Any], public: Callable[[], Any]) -> Any:
    """The quick way takes torch's current device, which can differ from CUDA's."""
    return quick() if _current_gpu() == device else public()


def _part_of(base: torch.Tensor, shape: Any, strides: Any, start: int) -> torch.Tensor:
    return base.as_strided(shape, strides, base.storage_offset() + start)


part_of: Callable[..., torch.Tensor] = getattr(_guards, "_reinterpret_tensor", _part_of)
"""part_of(base, shape, strides, start). The private one skips autograd's records of a view."""


def stream_getter(device: int) -> Callable[[], int]:
    """A function that gives the current stream. The public way takes microseconds longer."""
    if _raw_stream is None:
        return lambda: int(torch.cuda.current_stream(device).cuda_stream)
    return partial(_raw_stream, device)


def guard_for(tensor: torch.Tensor) -> Callable[[torch.Tensor], bool] | None:
    """One quick test that a tensor is of this one's kind.

    It compares the class, type, device, sizes, strides, `requires_grad` and dispatch keys, which
    show a pending negation.
    """
    if _TensorGuards is None:
        return None
    sizes, strides = [[*tensor.shape]], [[*tensor.stride()]]
    guards = _TensorGuards(tensor, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    return guards.check  # type: ignore[no-any-return]


class _Thread(threading.local):
    is_in_operator = False
    """Set while one of our own operators runs, which is below all of torch's transforms."""


THREAD = _Thread()


def is_transformed() -> bool:
    """Whether a tracer, a mode, vmap or forward AD may need to see this thread's operations."""
    if SEES_TRANSFORMS and not (
        _dispatch_modes()
        or _is_tracing()
        or _has_functorch()
        or forward_ad._current_level >= 0
        or (_has_function_mode() and _early_modes())
    ):
        return False
    return not THREAD.is_in_operator


def is_surely_transformed() -> bool:
    return SEES_TRANSFORMS and is_transformed()


def may_have_functorch() -> bool:
    return _has_functorch is None or bool(_has_functorch())


def is_in_forward_mode() -> bool:
    """Whether forward AD is on. If torch hides that, this is False: see `has_unseen_tangent`."""
    return _HAS_DUAL_LEVEL and forward_ad._current_level >= 0


def has_unseen_tangent(tensor: torch.Tensor) -> bool:
    return not _HAS_DUAL_LEVEL and forward_ad.unpack_dual(tensor).tangent is not None


def is_legacy_batch(tensor: torch.Tensor) -> bool:
    """This only improves a message, since such a tensor has no storage and is refused anyway."""
    return _is_legacy_batch is not None and bool(_is_legacy_batch(tensor))


def call_as_plain(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For a subclass's __torch_function__: the call, as if its tensors were plain ones."""
    if _no_subclasses is None:
        return torch.Tensor.__torch_function__(function, (torch.Tensor,), args, kwargs)
    with _no_subclasses():
        return function(*args, **kwargs)


def is_tracers_own(tensor: torch.Tensor, *, fake_only: bool = False) -> bool:
    """Whether the tensor is a tracer's stand-in. The classes have these names in every release."""
    if type(tensor) is torch.Tensor:
        return False
    names = ("FakeTensor", *("FunctionalTensor",) * (not fake_only))
    return any(kind.__name__ in names for kind in type(tensor).__mro__)


def without_shape_guards(operands: Any) -> AbstractContextManager[Any]:
    """A context in which comparing sizes adds no guards, so that torch recompiles less."""
    detect = _private("torch._guards:detect_fake_mode")
    shapes = getattr(detect and detect(operands), "shape_env", None)
    return shapes.suppress_guards() if hasattr(shapes, "suppress_guards") else nullcontext()  # type: ignore[union-attr]


def break_graph(reason: str) -> None:
    """This only improves a message, since torch.compiler.disable breaks the graph too."""
    if IS_RECENT and hasattr(torch._dynamo, "graph_break"):
        torch._dynamo.graph_break(msg=reason)
