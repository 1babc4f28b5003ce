"""Numbers that remember how they were computed, so that one lowering serves a family of shapes.

Planners and backends compute with a Symbol as with any integer. Its Trace writes the arithmetic
down as Python, with a condition for each comparison that was made on the way. For other sizes that
meet the conditions, every decision would be the same, and those few lines give the new numbers.
"""

import numbers
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any


class Trace:
    """Lines of Python over the variables n0, n1 and so on. They return None if a condition fails.

    They hold only integers and generated names. Every other value is one of the `constants`.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.is_open = True
        self._names: dict[str, str] = {}

    def symbols(self, sizes: Sequence[Any], varies: Sequence[bool]) -> list[Any]:
        """The sizes, with a Symbol for each that varies. The others must stay as they are."""
        self.lines.append(f"{''.join(f'n{n}, ' for n in range(len(sizes)))}= sizes")
        fixed = [n for n, flag in enumerate(varies) if not flag]
        wanted = self.constant(tuple(sizes[n] for n in fixed))
        self.require(f"({''.join(f'n{n}, ' for n in fixed)}) == {wanted}")
        return [Symbol(self, size, f"n{n}") if varies[n] else size for n, size in enumerate(sizes)]

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants)}"

    def require(self, condition: str) -> None:
        if not self.is_open:
            raise AssertionError("a size was kept past its lowering; pass it through `derived`")
        if condition not in self._names:
            self._names[condition] = ""
            self.lines.append(f"if not {condition}: return None")

    def name_of(self, value: Any) -> str:
        """A variable with that value. A tuple or a partial that holds Symbols is made anew."""
        if type(value) is int and self.lines:
            return f"({value})"
        if not self.lines or _trace_in(value) is None:
            return self.constant(value)
        if type(value) is Symbol:
            # A Symbol is named on first use, so that unused arithmetic is never written.
            value.name = value.name or self._assign(value.form, value.operands)
            return value.name
        if type(value) is partial:
            keywords = "".join(f"{key}={{}}, " for key in value.keywords)
            form = f"{{}}({'{}, ' * (1 + len(value.args))}{keywords})"
            return self._assign(form, (partial, *_parts_of(value)))
        items = "{}, " * len(value)
        if hasattr(value, "_fields"):
            return self._assign(f"{{}}({items})", (type(value), *value))
        return self._assign(f"({items})", value)

    def _assign(self, form: str, operands: Sequence[Any]) -> str:
        expression = form.format(*map(self.name_of, operands))
        if expression not in self._names:
            self._names[expression] = name = f"t{len(self.lines)}"
            self.lines.append(f"{name} = {expression}")
        return self._names[expression]


def _arithmetic(function: Callable[[Any, Any], Any], sign: str) -> tuple[Any, Any]:
    """An operator's method, and its twin for a Symbol on the right."""

    def apply(trace: Trace, left: Any, right: Any) -> Any:
        if not all(isinstance(x, int | float | Symbol) for x in (left, right)):
            return NotImplemented  # A tuple times a Symbol, for one, then asks for its __index__.
        value = function(_value_of(left), _value_of(right))
        return Symbol(trace, value, "", f"{{}} {sign} {{}}", (left, right))

    return lambda a, b: apply(a.trace, a, b), lambda b, a: apply(b.trace, a, b)


def _comparison(function: Callable[[Any, Any], bool], sign: str) -> Any:
    def compare(left: "Symbol", right: Any) -> Any:
        if not isinstance(right, numbers.Real):
            return NotImplemented
        holds, trace = function(left.value, _value_of(right)), left.trace
        # A cache may still hold a Symbol in a key, and compare it with later ones.
        if trace.is_open or sign != "==":
            trace.require(
                f"{'' if holds else 'not '}{trace.name_of(left)} {sign} {trace.name_of(right)}"
            )
        return holds

    return compare


@numbers.Integral.register
class Symbol:
    """Whatever asks for its plain value gets it, on the condition that the value never changes."""

    __slots__ = ("form", "name", "operands", "trace", "value")
    __array_ufunc__ = None

    def __init__(
        self, trace: Trace, value: Any, name: str, form: str = "", operands: Sequence[Any] = ()
    ) -> None:
        self.trace, self.value, self.name = trace, value, name
        self.form, self.operands = form, operands

    __add__, __radd__ = _arithmetic(operator.add, "+")
    __sub__, __rsub__ = _arithmetic(operator.sub, "-")
    __mul__, __rmul__ = _arithmetic(operator.mul, "*")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "/")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "//")
    __mod__, __rmod__ = _arithmetic(operator.mod, "%")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "<<")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, ">>")
    __eq__ = _comparison(operator.eq, "==")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return derived(abs, self)

    def __round__(self) -> Any:
        return derived(round, self)

    def bit_length(self) -> Any:
        return derived(int.bit_length, self)

    def __bool__(self) -> bool:
        self.trace.require(f"{'' if self.value else 'not '}{self.trace.name_of(self)}")
        return bool(self.value)

    def _fixed(self) -> Any:
        self.trace.require(f"{self.trace.name_of(self)} == {self.trace.constant(self.value)}")
        return self.value

    def __index__(self) -> int:
        return operator.index(self._fixed())

    def __int__(self) -> int:
        return int(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def __hash__(self) -> int:
        return hash(self._fixed())

    def __repr__(self) -> str:
        return repr(self._fixed())

    def __format__(self, specification: str) -> str:
        return format(self._fixed(), specification)


def derived(function: Callable[..., Any], *arguments: Any) -> Any:
    """function(*arguments). If they hold Symbols, it is called again for each of the shapes."""
    if (trace := _trace_in(arguments)) is None:
        return function(*arguments)
    form = f"{{}}({'{}, ' * len(arguments)})"
    return Symbol(trace, function(*_value_of(arguments)), "", form, (function, *arguments))


def _parts_of(value: Any) -> Sequence[Any]:
    if type(value) is partial:
        return (value.func, *value.args, *value.keywords.values())
    return value if isinstance(value, tuple) else ()


def _trace_in(value: Any) -> Trace | None:
    if type(value) is Symbol:
        return value.trace
    for part in _parts_of(value):
        if type(part) is not int and (trace := _trace_in(part)):
            return trace
    return None


def _value_of(value: Any) -> Any:
    """The value with each Symbol replaced by its number in the call that is being traced."""
    if type(value) is Symbol:
        return value.value
    if _trace_in(value) is None:
        return value
    if type(value) is partial:
        keywords = {key: _value_of(item) for key, item in value.keywords.items()}
        return partial(value.func, *_value_of(value.args), **keywords)
    return getattr(value, "_make", tuple)(map(_value_of, value))
