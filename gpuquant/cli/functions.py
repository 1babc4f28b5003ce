"""A user's function, named on the command line."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuquant.testing.subject import describe


def load_function(option: str, name: str) -> Callable[..., Any]:
    """As with `python -m`, modules in the current directory are found."""
    sys.path.insert(0, str(Path.cwd()))
    expected = "expected a function as module:name"
    try:
        function = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        cause = describe(error)
        raise ValueError(f"{option} {name} cannot be loaded ({cause}); {expected}") from error
    if not callable(function):
        raise ValueError(f"{option} {name} is a {type(function).__name__}; {expected}")
    return function  # type: ignore[no-any-return]
