"""python -m docs.make_api: writes docs/api.md from the docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpuquant as gq

PAGE = Path(__file__).with_name("api.md")
MODULES = (gq, gq.affine, gq.formats, gq.calibrate, gq.testing, gq.litert, gq.raw_ops)
_INTRODUCTION = """# API reference

`python -m docs.make_api` writes this page from the docstrings. The examples assume
`import gpuquant as gq` and `import numpy as np`. [Arrays and backends](arrays.md) has what holds
for every operation."""
_HEADING = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)


def page() -> str:
    names = [module.__name__.replace("gpuquant", "gq") for module in MODULES]
    contents = " · ".join(f"[`{name}`](api.md#{name.replace('.', '')})" for name in names)
    parts, first_names = [_INTRODUCTION, contents], dict[Any, str]()
    for name, module in zip(names, MODULES, strict=True):
        parts += [f"## {name}", *_markdown(module)]
        for member in module.__all__:
            value = getattr(module, member)
            if not (inspect.isfunction(value) or inspect.isclass(value)):
                continue
            if (first := first_names.setdefault(value, title := f"{name}.{member}")) == title:
                parts += _entry(title, value, "###")
            else:
                parts += [f"### {title}", f"Another name for `{first}`."]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, value: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        yield f"`{name.rpartition('.')[2]}{_signature(value)}`"
    yield from _markdown(value)
    for member, method in vars(value).items() if inspect.isclass(value) else ():
        is_public = not member.startswith("_") or member == "__call__"
        if is_public and inspect.isroutine(method) and method.__doc__:
            yield from _entry(f"{name}.{member}", getattr(value, member), "####")


def _signature(value: Any) -> str:
    """Without annotations, most of which are Any: the docstring says what is accepted."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(value).parameters.items()
        if name != "self"
    ]
    return re.sub(r"dtype\(('\w+')\)", r"\1", str(inspect.Signature(parameters)))


def _markdown(value: Any) -> Iterator[str]:
    """Of a docstring in NumPy's style."""
    summary, *rest = _HEADING.split(inspect.cleandoc(value.__doc__ or ""))
    # Python writes a signature for a record that has no docstring.
    if summary and not summary.startswith(f"{value.__name__}("):
        yield summary.strip()
    for heading, body in zip(rest[::2], rest[1::2], strict=True):
        if heading == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        else:
            items = re.findall(r"^(\S.*)\n?((?: .*\n?)*)", body, re.MULTILINE)
            yield "\n".join([f"{heading}:\n", *(_item(heading, *item) for item in items)])


def _item(section: str, head: str, text: str) -> str:
    names, _, kind = head.partition(" : ")
    text = " ".join(textwrap.dedent(text).split())
    label = f"`{names}` ({kind})" if kind else names if section == "Returns" else f"`{names}`"
    return f"- {label}: {text}" if text else f"- {label}"


if __name__ == "__main__":
    PAGE.write_text(page())
