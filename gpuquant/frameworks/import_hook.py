"""Runs a function once a framework is imported, whether that comes before gpuquant or after."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    if module := sys.modules.get(name):
        callback(module)
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    _waiting.setdefault(name, []).append(callback)


class _Finder:
    """Finds a module as PathFinder would, and runs the callbacks after the module has loaded."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            for callback in _waiting.pop(name, ()):
                callback(module)

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
