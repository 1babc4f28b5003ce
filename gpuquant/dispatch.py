"""The path of every call: build a key, and call the function that was compiled for it."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from sys import modules
from typing import Any

import numpy as np

from gpuquant import backends, frameworks
from gpuquant.arrays import NUMPY, SIGNATURE_OF, Library, is_native, to_spec
from gpuquant.backends.families import Family, without_sizes
from gpuquant.backends.lowering import lower
from gpuquant.backends.protocol import Backend
from gpuquant.backends.straight_line import Call, Specialize
from gpuquant.core.operation import Operation, Result
from gpuquant.core.plan import Plan
from gpuquant.core.spec import Array, Spec
from gpuquant.core.symbols import Trace

_CACHED_CALLS = 1024
"""The most calls that each operation keeps. Ragged data would otherwise fill memory."""
_forced_backend = backends.forced.get


def operation(
    result_type: type[Result] = Any,  # type: ignore[assignment]
    **traits: Any,
) -> Callable[[Callable[..., Plan]], Operation[Result]]:
    """Makes a planner an Operation, with these of its fields."""
    packing = None if result_type is Any else result_type
    return lambda planner: _CachedOperation(planner, packing, **traits)


class _CachedOperation(Operation[Any]):
    def __post_init__(self) -> None:
        super().__post_init__()
        # Typed, because 1, 1.0 and True are equal, but not equally good as an option.
        self._compiled = lru_cache(_CACHED_CALLS, typed=True)(self._compile)
        self._family = lru_cache(_CACHED_CALLS, typed=True)(lambda *key: Family())

    def run(self, operands: Sequence[Any], options: tuple[Any, ...], out: Array = None) -> Any:
        # torch.compile reads this code and does not run it, so no operand could show what it is.
        if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
            from gpuquant.frameworks.torch_ops import call_operator

            return call_operator(self, operands, options, out)
        key = [_forced_backend(), None if out is None else SIGNATURE_OF[type(out)](out), *options]
        for operand in operands:
            key.append(SIGNATURE_OF[type(operand)](operand))
        try:
            function = self._compiled(*key)
        except TypeError:
            if _has_symbolic_size(options):
                return frameworks.adapter("torch").run(self, operands, options, out)
            if (frozen := self._freeze(options)) is None:
                raise
        else:
            return function(operands, options, out)
        return self.run(operands, frozen, out)

    # What tf.autograph.experimental.do_not_convert sets. AutoGraph would rewrite all of gpuquant.
    run.autograph_info__ = None  # type: ignore[attr-defined]

    def plan(self, signatures: Sequence[Any], options: Sequence[Any]) -> Plan:
        return self._plan(self._specs(signatures), options)

    def _plan(self, specs: Sequence[Spec], options: Sequence[Any]) -> Plan:
        return self.planner(*specs, **dict(zip(self.option_names, options, strict=True)))

    def _specs(self, signatures: Sequence[Any]) -> list[Spec]:
        on_gpu = type(signatures[0]) is tuple and signatures[0][0].device is not None
        specs = [to_spec(s, self.operand_name(n), n, on_gpu) for n, s in enumerate(signatures)]
        for spec in specs:
            # Nothing would order the work of another device, or of another library's stream.
            if not spec.is_readable and spec.library is not specs[0].library:
                raise ValueError(
                    f"{spec.name} is in {spec.library}; expected {specs[0].library}, or the host"
                )
        return specs

    def _compile(self, backend: Backend | None, out: Any, *key: Any) -> Call:
        count = len(self.option_names)
        options, signatures = key[:count], (*key[count:], out)
        if any(map(_can_change, options)):
            raise TypeError("an option that can change is no key")
        if foreign := [s for s in signatures if s is not None and not is_native(s)]:
            return partial(frameworks.choose_adapter(foreign).run, self)
        if tuple not in map(type, options):
            return self._place(backend, signatures, options, ())
        # The key has the types of the options, but not those of the items of a tuple.
        known: dict[tuple[type, ...], Call] = {}

        def by_item_types(operands: Sequence[Any], options: tuple[Any, ...], out: Array) -> Any:
            types = tuple([type(item) for o in options if type(o) is tuple for item in o])
            if types not in known:
                known[types] = self._place(backend, signatures, options, types)
            return known[types](operands, options, out)

        return by_item_types

    def _place(
        self,
        forced: Backend | None,
        signatures: Sequence[Any],
        options: tuple[Any, ...],
        item_types: tuple[type, ...],
    ) -> Call:
        """The last of the signatures is that of `out`."""

        def build(backend: Backend, library: Library) -> Call:
            def lower_for(signatures: Sequence[Any], trace: Trace) -> Specialize:
                specs, out = self._specs(signatures[:-1]), signatures[-1]
                plan = self._plan(specs, options)
                out = None if out is None else to_spec(out, "out")
                return lower(plan, specs, out, self.result_type, backend, library, trace)

            key = (backend, library, item_types, *options, *map(without_sizes, signatures))
            return self._family(*key).call_for(signatures, lower_for)

        first = signatures[0]
        return backends.place(forced, first[0] if type(first) is tuple else NUMPY, build)

    def _freeze(self, options: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The options with lists and arrays read into tuples and numbers, if any is such."""
        if not any(map(_can_change, options)):
            return None
        frozen = [*options]
        for position, (name, value) in enumerate(zip(self.option_names, options, strict=True)):
            if _can_change(value):
                spec, array = frameworks.locate(name, value)
                values = spec.library.to_numpy(array)
                if values.ndim > 1 or values.dtype == object:
                    raise TypeError(f"{name} is {value!r}; expected a plain value") from None
                frozen[position] = tuple(values.tolist()) if values.ndim else values.item()
        return tuple(frozen)


def _has_symbolic_size(options: tuple[Any, ...]) -> bool:
    """Whether an option holds a symbolic size from torch's tracers, which cannot be in a key."""
    groups = (option if isinstance(option, list | tuple) else (option,) for option in options)
    return any(hasattr(item, "node") for group in groups for item in group)


def _can_change(option: Any) -> bool:
    return _is_mutable(type(option))  # type: ignore[arg-type]


@lru_cache
def _is_mutable(kind: type) -> bool:
    is_array = hasattr(kind, "__array__") and not issubclass(kind, np.generic)
    return is_array or kind.__hash__ is None
