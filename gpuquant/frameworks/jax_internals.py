"""The names that differ between the releases of JAX that gpuquant supports."""

from typing import Any

import jax

from gpuquant.core.versions import require_version

require_version("JAX", jax.__version__, (0, 7))

from jax.experimental.buffer_callback import buffer_callback  # noqa: E402 (older ones lack it)

__all__ = ["buffer_callback", "mark_varying", "varying_axes"]


def varying_axes(array: jax.Array) -> frozenset[Any]:
    """The axes of a shard_map along which the array differs between devices."""
    kind = jax.typeof(array)
    return frozenset(
        kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma
    )


def mark_varying(array: jax.Array, axes: frozenset[Any]) -> jax.Array:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, tuple(axes), to="varying")
    return jax.lax.pvary(array, tuple(axes))
